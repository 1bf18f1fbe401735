#pragma once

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

// Takes a run through its phases: follows the rule, rearranges the engine, and keeps the activation cache.
// All ranks construct it and call its members together.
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

  // The engine's layout must be that of the rule's verdict on its state. The run ends after `run_length`.
  Freezer(Parts parts, int64_t run_length);

  // `Engine::train_batch`, through the cache.
  StepResult train_batch(Batch batch, const std::function<void()>& before_update);

  // Between steps. If the layout is to change, `let_go` must first finish all that refers to the old Model.
  // Returns whether it did.
  bool advance(const std::function<void()>& let_go);

 private:
  void rearrange(Placement placement, int64_t frozen);
  void deepen_cache();
  std::string open_cache();
  void turn_cache_off(const std::string& reason);
  int64_t fully_cached_blocks() const;
  void add_cache_statistics(StepResult& result, int64_t spared, int64_t micro_batches);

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
