#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "configs/settings.h"
#include "launcher/runtime/job.h"

namespace baton {

struct BenchmarkResult {
  struct Rank {
    int64_t peak_resident_bytes = 0;
    int64_t peak_tensor_bytes = 0;
    int64_t planned_tensor_bytes = 0;
  };

  std::string model;
  std::string layout;
  std::string device;   // And how it is used.
  std::string machine;  // The hardware alone.
  Config config;
  double tokens_per_second = 0;   // Of the median step, after the first.
  double gflops = 0;              // Of the model's matmuls; recomputation does not count.
  double matmul_gflops = 0;       // The best that all ranks reach at once on large square matrices.
  double first_step_seconds = 0;  // From the start of the process to the end of the first step.
  std::vector<Rank> ranks;
  // Where one step of the first rank goes, longest first. Empty unless it was asked for.
  std::vector<std::pair<std::string, double>> kernel_seconds;

  int64_t tokens_per_step() const { return config.batch.global * config.model.seq_length; }
};

struct BenchmarkOptions {
  int64_t steps = 0;       // To time, after one to warm up.
  bool by_kernel = false;  // Adds a step in which the host waits for each kernel, and times it.
};

// Times whole training steps on random tokens. Before that, `approve` sees the result without its figures.
// All ranks call it together.
BenchmarkResult run_benchmark(Job& job, const Settings& settings, const BenchmarkOptions& options,
                              const std::function<void(const BenchmarkResult&)>& approve);

}  // namespace baton
