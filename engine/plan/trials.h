#pragma once

#include <map>
#include <optional>
#include <tuple>

#include "engine/plan/model_sizes.h"
#include "engine/plan/search.h"

namespace baton {

// Finds the time and memory of single layouts for the search. Their configs have a resolved batch.
class Trials {
 public:
  Trials(const MakeSpecs& make_specs, int64_t ranks, int64_t limit)
      : make_specs_(make_specs), ranks_(ranks), limit_(limit) {}

  const ModelSizes& model(const Config& config);

  // If the layout exceeds the limit, this goes on to longer recomputed segments and the memory partition,
  // and gives the first that fits or else the smallest. Gives nothing for a step of too many passes.
  std::optional<Layout> run(const Config& config);

  // A pipeline soon settles into a steady state, so a few of a long step's micro-batches tell much about it.
  // Gives a little less than `run` is expected to, for the config as it is; or nothing for a short step.
  std::optional<Layout> preview(const Config& config);

 private:
  struct Sized {
    std::vector<LayerSpec> specs;
    std::optional<ModelSizes> sizes;
  };
  using Measure = Layout (Trials::*)(const Config&);

  Plan plan(const Config& config);
  Layout exactly(const Config& config);
  Layout roughly(const Config& config);
  std::optional<Layout> shrink(Config config, Measure measure);
  int64_t slots(const Config& config) const;
  Config shortened(Config config, int64_t slots) const;

  const MakeSpecs& make_specs_;
  int64_t ranks_;
  int64_t limit_;
  std::map<std::tuple<int64_t, int64_t, int64_t>, Sized> models_;  // By micro-batch, tensor and expert size.
};

}  // namespace baton
