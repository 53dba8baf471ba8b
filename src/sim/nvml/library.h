#pragma once

#include <string_view>

#include "sim/driver/inventory.h"
#include "sim/nvml/nvml_api.h"

// Returns a failure from the enclosing function.
#define NVML_TRY(expression)                                                      \
  do {                                                                            \
    if (const Status failure = (expression); failure != kSuccess) return failure; \
  } while (false)

namespace vramsim::nvml {

// Each asks the driver afresh. The first describes no device.
Status look(Inventory& out);
Status look(Handle device, Inventory& out);

Handle handle_of(int ordinal);
int ordinal_of(Handle device);

template <typename Out, typename Value>
Status give(Out* out, Value value) {
  if (out == nullptr) return kInvalidArgument;
  *out = static_cast<Out>(value);
  return kSuccess;
}

Status give_text(char* out, unsigned length, std::string_view text);

}  // namespace vramsim::nvml
