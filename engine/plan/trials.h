#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/plan/model_sizes.h"
#include "engine/plan/search.h"

namespace baton {

// Finds the time and memory of single layouts for the search. Their configs have a resolved batch.
class Trials {
 public:
  Trials(const MakeSpecs& make_specs, int64_t ranks, int64_t limit, HardwareRates hardware)
      : make_specs_(make_specs), ranks_(ranks), limit_(limit), hardware_(std::move(hardware)) {}

  int64_t ranks() const { return ranks_; }
  int64_t limit() const { return limit_; }
  const HardwareRates& hardware() const { return hardware_; }

  const ModelSizes& model(const Config& config);
  int64_t slots(const Config& config) const;
  int64_t network_bytes(const Config& config);

  // Plans the layout in full. If it exceeds the memory limit, this tries longer recomputed segments and the
  // memory partition, and returns the first that fits, or else the smallest. Returns nothing if the step has
  // too many passes.
  std::optional<Layout> run(const Config& config);

  // Estimates what `run` would return from a step of only a few micro-batches, which works because a pipeline
  // soon reaches a steady state. The estimate is slightly low on purpose. Returns nothing if the step is
  // short already.
  std::optional<Layout> preview(const Config& config);

 private:
  struct Sized {
    std::vector<LayerSpec> specs;
    std::optional<ModelSizes> sizes;
  };
  using Key = std::vector<int64_t>;  // The settings on which the layers depend.
  using Measure = Layout (Trials::*)(const Config&);

  const ModelSizes& sized(const Key& key, const Config& config);
  Plan plan(const Config& config, const ModelSizes& sizes) const;
  Layout exactly(const Config& config);
  Layout roughly(const Config& config);
  std::optional<Layout> shrink(Config config, Measure measure);
  Config shortened(Config config, int64_t slots) const;

  const MakeSpecs& make_specs_;
  int64_t ranks_;
  int64_t limit_;
  HardwareRates hardware_;
  std::map<Key, Sized> models_;
};

}  // namespace baton
