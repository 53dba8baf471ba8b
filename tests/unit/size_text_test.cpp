#include "base/size_text.h"

#include <gtest/gtest.h>

#include <random>

namespace vram {
namespace {

TEST(SizeText, ReadsSizesAsPeopleTypeThem) {
  for (const char* text : {"8GiB", "8 gb", "8g", " 8 Gi ", "8192M", "8.0GB", "8589934592 bytes"}) {
    EXPECT_EQ(parse_size(text), 8 * kGiB) << text;
  }
  EXPECT_EQ(parse_size("1.5G"), 1536 * kMiB);
  EXPECT_EQ(parse_size(".5k"), 512U);
  EXPECT_EQ(parse_size("18446744073709551615"), UINT64_MAX);
}

TEST(SizeText, RefusesWhatIsNoSize) {
  for (const char* text : {"", "G", "-1", "0.8", "1,5G", "1.2.3M", "1e9", "8 GiBs", "nan", "80%",
                           "18446744073709551616", "16384P"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(SizeText, ReadsPercentagesUpToAHundred) {
  EXPECT_EQ(parse_percentage("12.5 %"), 0.125);
  EXPECT_EQ(parse_percentage("100%"), 1.0);
  EXPECT_EQ(parse_percentage("100.1%"), std::nullopt);
  EXPECT_EQ(parse_percentage("80"), std::nullopt);
}

TEST(SizeText, AnExactSizeReadsBack) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 2000; ++i) {
    const uint64_t bytes = random() << (i % 64);
    EXPECT_EQ(parse_size(exact_size(bytes)), bytes);
  }
}

}  // namespace
}  // namespace vram
