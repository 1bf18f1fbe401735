#include "launcher/placement.h"

#include "configs/units.h"
#include "engine/profile.h"
#include "launcher/machine.h"
#include "layers/gpt.h"

namespace baton {

Placement place_model(Job& job, const Config& config, const Device& device) {
  const Communicator& world = job.world();
  const Communicator node = world.split_by_node();
  job.activity().begin("planning the layout");
  Placement placement;
  together(world, [&] { placement.specs = gpt_specs(config, device.hardware.kernels); });
  // The first rank's estimates stand for all, so that all make the same plan.
  for (LayerSpec& spec : placement.specs) world.broadcast(bytes_of(spec.memory), 0);
  if (config.pipeline.partition.method == PartitionMethod::Profile)
    profile_costs(placement.specs, config, world);

  const int64_t available = node.max(available_memory());
  const int64_t least_share = world.min(available / node.size());
  together(world, [&] {
    placement.plan = make_plan(config, placement.specs, world.size(), job.notifier(), least_share);
  });

  const int64_t needed = node.sum(placement.plan.memory[world.rank() % placement.plan.stages].peak());
  const int64_t fullest = world.max(available > 0 && needed > available ? world.rank() : -1);
  if (fullest >= 0) {
    job.console().warning(
        world.broadcast(fmt::format("the plan needs {} of tensors on {}, which has {} free. `baton plan "
                                    "--search --device-memory SIZE` finds a layout that needs less",
                                    format_bytes(needed), host_name(), format_bytes(available)),
                        static_cast<int>(fullest)));
  }
  return placement;
}

}  // namespace baton
