#pragma once

// A benchmark's result as JSON, and earlier results in that form as a standard for new ones.

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "launcher/cli/bench/benchmark.h"

namespace baton {

using BenchmarkRecord = nlohmann::ordered_json;

BenchmarkRecord record_of(const std::string& workload, const BenchmarkResult& result);

// Bad input throws InputError.
class Baseline {
 public:
  // Reads the output of `baton bench --json`.
  explicit Baseline(std::string path);

  // The last record of the same work, on the same machine and number of ranks. Needs no figures in `now`.
  const BenchmarkRecord& counterpart(const BenchmarkRecord& now) const;

  struct Comparison {
    std::string text;  // Such as "4,210 tokens/s, 12% below the baseline".
    bool regressed = false;
  };
  // Speed, and both kinds of memory on the fullest rank. Each may be worse by the share `tolerance`.
  std::vector<Comparison> compare(const BenchmarkRecord& now, double tolerance) const;

 private:
  std::string path_;
  std::vector<BenchmarkRecord> records_;
};

}  // namespace baton
