#include "layers/modules/seeded_generators.h"

#include <ATen/Context.h>

#include <mutex>

namespace baton::modules {

SeededGenerators::SeededGenerators(uint64_t seed, at::Device device) {
  states_.emplace_back(at::globalContext().defaultGenerator(at::kCPU), at::Tensor());
  if (device.is_cuda()) states_.emplace_back(at::globalContext().defaultGenerator(device), at::Tensor());
  for (auto& [generator, state] : states_) {
    const std::scoped_lock lock(generator.mutex());
    state = generator.get_state();
    generator.set_current_seed(seed);
  }
}

SeededGenerators::~SeededGenerators() {
  for (auto& [generator, state] : states_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

}  // namespace baton::modules
