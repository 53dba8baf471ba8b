// The results file, and the line that the terminal gets for each check.
#pragma once

#include <memory>
#include <string>

namespace vram::gpucheck {

enum class Status { kPassed, kFailed, kSkipped, kAnswered, kUnanswered };

struct Result {
  std::string name;
  int question = 0;
  Status status = Status::kFailed;
  double seconds = 0;
  std::string reason;
  // What the process printed; kept if it did not do its job.
  std::string output;
  // As the record_ functions write them.
  std::string records;
  // Kept line by line, and shown.
  std::string table;
};

// The value recorded under `key`, as text, or "".
std::string recorded(const std::string& records, const std::string& key);

class Results {
 public:
  struct Run {
    std::string path;
    std::string revision;
    std::string only;
    bool simulated = false;
    std::string machine_records;
  };

  explicit Results(const Run& run);
  ~Results();

  // Writes the file again, so that a run that is cut short leaves what it had.
  void add(const Result& result);
  // Returns whether nothing failed.
  bool finish();

 private:
  struct Document;
  void write() const;

  std::string path_;
  std::unique_ptr<Document> document_;
};

}  // namespace vram::gpucheck
