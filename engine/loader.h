#pragma once

#include <future>
#include <memory>

#include <baton/config.h>
#include "data/dataset.h"
#include "engine/pipeline/pipeline.h"

namespace baton {

// One replica's share of a global batch.
struct Batch {
  Slots slots;
  int64_t counted_tokens = 0;
  int64_t samples = 0;  // Of all replicas together; 0 is the config's global batch.
  CachedActivations* cached = nullptr;
};

// Appends a slot with the `count` samples from `first`. Rows past those, up to a whole micro-batch, count for
// nothing: a micro-batch of one size gives a sample the same bits on every layout. A `count` of 0
// makes a filler, for a replica whose expert peers need it to run.
void add_micro_batch(Batch& batch, const Dataset& dataset, const Config& config, int64_t first,
                     int64_t count);

// Reads this replica's training samples, one step ahead of their use.
class Loader {
 public:
  Loader(std::shared_ptr<const Dataset> dataset, const Config& config, const Rounds& rounds, int replica,
         int64_t samples_consumed);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  Batch next();

 private:
  Batch read(int64_t first_sample) const;
  bool peers_have_work(int64_t slot) const;
  void read_ahead();

  std::shared_ptr<const Dataset> dataset_;
  const Config& config_;
  const Rounds& rounds_;
  int replica_;
  int64_t position_;
  std::future<Batch> ahead_;
};

}  // namespace baton
