#include "base/settings.h"

#include <cstdlib>

#include "base/error.h"
#include "base/gate.h"

namespace vram {
namespace {

constinit std::mutex mutex;
constinit std::shared_ptr<const Options>* in_force = nullptr;  // outlives static destructors

void install(const Options& options) {
  auto fresh = std::make_shared<const Options>(options);
  const Options defaults;
  const Options& before = in_force != nullptr ? **in_force : defaults;
  if (options.log_level != before.log_level || options.log_file != before.log_file) {
    configure_log(options.log_level, options.log_file);
  }
  if (in_force == nullptr) in_force = new std::shared_ptr<const Options>;
  *in_force = std::move(fresh);
  gate::set(gate::kInspecting, options.inspects_blocks());
  gate::set(gate::kRecorded, options.history != 0 || !options.record_file.empty());
}

}  // namespace

std::shared_ptr<const Options> current_options() {
  const std::lock_guard guard(mutex);
  if (in_force == nullptr) {
    const char* settings = std::getenv("VRAMALLOC_CONF");
    try {
      install(with_settings({}, settings != nullptr ? settings : ""));
    } catch (const Error& error) {
      fail(error.status(), "VRAMALLOC_CONF: {}", error.what());
    }
  }
  return *in_force;
}

void set_options(const Options& options) {
  const std::lock_guard guard(mutex);
  install(options);
}

std::mutex& options_mutex() { return mutex; }

}  // namespace vram
