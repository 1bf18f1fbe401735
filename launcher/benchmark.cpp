#include "launcher/benchmark.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "configs/resolve.h"
#include "engine/engine.h"
#include "launcher/machine.h"
#include "launcher/sources.h"
#include "launcher/summary.h"
#include "layers/gpt.h"
#include "layers/kernels/kernels.h"
#include "layers/kernels/tensor_pool.h"

namespace baton {
namespace {

// Tries LibTorch's matmul and the kernels' own.
double matmul_gflops(const Communicator& world, const Kernels& kernels, Precision precision) {
  constexpr int64_t kSize = 2048;
  world.activity().begin("measuring the matmul rate");
  const at::Tensor x = at::empty({kSize, kSize}, compute_dtype(precision)).fill_(0.01);
  double best = 0;
  for (int trial = 0; trial < 8; ++trial) {
    world.barrier();
    const Stopwatch clock;
    const at::Tensor product =
        trial % 4 == 0 && precision == Precision::Fp32 ? x.mm(x) : kernels.linear(x, x, {});
    world.barrier();
    best = std::max(best, 2e-9 * kSize * kSize * kSize * world.size() / clock.seconds());
    world.activity().beat();
  }
  return best;
}

void time_steps(Job& job, const Config& config, const Placement& placement, const Device& device,
                const Corpus& corpus, int64_t steps, BenchmarkResult& result) {
  Engine engine(config, device.hardware, placement, job.world(), std::max(config.train_steps, steps + 1));
  Model& model = engine.model();
  model.initialize(config.seed);
  Loader loader(corpus.train, config, placement.plan.rounds, model.grid().replica(), 0);

  std::vector<double> seconds;
  for (int64_t step = 0; step <= steps; ++step) {
    job.console().progress(static_cast<double>(step) / static_cast<double>(steps + 1),
                           fmt::format("timing step {} of {}", step + 1, steps + 1));
    const Stopwatch clock;
    engine.train_batch(loader.next());
    job.world().barrier();
    if (step == 0) {
      result.first_step_seconds = seconds_since_process_start();
    } else {
      seconds.push_back(clock.seconds());
    }
  }
  std::ranges::sort(seconds);
  const double median = (seconds[(steps - 1) / 2] + seconds[steps / 2]) / 2;
  result.tokens_per_second = static_cast<double>(result.tokens_per_step) / median;
  result.gflops = result.tokens_per_second * operations_per_token(config.model) / 1e9;
}

}  // namespace

BenchmarkResult run_benchmark(Job& job, const Settings& settings, int64_t steps) {
  const Communicator& world = job.world();
  Config config = configure(job, settings, ModelParts::Config).config;
  settle_vocabulary(job, config);
  together(world, [&] {
    assume_batch(config, job.notifier());
    config.batch =
        resolve_batch(config.batch, replica_count(config, world.size()), std::nullopt, job.notifier());
  });
  config.data = {.train = {{"synthetic"}}};
  config.checkpoint.interval = 0;
  const Device device = open_device(job, config);
  const Corpus corpus = fetch_corpus(job, config, *byte_tokenizer());
  const Placement placement = place_model(job, config, device);

  BenchmarkResult result{.model = describe_model(config.model, placement.plan.parameters),
                         .layout = describe_layout(config, placement.plan),
                         .device = fmt::format("{}: {}", processor_name(), device.describe()),
                         .precision = config.precision,
                         .tokens_per_step = config.batch.global * config.model.seq_length};
  tensor_pool::trim();
  tensor_pool::reset_peak();
  reset_peak_resident_bytes();
  time_steps(job, config, placement, device, corpus, steps, result);

  const std::vector<int64_t> resident = world.all_gather(peak_resident_bytes());
  const std::vector<int64_t> tensors = world.all_gather(tensor_pool::peak_bytes());
  for (int rank = 0; rank < world.size(); ++rank) {
    result.ranks.push_back(
        {resident[rank], tensors[rank], placement.plan.memory[rank % placement.plan.stages].peak()});
  }
  tensor_pool::trim();
  result.matmul_gflops = matmul_gflops(world, *device.hardware.kernels, config.precision);
  return result;
}

}  // namespace baton
