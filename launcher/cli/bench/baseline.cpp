#include "launcher/cli/bench/baseline.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <ranges>

#include "base/units.h"
#include "configs/names.h"

namespace baton {
namespace {

constexpr std::string_view kHowToMake = "Make one with `baton bench --json > FILE`.";

// The settings that say what work a step is, by their dotted keys.
BenchmarkRecord work_of(const Config& config) {
  const BenchmarkRecord all = BenchmarkRecord::parse(to_json(config));
  BenchmarkRecord work;
  for (const char* key : {"model", "train_batch_size", "train_micro_batch_size_per_gpu"})
    work[key] = all.at(key);
  work["optimizer"]["type"] = name_of(config.optimizer.type);
  work["precision"] = name_of(config.precision);
  const BenchmarkRecord by_pointer = work.flatten();
  BenchmarkRecord by_key;
  for (const auto& [pointer, value] : by_pointer.items()) {
    std::string key = pointer.substr(1);
    std::ranges::replace(key, '/', '.');
    by_key[key] = value;
  }
  return by_key;
}

bool has_positive(const BenchmarkRecord& record, const char* key) {
  return record.contains(key) && record[key].is_number() && record[key] > 0;
}

// The name of a field that is absent or unfit, or null.
const char* flaw_of(const BenchmarkRecord& record) {
  if (!has_positive(record, "tokens_per_second")) return "tokens_per_second";
  if (!record.contains("machine") || !record["machine"].is_string()) return "machine";
  if (!record.contains("work") || !record["work"].is_object() || record["work"].empty()) return "work";
  if (!record.contains("ranks") || !record["ranks"].is_array() || record["ranks"].empty()) return "ranks";
  for (const BenchmarkRecord& rank : record["ranks"]) {
    for (const char* key : {"peak_resident_bytes", "peak_tensor_bytes"}) {
      if (!has_positive(rank, key)) return key;
    }
  }
  return nullptr;
}

// Why two records cannot be compared. A key that only one has belongs to another version of Baton.
std::optional<std::string> mismatch_of(const BenchmarkRecord& then, const BenchmarkRecord& now) {
  const auto contrast = [](std::string_view what, const BenchmarkRecord& before,
                           const BenchmarkRecord& after) {
    const auto text = [](const BenchmarkRecord& value) {
      return value.is_structured() ? "a list or an object"
                                   : value.dump(-1, ' ', true, BenchmarkRecord::error_handler_t::replace);
    };
    return fmt::format("{} is {} there and {} here", what, text(before), text(after));
  };
  for (const auto& [key, value] : now["work"].items()) {
    if (then["work"].contains(key) && then["work"][key] != value)
      return contrast("is from another workload: " + key, then["work"][key], value);
  }
  if (then["machine"] != now["machine"])
    return contrast("is from another machine: it", then["machine"], now["machine"]);
  if (then["ranks"].size() != now["ranks"].size())
    return contrast("is from another job: the number of ranks", then["ranks"].size(), now["ranks"].size());
  return std::nullopt;
}

double fullest_rank(const BenchmarkRecord& record, const char* key) {
  double most = 0;
  for (const BenchmarkRecord& rank : record["ranks"]) most = std::max(most, rank[key].get<double>());
  return most;
}

}  // namespace

BenchmarkRecord record_of(const std::string& workload, const BenchmarkResult& result) {
  BenchmarkRecord record{
      {"workload", workload},
      {"model", result.model},
      {"layout", result.layout},
      {"device", result.device},
      {"machine", result.machine},
      {"precision", name_of(result.config.precision)},
      {"tokens_per_step", result.tokens_per_step()},
      {"tokens_per_second", result.tokens_per_second},
      {"gflops", result.gflops},
      {"matmul_gflops", result.matmul_gflops},
      {"matmul_share", result.matmul_gflops > 0 ? result.gflops / result.matmul_gflops : 0},
      {"first_step_seconds", result.first_step_seconds}};
  for (const BenchmarkResult::Rank& rank : result.ranks) {
    record["ranks"].push_back({{"peak_resident_bytes", rank.peak_resident_bytes},
                               {"peak_tensor_bytes", rank.peak_tensor_bytes},
                               {"planned_tensor_bytes", rank.planned_tensor_bytes}});
  }
  for (const auto& [kernel, seconds] : result.kernel_seconds) record["kernel_seconds"][kernel] = seconds;
  record["work"] = work_of(result.config);
  return record;
}

Baseline::Baseline(std::string path) : path_(std::move(path)) {
  std::ifstream file(path_);
  if (!file) throw InputError("cannot read the baseline {}: {}. {}", path_, std::strerror(errno), kHowToMake);
  if (std::filesystem::is_directory(path_))
    throw InputError("the baseline {} is a folder. {}", path_, kHowToMake);
  while (!(file >> std::ws).eof()) {
    const size_t number = records_.size() + 1;
    try {
      file >> records_.emplace_back();
    } catch (const BenchmarkRecord::exception&) {
      throw InputError("record {} of the baseline {} is not JSON in UTF-8. {}", number, path_, kHowToMake);
    }
    if (const char* flaw = flaw_of(records_.back()))
      throw InputError("record {} of the baseline {} has no valid \"{}\". {}", number, path_, flaw,
                       kHowToMake);
  }
  if (records_.empty()) throw InputError("the baseline {} is empty. {}", path_, kHowToMake);
}

const BenchmarkRecord& Baseline::counterpart(const BenchmarkRecord& now) const {
  const BenchmarkRecord* nearest = &records_.back();
  for (const BenchmarkRecord& then : records_ | std::views::reverse) {
    if (!mismatch_of(then, now)) return then;
    if (then.contains("workload") && then["workload"] == now["workload"]) nearest = &then;
  }
  throw InputError("the baseline {} {}. {}", path_, *mismatch_of(*nearest, now), kHowToMake);
}

std::vector<Baseline::Comparison> Baseline::compare(const BenchmarkRecord& now, double tolerance) const {
  const BenchmarkRecord& then = counterpart(now);
  const auto against = [](const std::string& figure, double change) {
    return fmt::format("{}, {:.1f}% {} the baseline", figure, 100 * std::abs(change),
                       change < 0 ? "below" : "above");
  };
  const double speed = now["tokens_per_second"], gain = speed / then["tokens_per_second"].get<double>() - 1;
  std::vector<Comparison> all{
      {against(format_count(std::llround(speed)) + " tokens/s", gain), gain < -tolerance}};
  for (const auto& [key, kind] :
       {std::pair{"peak_resident_bytes", " resident"}, {"peak_tensor_bytes", " of tensors"}}) {
    const double bytes = fullest_rank(now, key), growth = bytes / fullest_rank(then, key) - 1;
    all.push_back({against(format_bytes(std::llround(bytes)) + kind, growth), growth > tolerance});
  }
  return all;
}

}  // namespace baton
