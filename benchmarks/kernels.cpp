// Times each tuned kernel beside its ATen form, at the shapes of the three benchmark workloads.

#include "layers/kernels/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/randint.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "layers/kernels/cpu/cpu_kernels.h"
#include "layers/kernels/tensor_pool.h"

namespace baton {
namespace {

using at::Tensor;

constexpr const char* kUsage = R"(usage: kernel_benchmark [bf16] [tuned] [threads=N] [WORKLOAD...] [KERNEL...]
  bf16       in place of fp32
  tuned      skip the ATen forms
  threads=N  wall-clock time on N threads, in place of one thread's CPU time
  WORKLOAD   bytes-6m, pythia-14m or pythia-70m; all by default
  KERNEL     a part of the names of the kernels to time; all by default
)";

struct Workload {
  std::string_view name;
  int64_t layers, hidden, heads, vocabulary, length, batch;
};

constexpr Workload kWorkloads[] = {{"bytes-6m", 8, 256, 4, 256, 256, 4},
                                   {"pythia-14m", 6, 128, 4, 50304, 512, 1},
                                   {"pythia-70m", 6, 512, 8, 50304, 512, 1}};
constexpr int64_t kMicroBatches = 8;

struct Options {
  at::ScalarType dtype = at::kFloat;
  bool portable = true;
  int threads = 1;
  std::vector<Workload> workloads;
  std::vector<std::string> kernels;
};

struct Item {
  std::string name;
  int64_t calls;  // In one step.
  int64_t flops;  // Of its matrix products.
  std::function<void(const Kernels&)> run;
};

// The best of at least three runs and a tenth of a second.
double seconds_of(const Item& item, const Kernels& kernels, int threads) {
  const auto now = [threads] {
    timespec t{};
    clock_gettime(threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &t);
    return static_cast<double>(t.tv_sec) + 1e-9 * static_cast<double>(t.tv_nsec);
  };
  double best = std::numeric_limits<double>::infinity();
  const double deadline = now() + 0.1;
  for (int run = 0; run < 3 || now() < deadline; ++run) {
    const double start = now();
    item.run(kernels);
    best = std::min(best, now() - start);
  }
  return best;
}

std::vector<Item> items_of(const Workload& w, at::ScalarType dtype) {
  const auto floats = [](at::IntArrayRef sizes) { return at::rand(sizes).sub_(0.5); };
  const auto values = [&](at::IntArrayRef sizes) { return floats(sizes).to(dtype); };
  const auto activations = [&](int64_t width) { return values({w.batch, w.length, width}); };
  const int64_t h = w.hidden, rows = w.batch * w.length, blocks = w.layers * kMicroBatches;
  const Tensor x = activations(h), other = activations(h), qkv = activations(3 * h),
               wide = activations(4 * h);
  std::vector<Item> items;

  for (const auto& [name, from, to] :
       {std::tuple{"qkv", x, qkv}, {"out", x, other}, {"up", x, wide}, {"down", wide, x}}) {
    const int64_t in = from.size(-1), out = to.size(-1), flops = 2 * rows * in * out;
    const Tensor weight = values({out, in}), bias = values(out), dw = floats({out, in}), dbias = floats(out);
    items.push_back({fmt::format("linear {}", name), blocks, flops,
                     [=](const Kernels& k) { k.linear(from, weight, bias); }});
    items.push_back({fmt::format("linear {} dx", name), blocks, flops,
                     [=](const Kernels& k) { k.linear_backward_input(to, weight); }});
    items.push_back({fmt::format("linear {} dw", name), blocks, flops,
                     [=](const Kernels& k) { k.linear_backward_weight(to, from, dw, dbias); }});
  }

  const AttentionOptions options{{w.heads, w.heads, h / w.heads}, 1 / std::sqrt(h / w.heads)};
  const Kernels::Attended attended = cpu_kernels()->attend(qkv, options);
  const int64_t attention_flops = 2 * rows * w.length * h;
  items.push_back({"attention", blocks, attention_flops, [=](const Kernels& k) { k.attend(qkv, options); }});
  items.push_back({"attention backward", blocks, 2 * attention_flops,
                   [=](const Kernels& k) { k.attend_backward(x, qkv, attended, options); }});

  const Tensor angles = floats({w.length, h / w.heads / 8}), cos = angles.cos(), sin = angles.sin();
  items.push_back(
      {"rotary", 2 * blocks, 0, [=](const Kernels& k) { k.rotate(qkv, options.layout, cos, sin, false); }});

  const Tensor gain = values(h);
  const auto norm = [=](const Kernels& k) { return k.norm(x, gain, gain, {NormKind::LayerNorm, 1e-5}); };
  const Kernels::Normalized saved = norm(*cpu_kernels());
  items.push_back({"norm", 2 * blocks, 0, norm});
  items.push_back({"norm backward", 2 * blocks, 0, [=](const Kernels& k) {
                     k.norm_backward(other, x, gain, saved.mean, saved.rstd, saved.y, {});
                   }});
  items.push_back({"gelu", blocks, 0, [=](const Kernels& k) { k.activate(wide, Activation::Gelu); }});
  items.push_back({"gelu backward", blocks, 0,
                   [=](const Kernels& k) { k.activate_backward(wide, wide, Activation::Gelu); }});
  items.push_back({"add", blocks, 0, [=](const Kernels& k) { k.add(x, other, saved.y); }});
  items.push_back({"dropout", 0, 0, [=](const Kernels& k) { k.dropout(x, {0.1, 1, 0}); }});

  const Tensor head = values({w.vocabulary, h}), targets = at::randint(w.vocabulary, {rows}, at::kLong);
  const LossOptions gradients{1.0 / rows, floats(head.sizes())};
  items.push_back({"head and loss", kMicroBatches, 6 * rows * h * w.vocabulary,
                   [=](const Kernels& k) { k.head_loss(x, head, {}, targets, gradients); }});

  // On a part of the parameters that is too large for the caches.
  constexpr int64_t kPart = 1 << 22;
  const int64_t parts = (12 * w.layers * h * h + 2 * w.vocabulary * h + kPart / 2) / kPart;
  const Tensor master = floats(kPart), gradient = floats(kPart), m = floats(kPart), v = floats(kPart).abs_();
  const Tensor rounded = dtype == at::kFloat ? Tensor() : values(kPart);
  const AdamStep step{.decay = 0.999f, .beta1 = 0.9, .beta2 = 0.95, .step_size = 1e-3f, .eps = 1e-8f};
  items.push_back(
      {"sums of squares", parts, 0, [=](const Kernels& k) { k.block_sums_of_squares(gradient, 4096); }});
  items.push_back(
      {"adam", parts, 0, [=](const Kernels& k) { k.adam(step, master, gradient, m, v, rounded); }});
  return items;
}

void print_row(std::string_view name, double flops, double tuned, double portable, double step) {
  fmt::print("{:<20}{:>10.3f}{:>9}{:>8.1f}%", name, 1e3 * tuned,
             flops > 0 ? fmt::format("{:.1f}", 1e-9 * flops / tuned) : "", 100 * step);
  if (portable > 0) fmt::print("{:>10.3f}{:>8.2f}x", 1e3 * portable, portable / tuned);
  fmt::print("\n");
}

void measure(const Workload& workload, const Options& options) {
  std::vector<Item> items = items_of(workload, options.dtype);
  std::erase_if(items, [&](const Item& item) {
    const auto names_it = [&](const std::string& part) { return item.name.find(part) != std::string::npos; };
    return !options.kernels.empty() && std::ranges::none_of(options.kernels, names_it);
  });
  std::vector<double> tuned, portable;
  double step_flops = 0, step_tuned = 0, step_portable = 0;
  for (const Item& item : items) {
    tuned.push_back(seconds_of(item, *cpu_kernels(), options.threads));
    portable.push_back(options.portable ? seconds_of(item, Kernels(), options.threads) : 0);
    step_flops += item.calls * item.flops;
    step_tuned += item.calls * tuned.back();
    step_portable += item.calls * portable.back();
  }
  fmt::print("\n{:<20}{:>10}{:>9}{:>9}{:>10}{:>9}\n", workload.name, "ms", "GFLOP/s", "of step", "ATen ms",
             "gain");
  for (size_t i = 0; i < items.size(); ++i) {
    print_row(items[i].name, items[i].flops, tuned[i], portable[i],
              step_tuned > 0 ? items[i].calls * tuned[i] / step_tuned : 0);
  }
  if (step_tuned > 0) print_row("all, for one step", step_flops, step_tuned, step_portable, 1);
}

int run(const std::vector<std::string>& arguments) {
  Options options;
  for (const std::string& argument : arguments) {
    const Workload* workload = std::ranges::find(kWorkloads, argument, &Workload::name);
    if (workload != std::end(kWorkloads)) {
      options.workloads.push_back(*workload);
    } else if (argument == "bf16") {
      options.dtype = at::kBFloat16;
    } else if (argument == "tuned") {
      options.portable = false;
    } else if (argument.starts_with("threads=")) {
      options.threads = static_cast<int>(std::strtol(argument.c_str() + argument.find('=') + 1, nullptr, 10));
    } else {
      options.kernels.push_back(argument);
    }
    if (argument.starts_with('-') || options.threads < 1) {
      fmt::print(stderr, "{}", kUsage);
      return 2;
    }
  }
  if (options.workloads.empty()) options.workloads.assign(std::begin(kWorkloads), std::end(kWorkloads));
  tensor_pool::install();
  at::set_num_threads(options.threads);
  fmt::print("{}, {}, threads: {}\n", cpu_kernels()->name(), c10::toString(options.dtype), options.threads);
  for (const Workload& workload : options.workloads) measure(workload, options);
  return 0;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) { return baton::run({argv + 1, argv + argc}); }
