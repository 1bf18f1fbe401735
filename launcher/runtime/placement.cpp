#include "launcher/runtime/placement.h"

#include "base/host.h"
#include "base/units.h"
#include "configs/layout.h"
#include "engine/device/memory.h"
#include "engine/profile.h"
#include "launcher/runtime/machine.h"
#include "launcher/runtime/memory_advice.h"

namespace baton {
namespace {

// The memory that this rank's tensors go into.
struct FreeMemory {
  Communicator users;  // The ranks that draw on it.
  int64_t bytes = 0;   // 0 if unknown.
  std::string place;
};

FreeMemory free_memory_of(const Communicator& world, const Device& device) {
  const Communicator node = world.split_by_node();
  if (device.gpu) {
    const Communicator users = node.split(static_cast<int>(std::hash<std::string>()(device.gpu->uuid) >> 33));
    release_kept_memory(device.gpu->device);
    users.barrier();
    return {users, users.min(free_gpu_bytes(device.gpu->device)),
            fmt::format("GPU {} of {}", int{device.gpu->device.index()}, host_name())};
  }
  const int64_t available = node.max(available_memory());
  const int64_t allowed = node.min(address_space_left().value_or(available));
  return {node, std::min(available, allowed * node.size()), host_name()};
}

// Returns the config as it applies on these ranks and devices, and makes the specs' estimates the same on
// every rank, so that all make the same plan. Refuses a layout that does not suit the nodes.
Config prepare_to_plan(const Communicator& ranks, Config config, const Device& device,
                       std::vector<LayerSpec>& specs, const Notify& notify) {
  ranks.activity().begin("planning the layout");
  const std::vector<int64_t> nodes = ranks.all_gather(ranks.split_by_node().min(ranks.rank()));
  together(ranks, [&] { require_tensor_groups_on_nodes(config, nodes); });
  config.device = device.gpu ? DeviceChoice::Cuda : DeviceChoice::Cpu;
  if (!device.gpu && std::exchange(config.offload_optimizer, false))
    notify("optimizer offload has no effect on the CPU, where all state is in host memory");

  for (LayerSpec& spec : specs) ranks.broadcast(bytes_of(spec.memory), 0);
  if (config.pipeline.partition.method == PartitionMethod::Profile)
    profile_costs(specs, config, device.hardware.device, ranks);
  return config;
}

}  // namespace

Phases plan_job(Job& job, const Config& stated, const Device& device, int64_t frozen_blocks,
                std::vector<LayerSpec> specs) {
  const Communicator& world = job.world();
  const Config config = prepare_to_plan(world, stated, device, specs, job.notifier());

  const auto [users, available, place] = free_memory_of(world, device);
  const int64_t least_share = world.min(available / users.size());
  std::optional<Phases> phases;
  Plan plan;
  together(world, [&] {
    phases.emplace(config, std::move(specs), world.size(), least_share).explain(job.notifier());
    plan = phases->place({frozen_blocks}).plan;
  });

  job.advise_on_memory(memory_advice(config, plan, device, world.size(), least_share));

  const int64_t needed = users.sum(plan.memory[plan.coordinate_of(world.rank()).stage].peak());
  const int64_t fullest = world.max(available > 0 && needed > available ? world.rank() : -1);
  if (fullest >= 0) {
    job.console().warning(
        world.broadcast(fmt::format("the plan needs {} of tensors on {}, which has {} free. `baton plan "
                                    "--search --device-memory SIZE` finds a layout that needs less",
                                    format_bytes(needed), place, format_bytes(available)),
                        static_cast<int>(fullest)));
  }
  return std::move(*phases);
}

Placement place_model(Job& job, Config config, const Device& device, std::vector<LayerSpec> specs) {
  if (std::exchange(config.freeze, {}).enabled())
    job.console().notice("freeze has no effect here: only `baton train` freezes layers");
  return plan_job(job, config, device, 0, std::move(specs)).place({});
}

Placement place_without_memory_check(const Communicator& ranks, const Config& stated, const Device& device,
                                     std::vector<LayerSpec> specs, const Notify& notify) {
  const Config config = prepare_to_plan(ranks, stated, device, specs, notify);
  Plan plan;
  together(ranks, [&] { plan = make_plan(config, specs, ranks.size(), notify); });
  return {std::move(specs), std::move(plan)};
}

}  // namespace baton
