// A program with its own Abseil, spdlog, libstdc++ and operator new, all of them exported.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>
#include <unistd.h>
#include <vramalloc/vramalloc.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <locale>
#include <sstream>

namespace {

std::atomic<size_t> own_allocations;

struct GroupedDigits : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

// Takes the library through its tables, its formatting and its errors.
bool use_the_library() {
  std::array<void*, 200> blocks{};
  bool right = true;
  for (void*& block : blocks) right &= vram_alloc(&block, 1234567, 0, nullptr) == VRAM_OK;
  for (void* block : blocks) right &= vram_free(block, nullptr) == VRAM_OK;
  const char* json = nullptr;
  return right && vram_free(blocks[0], nullptr) == VRAM_ERROR_INVALID_POINTER &&
         vram_configure("no_such_option:1") == VRAM_ERROR_INVALID_OPTION &&
         vram_describe(&json, VRAM_FORMAT_STATS) == VRAM_OK;
}

TEST(Coexistence, TheLibraryTakesNothingFromTheProgramsRuntime) {
  const size_t before = own_allocations;
  const bool worked = use_the_library();
  const size_t after = own_allocations;
  EXPECT_TRUE(worked) << vram_last_error();
  EXPECT_EQ(after, before);

  absl::flat_hash_map<std::string, int> own_table;
  for (int i = 0; i < 1000; ++i) own_table[absl::StrCat("key ", i)] = i;
  EXPECT_EQ(own_table.at("key 999"), 999);
  EXPECT_THROW(static_cast<void>(own_table.at("absent")), std::out_of_range);
  EXPECT_GT(own_allocations, after);
}

TEST(Coexistence, TheTwoLogsStayApart) {
  std::ostringstream own_log;
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(
      "vramalloc", std::make_shared<spdlog::sinks::ostream_sink_mt>(own_log)));
  spdlog::set_pattern("own: %v");
  spdlog::set_level(spdlog::level::trace);

  const std::string path = absl::StrCat(testing::TempDir(), "coexistence-", getpid(), ".log");
  ASSERT_EQ(vram_configure(absl::StrCat("log_level:debug,log_file:", path).c_str()), VRAM_OK);
  EXPECT_TRUE(use_the_library()) << vram_last_error();
  spdlog::trace("still here");
  spdlog::shutdown();
  EXPECT_EQ(vram_trim(0, 0), VRAM_OK);

  EXPECT_EQ(own_log.str(), "own: still here\n");
  EXPECT_GT(std::filesystem::file_size(path), 0);
  std::filesystem::remove(path);
}

TEST(Coexistence, TheProgramsLocaleDoesNotReachTheLibrarysText) {
  std::locale::global(std::locale(std::locale::classic(), new GroupedDigits));
  ASSERT_TRUE(use_the_library()) << vram_last_error();
  const char* json = nullptr;
  ASSERT_EQ(vram_describe(&json, VRAM_FORMAT_STATS), VRAM_OK);
  EXPECT_NE(std::string(json).find("246913400"), std::string::npos) << json;
}

}  // namespace

void* operator new(size_t bytes) {
  ++own_allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
