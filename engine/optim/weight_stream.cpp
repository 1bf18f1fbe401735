#include "engine/optim/weight_stream.h"

#include <utility>

namespace baton {

WeightStream::WeightStream(Weights& weights, const Grid& grid) : weights_(weights), grid_(grid) {
  for (const Weights::Held& held : weights.held()) {
    if (!held.streamed) continue;
    for (const int layer : held.bucket.layers) streamed_[layer].push_back(&held);
  }
}

void WeightStream::expect(int layer) {
  if (streamed_.contains(layer) && (expected_.empty() || expected_.back() != layer))
    expected_.push_back(layer);
}

void WeightStream::enter(int layer) {
  if (!streamed_.contains(layer) || running_ == layer) return;
  leave();
  const std::vector<Part> parts = ahead_.empty() ? start_gathering(layer) : std::exchange(ahead_, {});
  expected_.pop_front();
  if (!expected_.empty()) ahead_ = start_gathering(expected_.front());

  for (const Part& part : parts) {
    part.transfer->wait();
    weights_.attach(layer, part.held->bucket, &Parameter::value, part.whole);
  }
  running_ = layer;
}

void WeightStream::leave() {
  if (!running_) return;
  for (const Weights::Held* held : streamed_.at(*running_))
    weights_.attach(*running_, held->bucket, &Parameter::value, {});
  running_.reset();
}

void WeightStream::poll() const {
  for (const Part& part : ahead_) part.transfer->done();
}

std::vector<WeightStream::Part> WeightStream::start_gathering(int layer) const {
  std::vector<Part> parts;
  for (const Weights::Held* held : streamed_.at(layer)) {
    const at::Tensor whole = held->values.new_empty({held->bucket.size()});
    slice(whole, held->owned).copy_(held->values);
    parts.push_back({held, whole, gather_shards(grid_, "weights", *held, whole)});
  }
  return parts;
}

}  // namespace baton
