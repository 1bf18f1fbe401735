#pragma once

#include <baton/config.h>

#include "engine/schedule/schedule.h"

namespace baton {

// `pipeline.chunks` for Interleaved, 2 for ZeroBubbleV, and otherwise 1.
int64_t chunks_per_rank(const PipelineConfig& pipeline);

// Builds the schedule that `pipeline` names, which must not be Auto. Any positive numbers of stages and
// micro-batches work.
Schedule make_schedule(const PipelineConfig& pipeline, int micro_batches);

}  // namespace baton
