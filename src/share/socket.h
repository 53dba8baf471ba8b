// Local sockets that carry whole messages and file descriptors, between processes of one user.
#pragma once

#include <cstddef>
#include <string>
#include <utility>

namespace vram {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

// The other side learns of our death when this closes, so a forked child does not inherit it.
class Socket {
 public:
  // Names are in the abstract namespace, so nothing is left behind on disk.
  static Socket listen(const std::string& name);
  // Closed if nobody listens there. Throws if another user does.
  static Socket connect(const std::string& name);
  // These two never block, nor do their sockets. Closed if the name is taken.
  static Socket listen_if_free(const std::string& name);
  // Closed if nobody listens there, or another user does. Throws if the listener is swamped.
  static Socket connect_at_once(const std::string& name);
  // Closed if nobody is waiting, or another user is.
  Socket accept() const;

  Socket() = default;
  Socket(Socket&&) noexcept = default;
  Socket& operator=(Socket&&) noexcept = default;
  ~Socket();

  int number() const { return descriptor_.number(); }
  bool is_open() const { return descriptor_.is_open(); }
  // 0 if the other side is in a PID namespace that we cannot see into.
  int other_pid() const;
  void stop_blocking() const;

  // These give up after some seconds. False means that the other side is gone, silent or garbled.
  template <typename Message>
  bool send(const Message& message, const Descriptor& attached = {}) const {
    return send_bytes(&message, sizeof message, attached);
  }
  template <typename Message>
  bool receive(Message& message, Descriptor* attached = nullptr) const {
    return receive_bytes(&message, sizeof message, attached);
  }

 private:
  template <typename Open>
  static Socket open_with(Open open);
  bool send_bytes(const void* data, size_t size, const Descriptor& attached) const;
  bool receive_bytes(void* data, size_t size, Descriptor* attached) const;
  bool is_same_user() const;

  Descriptor descriptor_;
};

}  // namespace vram
