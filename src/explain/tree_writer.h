// Nested dictionaries and lists, written as they come.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "explain/output_file.h"

namespace vram::explain {

enum class Encoding : uint8_t { kJson, kPickle };

// A pickle for a name that ends in .pickle or .pkl.
Encoding encoding_for(std::string_view path);

class TreeWriter {
 public:
  using Contents = absl::FunctionRef<void()>;

  // `out` must outlive the writer.
  static std::unique_ptr<TreeWriter> make(Encoding encoding, TextSink out);
  virtual ~TreeWriter() = default;

  // In a dictionary, before each value. The name must last, and need no escaping.
  virtual TreeWriter& key(const char* name) = 0;

  virtual void dictionary(Contents members) = 0;
  virtual void list(Contents items) = 0;
  virtual void number(uint64_t value) = 0;
  virtual void pair(uint64_t first, uint64_t second) = 0;
  virtual void text(std::string_view value) = 0;
  virtual void yes() = 0;
  virtual void null() = 0;

  // One value that is the same whenever `identity` is. A pickle holds it only once.
  virtual void shared(const void* identity, Contents value) = 0;

  // After the outermost value.
  virtual void finish() = 0;
};

}  // namespace vram::explain
