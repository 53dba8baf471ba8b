// The library on a larger set of traces, which is kept outside the project.

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "cli/trace_checks.h"

namespace vram::test {
namespace {

const std::string kFolder = VRAMALLOC_MORE_TRACES;

// The first columns of peers.tsv are the trace, the peer and the peak of requested bytes.
uint64_t listed_peak(const std::string& name) {
  std::ifstream table(kFolder + "/peers.tsv");
  for (std::string line; std::getline(table, line);) {
    std::string trace;
    std::string peer;
    uint64_t peak = 0;
    if (std::istringstream(line) >> trace >> peer >> peak && trace == name) return peak;
  }
  return 0;
}

// The parameter is a path such as "recorded/bert-infer".
class OutsideTrace : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(kFolder)) {
      GTEST_SKIP() << "the larger set of traces is not part of the project: no " << kFolder;
    }
    trace_ = read_trace(kFolder + "/" + GetParam() + ".csv.gz");
  }

  Trace trace_;
};

std::string stem_of(const std::string& path) { return path.substr(path.find('/') + 1); }

TEST_P(OutsideTrace, CompletesOnEveryBackendWithNoFinding) {
  EXPECT_EQ(trace_.peak_requested_bytes, listed_peak(stem_of(GetParam())));
  expect_clean_on_every_backend(trace_);
}

using RecordedTrace = OutsideTrace;

TEST_P(RecordedTrace, FitsThreePercentOverItsPeak) {
  expect_clean_at_both_lags(trace_, "", three_percent_over_peak(trace_));
}

const std::vector<std::string> kRecorded = {
    "recorded/bert-infer",          "recorded/decode-kvcat",         "recorded/gnn-train",
    "recorded/gpt2-train-fixed",    "recorded/gpt2-train-varlen",    "recorded/llama-train-ckpt",
    "recorded/llama-train-varlen",  "recorded/lora-finetune",        "recorded/moe-train",
    "recorded/offload-multistream", "recorded/prefetch-multistream", "recorded/resnet-train-eval",
    "recorded/seq2seq-train",       "recorded/unet-train-eval",      "recorded/vit-growing-batch"};
const std::vector<std::string> kPublic = {"public/cs336_medium_infer_512",
                                          "public/cs336_medium_train_1024",
                                          "public/ddp_train_v100",
                                          "public/derived_azure_conv_kv",
                                          "public/opt_zeroth_order_fl",
                                          "public/owlv2_h100",
                                          "public/qwen15_h100",
                                          "public/static_pangu_2p6b",
                                          "public/switch_moe_a100",
                                          "public/timesformer_h100"};

std::string name_of(const testing::TestParamInfo<std::string>& param) {
  return as_test_name(stem_of(param.param));
}

INSTANTIATE_TEST_SUITE_P(Recorded, OutsideTrace, testing::ValuesIn(kRecorded), name_of);
INSTANTIATE_TEST_SUITE_P(Public, OutsideTrace, testing::ValuesIn(kPublic), name_of);
INSTANTIATE_TEST_SUITE_P(Recorded, RecordedTrace, testing::ValuesIn(kRecorded), name_of);

}  // namespace
}  // namespace vram::test
