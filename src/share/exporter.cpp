#include "share/exporter.h"

#include <poll.h>
#include <sys/random.h>

#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "allocator/peers.h"
#include "base/error.h"
#include "base/log.h"
#include "share/background_thread.h"
#include "share/socket.h"

namespace vram::ipc {
namespace {

template <typename T>
T random_value() {
  T value{};
  if (getrandom(&value, sizeof value, 0) != sizeof value) fail_system("get random bytes");
  return value;
}

// One importer. The loan is borrowed from its ticket until its connection closes.
struct Borrower {
  explicit Borrower(Socket accepted) : socket(std::move(accepted)) {}
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;
  ~Borrower() {
    if (loan) loan->give_back(socket.number());
  }

  Socket socket;
  std::shared_ptr<Loan> loan;
};

bool send_memory(const Socket& socket, Loan& loan) {
  const std::unique_lock guard = loan.keep_borrowers();
  if (!loan.is_borrowed()) return false;
  const Shareable& memory = loan.memory();
  Offer offer{.answer = memory.legacy ? Answer::kLegacy : Answer::kHandles,
              .pieces = static_cast<uint32_t>(memory.pieces.size()),
              .offset = memory.offset,
              .bytes = loan.bytes(),
              .legacy = memory.legacy.value_or(CUipcMemHandle{})};
  for (const Shareable::Piece& piece : memory.pieces) offer.mapped_bytes += piece.size;
  const WorkScope scope(loan.context().handle());
  if (!socket.send(offer)) return false;
  for (const Shareable::Piece& piece : memory.pieces) {
    int number = -1;
    const CUresult result = cu.mem_export_handle.attempt(
        &number, piece.handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0ULL);
    const Descriptor descriptor(result == CUDA_SUCCESS ? number : -1);
    if (!socket.send(Piece{piece.size, result}, descriptor)) return false;
    if (result != CUDA_SUCCESS) break;
  }
  return true;
}

class Exporter {
 public:
  // Its thread runs until the process ends, so it is never destroyed.
  static Exporter& instance() {
    static Exporter& exporter = *[] {
      auto started = std::make_unique<Exporter>();
      started->start();
      return started.release();
    }();
    return exporter;
  }

  Ticket offer(const std::shared_ptr<Loan>& loan) {
    const std::lock_guard guard(mutex_);
    if (loans_.size() >= crowded_size_) {
      std::erase_if(secrets_, [](const auto& entry) { return entry.first->is_withdrawn(); });
      std::erase_if(loans_, [&](const auto& entry) { return !secrets_.contains(entry.second); });
      crowded_size_ = 2 * loans_.size() + 1;
    }
    Ticket ticket = blank_;
    ticket.block = secrets_.try_emplace(loan, random_value<Secret>()).first->second;
    loans_.try_emplace(ticket.block, loan);
    return ticket;
  }

 private:
  void start() {
    start_background_thread("vramalloc-ipc", [this] {
      for (;;) serve_safely();
    });
  }

  void serve_safely() {
    try {
      serve();
    } catch (const std::exception& error) {
      log(LogLevel::kWarn, "cannot answer an importer: {}", error.what());
    }
  }

  void serve() {
    std::vector<pollfd> watched = {{listener_.number(), POLLIN, 0}};
    for (const Borrower& borrower : borrowers_) {
      watched.push_back({borrower.socket.number(), POLLIN, 0});
    }
    if (poll(watched.data(), watched.size(), -1) <= 0) return;
    size_t index = 0;
    borrowers_.remove_if([&](Borrower& borrower) {
      return watched[++index].revents != 0 && (borrower.loan || !answer(borrower));
    });
    if (watched[0].revents == 0) return;
    if (Socket socket = listener_.accept(); socket.is_open()) {
      borrowers_.emplace_back(std::move(socket));
    } else {
      // Out of descriptors, perhaps: do not spin.
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

  // Says whether the importer now has the block.
  bool answer(Borrower& borrower) {
    Ticket ticket;
    if (!borrower.socket.receive(ticket) || ticket.version != kVersion) return false;
    {
      const std::lock_guard guard(mutex_);
      const auto found = loans_.find(ticket.block);
      if (found != loans_.end() && found->second->borrow(borrower.socket.number()))
        borrower.loan = found->second;
    }
    try {
      require_usable_process();
      if (borrower.loan && borrower.loan->context().is_alive()) {
        return send_memory(borrower.socket, *borrower.loan);
      }
      borrower.socket.send(Offer{});
    } catch (const Error& error) {
      log(LogLevel::kWarn, "cannot answer an importer: {}", error.what());
    }
    return false;
  }

  const Ticket blank_{.exporter = random_value<uint64_t>()};
  const Socket listener_ = Socket::listen(blank_.socket_name());
  std::list<Borrower> borrowers_;  // the thread's alone
  std::mutex mutex_;
  std::map<Secret, std::shared_ptr<Loan>> loans_;
  std::map<std::shared_ptr<Loan>, Secret> secrets_;
  size_t crowded_size_ = 0;
};

}  // namespace

Ticket export_block(uint64_t address) {
  const std::shared_ptr<Loan> loan = lend(address);
  return Exporter::instance().offer(loan);
}

}  // namespace vram::ipc
