#include "launcher/api/description.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/units.h"
#include "engine/comm/failure.h"

namespace baton {
namespace {

// Profiling has to invent each layer's input: tokens for the first layer, and for any other a tensor of the
// previous layer's `output_shape`.
void require_timeable(const std::vector<LayerSpec>& specs) {
  const auto unknown =
      std::ranges::find_if(specs, [](const LayerSpec& spec) { return spec.output_shape.empty(); });
  if (unknown == specs.end() || (unknown + 1 == specs.end() && unknown->block < 0)) return;
  throw InputError(
      "pipeline.partition \"profile\" cannot time layer {}, which has no output_shape. Use \"cost\", or list "
      "the number of layers on each stage.",
      unknown->name);
}

}  // namespace

std::vector<LayerSpec> describe_together(Job& job, LayerList& list, const Config& config) {
  job.activity().begin("describing the layers");
  std::vector<LayerSpec> specs;
  together(job.world(), [&] { specs = list.describe(config); });
  Checksum checksum;
  for (const LayerSpec& spec : specs) {
    checksum.add(spec.name);
    for (const ParameterSpec& each : spec.parameters)
      checksum.add(fmt::format("{} {}", each.name, each.shape));
  }
  require_same(job.world(),
               fmt::format("{}, checksum {}", plural(std::ssize(specs), "layer"), checksum.text()),
               "the model ({}) is not rank 0's ({}). Every rank must list all the layers.");
  together(job.world(), [&] {
    if (config.pipeline.partition.method == PartitionMethod::Profile) require_timeable(specs);
  });
  return specs;
}

}  // namespace baton
