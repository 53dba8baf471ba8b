#include <nlohmann/json.hpp>

#include "api/support/fixture.h"

namespace vram::test {
namespace {

nlohmann::json stats_json() {
  const char* text = nullptr;
  ok(vram_describe(&text, VRAM_FORMAT_STATS));
  return nlohmann::json::parse(text);
}

void expect_same(const nlohmann::json& json, const vram_stats& figures) {
  const std::map<std::string, vram_gauge> gauges = {
      {"requested", figures.requested}, {"allocated", figures.allocated},
      {"reserved", figures.reserved},   {"cached", figures.cached},
      {"pending", figures.pending},     {"pooled", figures.pooled},
      {"pinned", figures.pinned}};
  for (const auto& [name, gauge] : gauges) {
    EXPECT_EQ(json.at(name).at("current").get<uint64_t>(), gauge.current) << name;
    EXPECT_EQ(json.at(name).at("peak").get<uint64_t>(), gauge.peak) << name;
  }
  const std::map<std::string, uint64_t> counts = {{"largest_block", figures.largest_block},
                                                  {"live_blocks", figures.live_blocks},
                                                  {"hits", figures.hits},
                                                  {"misses", figures.misses},
                                                  {"failures", figures.failures},
                                                  {"driver_calls", figures.driver_calls},
                                                  {"host_waits", figures.host_waits},
                                                  {"stream_waits", figures.stream_waits},
                                                  {"pages_moved", figures.pages_moved}};
  for (const auto& [name, count] : counts) EXPECT_EQ(json.at(name).get<uint64_t>(), count) << name;
  EXPECT_DOUBLE_EQ(json.at("fragmentation").get<double>(), figures.fragmentation);
}

VRAM_TEST_SUITE(StatisticsJson, backend_variants());

TEST_P(StatisticsJson, ListsOnlyUsedDevicesAndAgreesWithTheStructs) {
  start("devices:3");
  EXPECT_EQ(stats_json().at("version").get<int>(), 1);
  EXPECT_TRUE(stats_json().at("devices").empty());

  const Stream a = new_stream(2);
  const Stream b = registered_stream(2);
  release_every_other(allocate_many(6, 1000, a), a);
  const Block shared = allocate(5 * kMiB, b);
  order(b, a);
  record_use(shared, a);
  release(shared, b);
  EXPECT_FALSE(try_allocate(kGiB, a));

  const nlohmann::json devices = stats_json().at("devices");
  ASSERT_EQ(devices.size(), 1U);
  EXPECT_EQ(devices[0].at("device").get<int>(), 2);
  EXPECT_EQ(devices[0].at("backend").get<std::string>(), GetParam().backend);
  expect_same(devices[0], stats(2));

  std::map<uint64_t, nlohmann::json> by_id;
  for (const nlohmann::json& stream : devices[0].at("streams")) {
    by_id[stream.at("stream_id").get<uint64_t>()] = stream;
  }
  for (const Stream& stream : {a, b}) {
    unsigned long long id = 0;
    ok(cuStreamGetId(stream.raw, &id));
    expect_same(by_id.at(id), stats(stream));
  }
}

}  // namespace
}  // namespace vram::test
