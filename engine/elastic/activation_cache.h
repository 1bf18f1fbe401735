#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "data/samples/dataset.h"
#include "engine/device/copies.h"
#include "engine/elastic/sample_store.h"
#include "engine/model.h"
#include "engine/pipeline/cached_activations.h"

namespace baton {

// Lets a sample skip the frozen layers that it has been through before. A depth here is a layer's index, and
// what is cached at a depth is that layer's input, [seq_length, hidden_size] for each sample. The samples of
// one micro-batch may be cached at different depths. Its forward pass starts at the least of them, each other
// sample joins at its own depth, and all are stored again at the newest depth.
//
// The store is read before a step and written after it. So the step itself never waits for a disk or for
// another rank, and a read that fails is only a cache miss.
class ActivationCache final : public CachedActivations {
 public:
  ActivationCache(SampleStore store, at::Device device, at::ScalarType dtype);

  const SampleStore& store() const { return store_; }

  // Must come first, and again whenever the model is rearranged. `depth` never falls.
  void follow(const Model& model, int depth);

  // Before a step; the ranks of a replica call it together. With `keeps`, what the step computes is stored.
  void fetch(const Slots& slots, bool keeps);

  int first_layer(int slot) const override;
  Payload enter(int slot, int layer, Payload input) override;

  // After the step.
  void flush();

 private:
  bool holds(int layer) const;
  std::span<const int> depths_of(int slot) const;
  std::span<std::byte> staged(size_t row) const;
  void make_staging_buffer();

  SampleStore store_;
  at::Device device_;
  at::ScalarType dtype_;
  CopyStream stream_;
  Copy last_copy_;
  const Model* model_ = nullptr;
  int depth_ = 0;

  // By row of the step: a slot's rows, then the next slot's.
  int64_t rows_per_slot_ = 0;
  std::vector<SampleKey> keys_;
  std::vector<int> depths_;  // Where the row joins; the same on all ranks of the replica.
  at::Tensor staging_;       // On the host: what was read for the row, and later what is to be written.
  std::vector<std::byte> staging_bytes_;
  bool keeps_ = false;
  std::vector<size_t> computed_;  // The rows that are to be written.
};

// Whether the layers before `depth` give a sample the same bits in another row and among other samples, by
// trying it on the first of `data`. All ranks call it together.
bool rows_are_independent(Model& model, const Config& config, const Dataset& data, int depth);

}  // namespace baton
