#include "share/peer.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/format.h"

namespace vram::card {

Peer::Peer(int seat, const std::string& seat_name, Socket socket)
    : seat_(seat), socket_(std::move(socket)), pid_(socket_.other_pid()) {
  notice_ = map_notice(open_notice_of(pid_, seat_name));
  if (notice_) standing_ = Standing::kUnderstood;
}

bool Peer::is_stopped() const {
  std::array<char, 512> text{};
  const Descriptor file(open(formatted("/proc/{}/stat", pid_).c_str(), O_RDONLY | O_CLOEXEC));
  if (read(file.number(), text.data(), text.size() - 3) <= 0) return false;
  // The state follows the name, which may itself hold brackets.
  const char* name_end = std::strrchr(text.data(), ')');
  return name_end != nullptr && (name_end[2] == 'T' || name_end[2] == 't');
}

void Peer::take_greeting() {
  Answer greeting;
  Descriptor file;
  if (socket_.receive(greeting, &file) && greeting.edition == Edition{}) notice_ = map_notice(file);
  standing_ = notice_ ? Standing::kUnderstood : Standing::kForeign;
}

void Peer::ask(Topic topic, uint64_t bytes) {
  if (is_asked()) return;
  reserved_then_ = notice_->reserved;
  progress_at_ = Clock::now();
  was_stopped_ = false;
  // If it has gone, waiting for the answer will tell.
  socket_.send(Question{.topic = topic, .bytes = bytes});
  open_question_ = topic;
}

std::optional<Answer> Peer::take_answer() {
  Answer answer;
  const bool is_readable = socket_.receive(answer) && answer.edition == Edition{};
  if (is_readable && answer.topic == Topic::kGreeting) return std::nullopt;
  if (std::exchange(open_question_, std::nullopt) == answer.topic && is_readable) return answer;
  standing_ = Standing::kForeign;
  return std::nullopt;
}

Clock::time_point Peer::last_progress() {
  const uint64_t reserved = notice_->reserved;
  if (reserved < std::exchange(reserved_then_, reserved)) progress_at_ = Clock::now();
  if (Clock::now() >= progress_at_ + kPatienceWithSilence / 2) {
    const bool is_stopped_now = is_stopped();
    if (std::exchange(was_stopped_, is_stopped_now) && !is_stopped_now) progress_at_ = Clock::now();
  }
  return progress_at_;
}

Peers await_answers(const Peers& peers, Clock::time_point deadline) {
  std::vector<pollfd> watched;
  for (const auto& peer : peers) watched.push_back({peer->socket(), POLLIN, 0});
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(
      std::max(deadline - Clock::now(), Clock::duration::zero()));
  poll(watched.data(), watched.size(), static_cast<int>(left.count()));
  Peers ready;
  for (size_t i = 0; i < peers.size(); ++i) {
    if (watched[i].revents != 0) ready.push_back(peers[i]);
  }
  return ready;
}

}  // namespace vram::card
