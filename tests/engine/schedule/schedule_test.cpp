#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "base/error.h"
#include "configs/names.h"
#include "engine/schedule/generators.h"
#include "engine/schedule/program.h"

namespace baton {
namespace {

using enum ScheduleKind;
using Kind = Instruction::Kind;

std::vector<PipelineConfig> every_schedule(int stages) {
  return {{stages, OneFOneB},       {stages, GPipe},          {stages, ZeroBubble},
          {stages, ZeroBubbleV},    {stages, Interleaved, 1}, {stages, Interleaved, 2},
          {stages, Interleaved, 3}, {stages, Interleaved, 5}};
}

std::string label(const PipelineConfig& pipeline, int micro_batches) {
  return fmt::format("{} on {} stages x {} chunks, {} micro-batches", name_of(pipeline.schedule),
                     pipeline.stages, chunks_per_rank(pipeline), micro_batches);
}

// Runs programs on ranks that buffer nothing: a transfer happens only while both ends stand at it.
class BlockingRanks {
 public:
  BlockingRanks(const std::vector<Program>& programs, int chunks)
      : programs_(programs), chunks_(chunks), next_(programs.size()), inputs_(programs.size()) {}

  // Empty if every program ran to its end, each task found its input, and nothing was left over.
  std::string run() {
    for (bool progress = true; progress && fault_.empty();) {
      progress = false;
      for (int rank = 0; rank < std::ssize(programs_); ++rank) {
        while (step(rank)) progress = true;
      }
    }
    for (int rank = 0; rank < std::ssize(programs_) && fault_.empty(); ++rank) {
      if (at(rank) != nullptr)
        fault_ = fmt::format("rank {} is stuck at the {}", rank, describe(at(rank)->task));
      else if (!inputs_[rank].empty())
        fault_ = fmt::format("rank {} has an unused tensor", rank);
    }
    return fault_;
  }

 private:
  static int key(const Task& task) {
    return (task.micro_batch * 1024 + task.chunk) * 4 + static_cast<int>(task.pass);
  }

  const Instruction* at(int rank) const {
    return next_[rank] < programs_[rank].size() ? &programs_[rank][next_[rank]] : nullptr;
  }

  void take(int rank, const Task& task) {
    if (inputs_[rank].erase(key(task)) == 0)
      fault_ = fmt::format("rank {} lacks the input of the {}", rank, describe(task));
  }

  void compute(int rank, Task task) {
    const bool forward = task.pass == Pass::Forward;
    if (task.pass == Pass::BackwardWeight) return;
    if (task.chunk != (forward ? 0 : chunks_ - 1)) take(rank, task);
    task.chunk += forward ? 1 : -1;
    if (task.chunk >= 0 && task.chunk < chunks_) inputs_[rank].insert(key(task));
  }

  bool step(int rank) {
    const Instruction* own = at(rank);
    if (own == nullptr || own->kind == Kind::Receive) return false;
    if (own->kind == Kind::Compute) {
      compute(rank, own->task);
    } else {
      const Instruction* other = at(own->peer);
      if (other == nullptr || other->kind != Kind::Receive || other->peer != rank) return false;
      if (other->task != own->task) fault_ = "two ranks disagree about a message";
      take(rank, own->task);
      inputs_[own->peer].insert(key(own->task));
      ++next_[own->peer];
    }
    ++next_[rank];
    return true;
  }

  const std::vector<Program>& programs_;
  int chunks_;
  std::vector<size_t> next_;
  std::vector<std::set<int>> inputs_;  // By rank: the tasks whose input is there.
  std::string fault_;
};

// Each of a rank's three passes costs `chunks_per_rank`.
Timeline with_equal_passes(const Schedule& schedule) {
  return simulate(schedule, {.task = [](const Task& task) { return task.pass == Pass::Backward ? 2 : 1; }});
}

double idle_time(const PipelineConfig& pipeline, int micro_batches, int rank) {
  const Timeline timeline = with_equal_passes(make_schedule(pipeline, micro_batches));
  return static_cast<double>(timeline.idle(rank)) / static_cast<double>(chunks_per_rank(pipeline));
}

TEST(Schedule, EveryOneIsValidUpTo16StagesAnd64MicroBatches) {
  for (int stages = 1; stages <= 16; ++stages) {
    for (int micro_batches = 1; micro_batches <= 64; ++micro_batches) {
      for (const PipelineConfig& pipeline : every_schedule(stages)) {
        ASSERT_NO_THROW(validate(make_schedule(pipeline, micro_batches))) << label(pipeline, micro_batches);
      }
    }
  }
}

TEST(Schedule, ProgramsFinishUnderBlockingTransfersWhateverTheCosts) {
  std::mt19937 random(3);
  const auto up_to = [&](int most) { return static_cast<int>(random() % most) + 1; };
  for (int trial = 0; trial < 48; ++trial) {
    const int stages = trial % 16 + 1;
    const int micro_batches = trial == 15 ? 64 : up_to(trial < 16 ? 64 : 2 * stages);
    for (const PipelineConfig& pipeline : every_schedule(stages)) {
      SCOPED_TRACE(label(pipeline, micro_batches));
      const Schedule schedule = make_schedule(pipeline, micro_batches);
      const int spread = trial % 2 == 0 ? 3 : 1000;  // Small costs, zero among them, make many ties.
      Costs costs{.task = [&](const Task&) { return up_to(spread) - 1; }};
      for (int chunk = 0; chunk < schedule.chunks(); ++chunk) costs.transfer.push_back(up_to(spread) - 1);
      ASSERT_EQ(BlockingRanks(lower(schedule, simulate(schedule, costs)), schedule.chunks()).run(), "");

      const auto evaluation = evaluation_programs(schedule.rank_of_chunk, micro_batches);
      ASSERT_EQ(BlockingRanks(evaluation, schedule.chunks()).run(), "");
      for (const Program& program : evaluation) {
        ASSERT_EQ(std::ranges::count(program, Kind::Compute, &Instruction::kind),
                  micro_batches * chunks_per_rank(pipeline));
      }
    }
  }
}

TEST(Schedule, ReceivingJustBeforeEachTaskWouldDeadlock) {
  const Schedule schedule = make_schedule({2, OneFOneB}, 4);
  std::vector<Program> programs(2);
  for (int rank = 0; rank < 2; ++rank) {
    for (const Task& task : schedule.tasks[rank]) {
      const bool sends = (task.pass == Pass::Forward) == (rank == 0);
      if (!sends) programs[rank].push_back({Kind::Receive, task, 1 - rank});
      programs[rank].push_back({Kind::Compute, task});
      if (sends) programs[rank].push_back({Kind::Send, {task.pass, 1 - rank, task.micro_batch}, 1 - rank});
    }
  }
  EXPECT_NE(BlockingRanks(programs, 2).run().find("stuck"), std::string::npos);
}

TEST(Schedule, IdleTimesOn4StagesWith8MicroBatches) {
  for (int rank = 0; rank < 4; ++rank) {
    EXPECT_EQ(idle_time({4, GPipe}, 8, rank), 9);
    EXPECT_EQ(idle_time({4, OneFOneB}, 8, rank), 9);
    EXPECT_EQ(idle_time({4, Interleaved, 2}, 8, rank), 4.5);
    EXPECT_EQ(idle_time({4, ZeroBubble}, 8, rank), 3);
    EXPECT_EQ(idle_time({4, ZeroBubbleV}, 8, rank), 1.5);
  }
}

TEST(Schedule, IdleTimesFollowTheClosedFormsForAnyLargeEnoughCount) {
  for (int stages = 1; stages <= 8; ++stages) {
    for (int micro_batches = stages; micro_batches <= 3 * stages + 1; ++micro_batches) {
      SCOPED_TRACE(fmt::format("{} stages, {} micro-batches", stages, micro_batches));
      EXPECT_EQ(idle_time({stages, OneFOneB}, micro_batches, 0), 3 * (stages - 1));
      EXPECT_EQ(idle_time({stages, Interleaved, 2}, micro_batches, 0), 1.5 * (stages - 1));
      EXPECT_EQ(idle_time({stages, Interleaved, 3}, micro_batches, 0), stages - 1);
      EXPECT_EQ(idle_time({stages, ZeroBubble}, micro_batches, 0), stages - 1);
      if (micro_batches < 2 * stages - 1) continue;
      EXPECT_EQ(idle_time({stages, ZeroBubbleV}, micro_batches, 0), 0.5 * (stages - 1));
    }
  }
}

TEST(Schedule, ZeroBubbleVHasNoGapBetweenARanksFirstAndLastTask) {
  for (const auto& tasks : with_equal_passes(make_schedule({4, ZeroBubbleV}, 8)).tasks) {
    EXPECT_EQ(tasks.back().end - tasks.front().start, 8 * 2 * 3);
  }
}

TEST(Schedule, MicroBatchesInFlight) {
  EXPECT_EQ(micro_batches_in_flight(make_schedule({4, GPipe}, 8)), (std::vector{8, 8, 8, 8}));
  EXPECT_EQ(micro_batches_in_flight(make_schedule({4, OneFOneB}, 8)), (std::vector{4, 3, 2, 1}));
  EXPECT_EQ(micro_batches_in_flight(make_schedule({4, OneFOneB}, 2)), (std::vector{2, 2, 2, 1}));
}

TEST(Schedule, ATransferDelaysOnlyTensorsThatChangeRank) {
  const Costs costs{.task = [](const Task&) { return 1; }, .transfer = {10, 100, 1000}};
  // Chunks 1 and 2 share a rank. Eight passes lie on the path, and the weight passes of chunks 2 and 0.
  EXPECT_EQ(simulate(make_schedule({2, ZeroBubbleV}, 1), costs).length, 10 + 2 * (10 + 1000));
}

TEST(Schedule, TheValidatorNamesEachKindOfFault) {
  const auto fault = [](void (*spoil)(std::vector<Task>&)) -> std::string {
    Schedule schedule = make_schedule({2, GPipe}, 2);  // Rank 1 runs F0 F1 B0 B1.
    spoil(schedule.tasks[1]);
    try {
      validate(schedule);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_EQ(fault([](auto&) {}), "");
  EXPECT_TRUE(fault([](auto& tasks) { tasks.pop_back(); }).ends_with("of 2 micro-batches once"));
  EXPECT_TRUE(fault([](auto& tasks) { tasks[0].chunk = 0; }).ends_with("does not hold"));
  EXPECT_TRUE(fault([](auto& tasks) { std::swap(tasks[2], tasks[3]); }).ends_with("micro-batch 0 is due"));
  EXPECT_TRUE(fault([](auto& tasks) {
                std::rotate(tasks.begin(), tasks.begin() + 2, tasks.end());
              }).starts_with("the schedule deadlocks"));
}

}  // namespace
}  // namespace baton
