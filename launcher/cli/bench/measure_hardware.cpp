// Finds a machine's rates from real training steps, because a kernel that is timed alone has its data in the
// cache. Every rank trains a small model of its own at the same time, and so has the neighbours that it would
// have in a job. Each rate is one kind of work, as the planner counts it, over the time of its kernels. The
// time of a launch is what those rates leave unexplained of a model that is too small to have much work.

#include "launcher/cli/bench/measure_hardware.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "configs/resolve.h"
#include "engine/device/accelerator.h"
#include "engine/device/memory.h"
#include "engine/engine.h"
#include "engine/plan/step_time.h"
#include "launcher/cli/bench/kernel_timer.h"
#include "launcher/runtime/machine.h"
#include "launcher/runtime/placement.h"
#include "launcher/runtime/sources.h"
#include "layers/gpt.h"

namespace baton {
namespace {

// The model that gives the rates doubles in width until a step takes this long.
constexpr double kLongEnoughSeconds = 0.08;
constexpr int64_t kNarrowest = 128;
constexpr int64_t kWidest = 2048;
constexpr int kTimedSteps = 11;

// The norm reads a gradient. Adam reads it again, and reads and writes a weight and two moments.
constexpr double kUpdateBytes = 32;

// Of a GPT-NeoX model of four blocks.
struct Shape {
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t length = 0;
  int64_t micro_batches = 0;  // Of two samples each.
};
constexpr Shape kTinyShape{32, 2, 32, 8};
constexpr int kTinySteps = 31;

void ignore(const std::string& /*notice*/) {}

Config config_of(const Shape& shape, Precision precision) {
  const nlohmann::json json{{"model",
                             {{"num_layers", 4},
                              {"hidden_size", shape.hidden},
                              {"num_attention_heads", shape.heads},
                              {"vocab_size", 256},
                              {"seq_length", shape.length}}},
                            {"train_batch_size", 2 * shape.micro_batches},
                            {"train_micro_batch_size_per_gpu", 2},
                            {"train_steps", 100},
                            {"optimizer", {{"type", "AdamW"}, {"params", {{"lr", 1e-4}}}}}};
  Config config = Settings::parse(json.dump(), "the timed model").to_config(ignore);
  config.precision = precision;
  config.data = {.train = {{"synthetic"}}};
  settle_batch(config, 1, std::nullopt, ignore);
  return config;
}

// A model that this rank trains alone, in step with the other ranks.
class Probe {
 public:
  Probe(Job& job, const Device& device, const Hardware& hardware, Config config)
      : world_(job.world()),
        alone_(world_.split(world_.rank())),
        config_(std::move(config)),
        corpus_(fetch_corpus(job, config_, *byte_tokenizer())),
        engine_(
            config_, hardware,
            place_without_memory_check(alone_, config_, device, gpt_specs(config_, hardware.kernels), ignore),
            alone_, config_.train_steps),
        loader_(corpus_.train, config_, engine_.model(), 0) {
    engine_.model().initialize(config_.seed);
    step();
  }

  void step() {
    engine_.train_batch(loader_.next());
    synchronize(engine_.model().hardware().device);
  }

  double time_step() {
    world_.barrier();
    const Stopwatch clock;
    step();
    return clock.seconds();
  }

  Work work() const {
    Work sum;
    for (int64_t i = 0; i < config_.batch.micro_batches(); ++i)
      sum += micro_batch_work(config_, engine_.model().specs());
    return sum;
  }

  double parameters() const { return static_cast<double>(engine_.model().plan().parameters); }

  double estimated_seconds(const HardwareRates& hardware) const {
    return estimate_step(config_, {config_, engine_.model().specs()}, engine_.model().plan(), hardware)
        .seconds;
  }

 private:
  Communicator world_;
  Communicator alone_;
  Config config_;
  Corpus corpus_;
  Engine engine_;
  Loader loader_;
};

enum class KernelKind { Matmul, Attention, Update, Elementwise, Between };

KernelKind kind_of(std::string_view kernel) {
  if (kernel.starts_with("linear") || kernel == "head_loss") return KernelKind::Matmul;
  if (kernel.starts_with("attend")) return KernelKind::Attention;
  if (kernel == "adam" || kernel == "block_sums_of_squares") return KernelKind::Update;
  return kernel == KernelTimer::kBetweenKernels ? KernelKind::Between : KernelKind::Elementwise;
}

// In the median step.
double seconds_in(KernelKind kind, const std::vector<KernelTimer::Seconds>& steps) {
  std::vector<double> sums(steps.size());
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const auto& [kernel, seconds] : steps[step]) sums[step] += kind_of(kernel) == kind ? seconds : 0;
  }
  return median(sums);
}

// A job goes at the pace of its slowest rank, which on a shared machine is another one from step to step.
void slow_to_the_last_rank(KernelTimer::Seconds& step, const Communicator& world) {
  double own = 0;
  for (const auto& [kernel, seconds] : step) own += seconds;
  const double longest = 1e-9 * static_cast<double>(world.max(std::llround(1e9 * own)));
  for (auto& [kernel, seconds] : step) seconds *= longest / own;
}

// Sets the rates of one whole rank. fp32 must come first, as it gives the memory's.
void measure_kernels(Job& job, const Device& device, Precision precision, HardwareRates& rates) {
  KernelTimer timer(device.hardware.device);
  std::optional<Probe> probe;
  for (int64_t hidden = kNarrowest; hidden <= kWidest; hidden *= 2) {
    probe.emplace(job, device, timer.observed(device.hardware),
                  config_of({hidden, hidden / 64, hidden, 2}, precision));
    if (job.world().min(probe->time_step() >= kLongEnoughSeconds ? 1 : 0) == 1) break;
  }
  std::vector<KernelTimer::Seconds> steps(kTimedSteps);
  for (KernelTimer::Seconds& seconds : steps) {
    job.world().barrier();
    seconds = timer.time([&] { probe->step(); });
    slow_to_the_last_rank(seconds, job.world());
  }

  if (precision == Precision::Fp32)
    rates.memory_bandwidth = kUpdateBytes * probe->parameters() / seconds_in(KernelKind::Update, steps);
  const Work work = probe->work();
  const double matmuls = seconds_in(KernelKind::Matmul, steps);
  const double reading_weights = std::min(work.weight_bytes / rates.memory_bandwidth, matmuls / 2);
  // Between a GPU's kernels lies only the waiting that timing them causes.
  const double between = device.gpu ? 0 : seconds_in(KernelKind::Between, steps);
  rates.kernels.at(static_cast<size_t>(precision)) = {
      work.matmuls / (matmuls - reading_weights), work.attention / seconds_in(KernelKind::Attention, steps),
      work.elementwise / (seconds_in(KernelKind::Elementwise, steps) + between)};
}

// `rates` are those of one whole rank.
double measure_launches(Job& job, const Device& device, const HardwareRates& rates) {
  Probe probe(job, device, device.hardware, config_of(kTinyShape, Precision::Fp32));
  std::vector<double> seconds(kTinySteps);
  for (double& step : seconds) step = probe.time_step();
  return std::max(median(seconds) - probe.estimated_seconds(rates), 0.0) / probe.work().products;
}

void divide_among_cores(HardwareRates& rates, double cores) {
  rates.memory_bandwidth /= cores;
  for (KernelRates& kernels : rates.kernels)
    kernels = {kernels.matmuls / cores, kernels.attention / cores, kernels.elementwise / cores};
}

}  // namespace

HardwareRates measure_hardware(Job& job, const Settings& settings) {
  const Communicator& world = job.world();
  const Communicator node = world.split_by_node();
  Config config = configure(job, settings, ModelParts::Config).config;
  const Device device = open_device(job, config);
  const at::Device place = device.hardware.device;
  HardwareRates rates{.name = device.name(),
                      .is_gpu = device.gpu.has_value(),
                      .memory = device.gpu ? free_gpu_bytes(place) : available_memory()};

  const bool has_bf16 = world.min(!device.gpu || device.gpu->has_bf16 ? 1 : 0) == 1;
  for (int done = 0; const Precision precision : {Precision::Fp32, Precision::Bf16, Precision::Fp16}) {
    job.console().progress(done++ / 3.0, "measuring the kernels");
    if (precision != Precision::Bf16 || has_bf16) measure_kernels(job, device, precision, rates);
    release_kept_memory(place);
  }
  rates.launch_seconds = measure_launches(job, device, rates);

  rates.node = measure_link(world, node, device.hardware);
  rates.network = measure_link(world, world.split(node.rank()), device.hardware);
  if (node.size() < world.size()) rates.ranks_per_node = node.size();
  if (device.gpu) {
    if (rates.ranks_per_node == 0)
      rates.ranks_per_node = std::max<int64_t>(node.size(), accelerator()->visible_gpus().gpus);
    return rates;
  }

  rates.cores = std::min(cores_per_rank(world) * node.size(), machine_cores());
  rates.network.bandwidth *= node.size();
  divide_among_cores(
      rates, std::min(static_cast<double>(device.threads), static_cast<double>(rates.cores) / node.size()));
  return rates;
}

}  // namespace baton
