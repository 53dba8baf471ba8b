#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace vram {
namespace {

constinit std::atomic<LogLevel> threshold{LogLevel::kOff};
constinit std::mutex logger_mutex;
constinit spdlog::logger* logger = nullptr;  // outlives static destructors, which may free blocks

spdlog::sink_ptr open_sink(const std::string& file) {
  if (file.empty()) return std::make_shared<spdlog::sinks::stderr_sink_st>();
  try {
    return std::make_shared<spdlog::sinks::basic_file_sink_st>(file);
  } catch (const spdlog::spdlog_ex& cause) {
    fail(VRAM_ERROR_INVALID_OPTION, "option log_file: cannot write {}", in_quotes(cause.what()));
  }
}

}  // namespace

void configure_log(LogLevel level, const std::string& file) {
  auto fresh = std::make_unique<spdlog::logger>("vramalloc", open_sink(file));
  fresh->set_level(spdlog::level::trace);
  fresh->flush_on(spdlog::level::trace);
  fresh->set_error_handler([](const std::string&) {});  // the default one prints
  const std::lock_guard guard(logger_mutex);
  delete logger;
  logger = fresh.release();
  threshold = level;
}

bool is_logged(LogLevel level) { return level <= threshold.load(std::memory_order_relaxed); }

void log_formatted(LogLevel level, fmt::string_view text, fmt::format_args args) noexcept {
  constexpr std::array kLevels = {spdlog::level::off, spdlog::level::err, spdlog::level::warn,
                                  spdlog::level::info, spdlog::level::debug};
  try {
    const std::string line = format_erased(text, args);
    const std::lock_guard guard(logger_mutex);
    logger->log(kLevels.at(static_cast<size_t>(level)), spdlog::string_view_t(line));
  } catch (const std::exception&) {
    return;  // a lost line must not fail the call that it describes
  }
}

}  // namespace vram
