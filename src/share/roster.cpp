#include "share/roster.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>

#include "base/error.h"
#include "base/log.h"
#include "driver/driver.h"

namespace vram::card {
namespace {

constexpr std::chrono::milliseconds kGreetingPatience{500};
constexpr std::chrono::milliseconds kTimeToDepart{250};

}  // namespace

std::string uuid_of(int device) {
  CUuuid uuid{};
  cu.device_get_uuid(&uuid, device);
  std::string text = "GPU";
  for (int i = 0; i < std::ssize(uuid.bytes); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += formatted("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

std::string seat_name(const std::string& uuid, int seat) {
  return formatted("vramalloc-{}-{}-{}", geteuid(), uuid, seat);
}

Peers Roster::present() {
  const std::lock_guard guard(mutex_);
  drop_departed();
  if (is_outdated_.exchange(false)) meet_newcomers();
  take_greetings(Clock::now());
  return peers_;
}

Peers Roster::understood() {
  Peers peers = present();
  std::erase_if(peers, [](const auto& peer) { return !peer->is_understood(); });
  return peers;
}

uint64_t Roster::bytes_of_departed() {
  const std::lock_guard guard(mutex_);
  return Clock::now() < departed_until_ ? departed_bytes_ : 0;
}

void Roster::drop_departed() {
  std::vector<pollfd> watched;
  for (const auto& peer : peers_) watched.push_back({peer->socket(), 0, 0});
  if (watched.empty() || poll(watched.data(), watched.size(), 0) <= 0) return;
  if (Clock::now() >= departed_until_) departed_bytes_ = 0;
  departed_until_ = Clock::now() + kTimeToDepart;
  for (size_t i = watched.size(); i-- > 0;) {
    if (watched[i].revents == 0) continue;
    if (const Notice* notice = peers_[i]->notice()) departed_bytes_ += notice->reserved;
    peers_.erase(peers_.begin() + static_cast<ptrdiff_t>(i));
  }
  // Its seat may have been taken again, or it may only have hung up on us.
  is_outdated_ = true;
}

void Roster::meet_newcomers() {
  std::bitset<kSeats> is_known;
  for (const auto& peer : peers_) is_known.set(peer->seat());
  bool needs_greeting = false;
  for (int seat = 0; seat < kSeats; ++seat) {
    if (is_known[seat] || seat == own_seat_) continue;
    const std::string name = seat_name(uuid_, seat);
    try {
      Socket socket = Socket::connect_at_once(name);
      if (!socket.is_open()) continue;
      peers_.push_back(std::make_shared<Peer>(seat, name, std::move(socket)));
      needs_greeting |= peers_.back()->is_unknown();
    } catch (const Error& error) {
      log(LogLevel::kDebug, "cannot reach {}: {}", name, error.what());
      is_outdated_ = true;
    }
  }
  if (needs_greeting) take_greetings(Clock::now() + kGreetingPatience);
}

void Roster::take_greetings(Clock::time_point deadline) {
  do {
    Peers unknown = peers_;
    std::erase_if(unknown, [](const auto& peer) { return !peer->is_unknown(); });
    if (unknown.empty()) return;
    for (const auto& peer : await_answers(unknown, deadline)) peer->take_greeting();
  } while (Clock::now() < deadline);
}

}  // namespace vram::card
