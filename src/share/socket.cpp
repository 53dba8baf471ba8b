#include "share/socket.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <vector>

#include "base/error.h"

namespace vram {
namespace {

constexpr timeval kPatience = {.tv_sec = 10};
constexpr int kKind = SOCK_SEQPACKET | SOCK_CLOEXEC;

constinit std::mutex open_mutex;

std::vector<int>& open_sockets() {
  static auto& sockets = *[] {
    pthread_atfork([] { open_mutex.lock(); }, [] { open_mutex.unlock(); },
                   [] {
                     for (const int number : open_sockets()) close(number);
                     open_sockets().clear();
                     open_mutex.unlock();
                   });
    return new std::vector<int>;
  }();
  return sockets;
}

struct Address {
  explicit Address(const std::string& name)
      : length(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size())) {
    name.copy(&value.sun_path[1], sizeof value.sun_path - 1);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&value); }

  sockaddr_un value{.sun_family = AF_UNIX};
  socklen_t length;
};

// A message, with room for one descriptor beside it.
struct Envelope {
  Envelope(void* data, size_t size) : part{data, size} {}

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

template <typename Call>
ssize_t uninterrupted(Call call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

ucred credentials_of(int socket) {
  ucred peer{.uid = static_cast<uid_t>(-1)};
  socklen_t size = sizeof peer;
  getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer;
}

}  // namespace

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

template <typename Open>
Socket Socket::open_with(Open open) {
  std::vector<int>& sockets = open_sockets();
  Socket socket;
  const std::lock_guard guard(open_mutex);
  sockets.reserve(sockets.size() + 1);
  socket.descriptor_ = Descriptor(open());
  if (!socket.is_open()) return socket;
  sockets.push_back(socket.number());
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket.number(), SOL_SOCKET, option, &kPatience, sizeof kPatience);
  }
  return socket;
}

Socket::~Socket() {
  if (!is_open()) return;
  std::vector<int>& sockets = open_sockets();
  const std::lock_guard guard(open_mutex);
  std::erase(sockets, number());
  descriptor_ = {};
}

Socket Socket::listen(const std::string& name) {
  Socket socket = listen_if_free(name);
  if (!socket.is_open()) fail(VRAM_ERROR_SYSTEM, "the local socket {} is taken", name);
  return socket;
}

Socket Socket::listen_if_free(const std::string& name) {
  Socket socket = open_with([] { return ::socket(AF_UNIX, kKind | SOCK_NONBLOCK, 0); });
  const Address address(name);
  if (!socket.is_open() || bind(socket.number(), address.get(), address.length) != 0 ||
      ::listen(socket.number(), SOMAXCONN) != 0) {
    if (errno == EADDRINUSE) return {};
    fail_system("listen on a local socket");
  }
  return socket;
}

Socket Socket::connect_at_once(const std::string& name) {
  Socket socket = open_with([] { return ::socket(AF_UNIX, kKind | SOCK_NONBLOCK, 0); });
  if (!socket.is_open()) fail_system("open a local socket");
  const Address address(name);
  if (::connect(socket.number(), address.get(), address.length) != 0) {
    if (errno == EAGAIN) fail_system("connect to a local socket");
    return {};
  }
  return socket.is_same_user() ? std::move(socket) : Socket();
}

Socket Socket::connect(const std::string& name) {
  Socket socket = open_with([] { return ::socket(AF_UNIX, kKind, 0); });
  if (!socket.is_open()) fail_system("open a local socket");
  const Address address(name);
  if (uninterrupted([&] { return ::connect(socket.number(), address.get(), address.length); }) !=
      0) {
    return {};
  }
  if (!socket.is_same_user()) {
    fail(VRAM_ERROR_UNSUPPORTED, "the other process belongs to another user");
  }
  return socket;
}

Socket Socket::accept() const {
  Socket socket = open_with([&] { return accept4(number(), nullptr, nullptr, SOCK_CLOEXEC); });
  return socket.is_open() && socket.is_same_user() ? std::move(socket) : Socket();
}

bool Socket::is_same_user() const { return credentials_of(number()).uid == geteuid(); }

int Socket::other_pid() const { return credentials_of(number()).pid; }

void Socket::stop_blocking() const { fcntl(number(), F_SETFL, O_NONBLOCK); }

bool Socket::send_bytes(const void* data, size_t size, const Descriptor& attached) const {
  Envelope envelope(const_cast<void*>(data), size);
  if (attached.is_open()) {
    cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof(int));
    const int descriptor = attached.number();
    std::memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
  } else {
    envelope.header.msg_controllen = 0;
  }
  return uninterrupted([&] { return sendmsg(number(), &envelope.header, MSG_NOSIGNAL); }) ==
         static_cast<ssize_t>(size);
}

bool Socket::receive_bytes(void* data, size_t size, Descriptor* attached) const {
  Envelope envelope(data, size);
  const ssize_t received =
      uninterrupted([&] { return recvmsg(number(), &envelope.header, MSG_CMSG_CLOEXEC); });
  if (received < 0) return false;
  const cmsghdr* control = CMSG_FIRSTHDR(&envelope.header);
  if (control != nullptr && control->cmsg_type == SCM_RIGHTS) {
    // Padding leaves room for a second one, which must not stay open.
    for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(control) + at, sizeof descriptor);
      Descriptor owned(descriptor);
      if (attached != nullptr) *attached = std::move(owned);
    }
  }
  return received == static_cast<ssize_t>(size) && (envelope.header.msg_flags & MSG_TRUNC) == 0;
}

}  // namespace vram
