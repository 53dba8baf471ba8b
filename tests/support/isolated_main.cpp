// The allocator and the driver keep state for the life of a process. CTest starts one process per
// case; this does the same for someone who runs a test program directly.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <vector>

namespace {

bool passes_alone(const std::string& name) {
  const std::string filter = "--gtest_filter=" + name;
  const pid_t child = fork();
  if (child == 0) {
    execl("/proc/self/exe", "test", filter.c_str(), "--gtest_brief=1", nullptr);
    _exit(127);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

class RunEachAlone : public testing::EmptyTestEventListener {
  void OnTestProgramStart(const testing::UnitTest& program) override {
    if (program.test_to_run_count() <= 1) return;
    std::vector<std::string> failed;
    for (int s = 0; s < program.total_test_suite_count(); ++s) {
      const testing::TestSuite& suite = *program.GetTestSuite(s);
      for (int t = 0; t < suite.total_test_count(); ++t) {
        const testing::TestInfo& test = *suite.GetTestInfo(t);
        const std::string name = std::string(suite.name()) + "." + test.name();
        if (test.should_run() && !passes_alone(name)) failed.push_back(name);
      }
    }
    for (const std::string& name : failed) std::printf("FAILED %s\n", name.c_str());
    std::printf("%zu of %d cases failed\n", failed.size(), program.test_to_run_count());
    std::fflush(stdout);
    _exit(failed.empty() ? 0 : 1);
  }
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new RunEachAlone);
  return RUN_ALL_TESTS();
}
