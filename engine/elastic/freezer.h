#pragma once

// Freezing layers during training, as in PipeTransformer (He et al., 2021). The first layers of a transformer
// tend to converge first. Once frozen, they need no backward pass, gradients or optimizer state, and the job
// puts what they free to use. The paper's four parts are here:
//
//   - The freeze algorithm (rules.h) decides after each interval how many of the first blocks are frozen.
//   - AutoPipe (phases.h) cuts the pipeline again, and shortens it when the layers fit on fewer stages.
//   - AutoDP makes the ranks that this frees into more data-parallel replicas (`Engine::rearrange`).
//   - AutoCache (activation_cache.h) keeps each sample's output of the frozen layers, so that later epochs
//     skip their forward pass too.
//
// The frozen count follows from state that checkpoints hold, so a resumed run freezes as an unbroken one
// would.

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "engine/elastic/activation_cache.h"
#include "engine/elastic/phases.h"
#include "engine/elastic/rules.h"
#include "engine/engine.h"
#include "engine/monitor/console.h"

namespace baton {

// Applies the freeze rule between steps, rearranges the engine, and keeps the activation cache. All ranks
// construct it and call its members together.
class Freezer {
 public:
  struct Parts {
    const Config& config;
    const Phases& phases;
    Engine& engine;
    const Dataset& data;
    Console& console;
    std::function<int64_t()> free_memory;  // The bytes that this node could still give out.
  };

  // The engine must be laid out for the blocks that the rule freezes at its present state. The run ends after
  // step `run_length`.
  Freezer(Parts parts, int64_t run_length);

  // `Engine::train_batch`, through the cache.
  StepResult train_batch(Batch batch, const std::function<void()>& before_update);

  // Call it between steps. Returns whether the layout has changed. Before a change it calls `release_model`,
  // which must finish everything that refers to the old Model.
  bool advance(const std::function<void()>& release_model);

 private:
  void rearrange(Placement placement, int64_t frozen);
  void deepen_cache();
  std::string open_cache();
  void turn_cache_off(const std::string& reason);
  int64_t fully_cached_blocks() const;
  void add_cache_statistics(StepResult& result, int64_t skipped_layers, int64_t micro_batches);

  Parts parts_;
  const Config& config_;
  const RunState& state_;
  Communicator world_;
  Communicator node_;
  FreezeRules rules_;
  int64_t run_length_;
  Depths depths_;  // That the layout was planned for.

  bool wants_cache_;
  bool cache_is_full_ = false;
  bool told_of_experts_ = false;
  std::optional<ActivationCache> cache_;
  std::map<int64_t, int64_t> cached_since_;  // For each depth in blocks, the samples consumed before it.
};

}  // namespace baton
