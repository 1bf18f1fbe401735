#include "engine/optim/weight_prefetcher.h"

#include <utility>

namespace baton {

WeightPrefetcher::WeightPrefetcher(Weights& weights, const DeviceMesh& mesh)
    : weights_(weights), mesh_(mesh) {
  for (const FlatParameter& flat : weights.flat()) {
    if (!flat.weights_sharded) continue;
    for (const int layer : flat.bucket.layers) sharded_[layer].push_back(&flat);
  }
}

void WeightPrefetcher::expect(int layer) {
  if (sharded_.contains(layer) && (expected_.empty() || expected_.back() != layer))
    expected_.push_back(layer);
}

void WeightPrefetcher::enter(int layer) {
  if (!sharded_.contains(layer) || running_ == layer) return;
  leave();
  const std::vector<Part> parts = ahead_.empty() ? start_gathering(layer) : std::exchange(ahead_, {});
  expected_.pop_front();
  if (!expected_.empty()) ahead_ = start_gathering(expected_.front());

  for (const Part& part : parts) {
    part.transfer->wait();
    weights_.attach(layer, part.flat->bucket, &Parameter::value, part.whole);
  }
  running_ = layer;
}

void WeightPrefetcher::leave() {
  if (!running_) return;
  for (const FlatParameter* flat : sharded_.at(*running_))
    weights_.attach(*running_, flat->bucket, &Parameter::value, {});
  running_.reset();
}

void WeightPrefetcher::poll() const {
  for (const Part& part : ahead_) part.transfer->done();
}

std::vector<WeightPrefetcher::Part> WeightPrefetcher::start_gathering(int layer) const {
  std::vector<Part> parts;
  for (const FlatParameter* flat : sharded_.at(layer)) {
    const at::Tensor whole = flat->new_values(flat->bucket.size(), flat->values.options());
    slice(whole, flat->bucket.stored(flat->owned)).copy_(flat->values);
    parts.push_back({flat, whole, all_gather_bucket(mesh_, "weights", *flat, whole)});
  }
  return parts;
}

}  // namespace baton
