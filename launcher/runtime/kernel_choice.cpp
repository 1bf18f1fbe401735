#include "launcher/runtime/kernel_choice.h"

#include <baton/layer.h>

#include <cstdlib>

#include "engine/device/accelerator.h"
#include "engine/device/copies.h"
#include "engine/device/memory.h"
#include "layers/kernels/cpu/cpu_kernels.h"
#include "layers/kernels/kernels.h"
#include "layers/kernels/self_check.h"
#include "layers/kernels/substitutes.h"

namespace baton {
namespace {

std::string kernel_to_break() {
  const char* name = std::getenv("BATON_BREAK_KERNEL");
  return name == nullptr ? "" : name;
}

// A fault such as a bad address spoils the context, and every check after it fails too.
void require_usable(at::Device device, const std::vector<KernelCheck>& checks) {
  try {
    synchronize(device);
  } catch (const std::exception& error) {
    const auto first = std::ranges::find_if_not(checks, &KernelCheck::passed);
    const std::string_view cause = error.what();
    throw Error(
        "checking the {} kernel left the GPU unusable ({}). Set kernels to \"portable\", and please report "
        "what `baton selftest` prints.",
        (first != checks.end() ? *first : checks.back()).name, cause.substr(0, cause.find('\n')));
  }
}

}  // namespace

std::shared_ptr<const Kernels> kernels_for(const Config& config, bool on_gpu) {
  if (config.kernels == KernelChoice::Portable) return std::make_shared<const Kernels>();
  const auto tuned = on_gpu ? accelerator()->kernels(config.deterministic) : cpu_kernels();
  try {
    return kernel_to_break().empty() ? tuned : with_broken_kernel(tuned, kernel_to_break());
  } catch (const std::invalid_argument& error) {
    throw InputError("BATON_BREAK_KERNEL: {}", error.what());
  }
}

std::shared_ptr<const Kernels> checked_kernels(Job& job, const Config& config, at::Device device) {
  const Communicator& world = job.world();
  std::shared_ptr<const Kernels> kernels;
  together(world, [&] { kernels = kernels_for(config, !device.is_cpu()); });
  // The CPU's kernels have run in Baton's own tests.
  const bool is_suspect = !device.is_cpu() || !kernel_to_break().empty();
  if (config.kernels == KernelChoice::Portable || world.max(is_suspect ? 1 : 0) == 0) return kernels;

  job.activity().begin("checking the kernels");
  std::vector<KernelCheck> checks;
  together(world, [&] {
    checks = check_kernels(*kernels, device, compute_dtype(config.precision));
    for (KernelCheck& check : checks) {
      const bool is_used = check.name == "attention" ||
                           (check.name == "window_attention" && config.model.sliding_window.size > 0);
      if (is_used && check.passed() && config.model.head_dim > 0)
        check = check_attention(*kernels, device, compute_dtype(config.precision), config.model.head_dim,
                                check.name);
    }
    require_usable(device, checks);
  });
  release_kept_memory(device);
  reset_peak_tensor_bytes(device);

  // All ranks use the twin if one must, or the bits would depend on the layout.
  std::vector<std::string> failed;
  for (const KernelCheck& check : checks) {
    const auto first = static_cast<int>(world.min(check.passed() ? world.size() : world.rank()));
    if (first == world.size()) continue;
    failed.push_back(check.name);
    job.console().warning(fmt::format(
        "on rank {} the {} kernel {}. The portable one takes its place; please report what `baton "
        "selftest` prints",
        first, check.name, world.broadcast(check.problem, first)));
  }
  return failed.empty() ? kernels : with_portable_twins(kernels, failed);
}

}  // namespace baton
