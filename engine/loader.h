#pragma once

#include <baton/config.h>

#include <future>
#include <memory>

#include "data/samples/dataset.h"
#include "engine/batch.h"

namespace baton {

// Reads `count` samples, from sample `first` on, into tensors of [micro-batch size, seq_length]. Any further
// rows are padding whose targets are ignored, because a sample has the same bits on every layout only if all
// micro-batches have one size. A `count` of 0 gives nothing but padding.
MicroBatch read_micro_batch(const Dataset& dataset, const Config& config, int64_t first, int64_t count);

// The `count` samples from `first` on, as micro-batches. Each one that is made adds the tokens that count in
// its loss to `counted_tokens`. The list refers to the dataset, the config and that counter.
MicroBatchList list_micro_batches(const Dataset& dataset, const Config& config, int64_t first, int64_t count,
                                  int64_t& counted_tokens);

// Reads this replica's training samples on a background thread, one step ahead of their use.
class Loader {
 public:
  Loader(std::shared_ptr<const Dataset> dataset, const Config& config, const Model& model,
         int64_t samples_consumed);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  Batch next();

 private:
  Batch read(int64_t first_sample) const;
  void read_ahead();

  std::shared_ptr<const Dataset> dataset_;
  const Config& config_;
  const Model& model_;
  int64_t position_;
  std::future<Batch> ahead_;
};

}  // namespace baton
