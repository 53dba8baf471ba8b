// The names of addresses in this process's code.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace vram::explain {

struct Symbol {
  std::string module;    // the program's or the library's path
  std::string function;  // or the offset as text, where the module is stripped
  uint64_t offset = 0;   // of the call, as addr2line takes it
};

// Remembers what it has looked up.
class Symbols {
 public:
  const Symbol& of_return_address(uintptr_t address);

 private:
  // A module's full symbol table, which unlike the dynamic one has a program's own functions.
  struct Table {
    struct Function {
      uint64_t start;
      uint64_t size;
      uint32_t name;
    };
    std::vector<Function> functions;  // by start
    std::string names;

    explicit Table(const std::string& path);
    const char* name_at(uint64_t offset) const;
  };

  std::map<uintptr_t, Symbol> known_;
  std::map<std::string, Table> tables_;
};

}  // namespace vram::explain
