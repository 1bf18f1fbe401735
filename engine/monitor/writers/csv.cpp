// DeepSpeed's CSV monitor: a file for each tag, of a step column that counts samples and a value column.

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <map>

#include "base/files.h"
#include "engine/monitor/writers/metrics_writer.h"

namespace baton {
namespace {

constexpr std::string_view kCsvPrefix = "Train_Samples_";

std::string csv_file_name(std::string tag) {
  std::ranges::replace_if(
      tag, [](unsigned char c) { return c == '/' || c == ' ' || std::iscntrl(c) != 0; }, '_');
  return tag + ".csv";
}

// A layer chooses the names of its statistics, and a spreadsheet must not take one for a formula.
std::string csv_cell(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, 1, '\'');
  if (text.find_first_of(",;\"\t\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

class CsvWriter : public MetricsWriter {
 public:
  explicit CsvWriter(std::filesystem::path folder) : folder_(std::move(folder)) {
    for (const std::string& name : list_folder(folder_)) {
      if (name.starts_with(kCsvPrefix) && name.ends_with(".csv")) remove_tree(folder_ / name);
    }
  }

  void write(const TaggedStep& step) override {
    for (const auto& [tag, value] : step.values) {
      const auto [entry, is_new] = files_.try_emplace(tag);
      std::string& rows = entry->second.unwritten;
      if (is_new) rows = fmt::format("step,{}\n", csv_cell(tag.substr(tag.rfind('/') + 1)));
      fmt::format_to(std::back_inserter(rows), "{},{}\n", step.samples, value);
    }
  }

  // No file stays open, as there can be a tag for every expert of a model.
  void flush() override {
    for (auto& [tag, file] : files_) {
      const std::filesystem::path path = folder_ / csv_file_name(tag);
      // `in` keeps a file that is gone from being made again without its earlier rows.
      const auto mode = std::exchange(file.started, true) ? std::ios::in | std::ios::ate : std::ios::app;
      if (!(std::ofstream(path, std::ios::binary | mode) << file.unwritten << std::flush)) {
        if (errno == ENOENT) throw WriterFilesGone(path);
        throw Error("{}", describe_failure("write", path, errno));
      }
      file.unwritten.clear();
    }
  }

 private:
  struct TagFile {
    std::string unwritten;
    bool started = false;
  };

  std::filesystem::path folder_;
  std::map<std::string, TagFile> files_;  // By tag.
};

}  // namespace

std::unique_ptr<MetricsWriter> open_csv(const MonitoredRun& run, const Notify& warn) {
  return std::make_unique<CsvWriter>(
      claim_writer_folder(run, run.config.monitors.csv, "csv_monitor", kCsvPrefix, warn));
}

}  // namespace baton
