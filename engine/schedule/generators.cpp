#include "engine/schedule/generators.h"

#include "base/error.h"
#include "engine/schedule/task_list.h"

namespace baton {
namespace {

auto generator(ScheduleKind kind, const PipelineShape& shape) {
  switch (kind) {
    case ScheduleKind::OneFOneB:
      return one_f_one_b;
    case ScheduleKind::GPipe:
      return gpipe;
    case ScheduleKind::Interleaved:
      return shape.chunks == 1 ? one_f_one_b : interleaved_one_f_one_b;
    case ScheduleKind::ZeroBubble:
      return zero_bubble;
    case ScheduleKind::ZeroBubbleV:
      return zero_bubble_v;
    case ScheduleKind::Auto:
      break;
  }
  throw Error("the schedule \"auto\" has no generator: the planner chooses one of the others");
}

}  // namespace

int64_t chunks_per_rank(const PipelineConfig& pipeline) {
  if (pipeline.schedule == ScheduleKind::Interleaved) return pipeline.chunks;
  return pipeline.schedule == ScheduleKind::ZeroBubbleV ? 2 : 1;
}

Schedule make_schedule(const PipelineConfig& pipeline, int micro_batches) {
  const PipelineShape shape{static_cast<int>(pipeline.stages), static_cast<int>(chunks_per_rank(pipeline)),
                            micro_batches};
  Schedule schedule{.micro_batches = micro_batches};
  for (int chunk = 0; chunk < shape.stages * shape.chunks; ++chunk) {
    const bool going_up = pipeline.schedule == ScheduleKind::ZeroBubbleV && chunk >= shape.stages;
    schedule.rank_of_chunk.push_back(going_up ? 2 * shape.stages - 1 - chunk : chunk % shape.stages);
  }
  for (int rank = 0; rank < shape.stages; ++rank) {
    TaskList list(shape);
    generator(pipeline.schedule, shape)(shape, rank, list);
    schedule.tasks.push_back(list.take());
  }
  return schedule;
}

}  // namespace baton
