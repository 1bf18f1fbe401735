#pragma once

// A pipeline schedule as data: for each rank, the list of passes that it computes in one step. gpipe.cpp,
// one_f_one_b.cpp, interleaved_one_f_one_b.cpp and zero_bubble.cpp generate such lists. simulator.h gives
// every task a time, and program.h uses those times to add the sends and receives.

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

// BackwardInput computes the gradient of a chunk's input, and BackwardWeight those of its weights. Backward
// does both, one layer at a time, so it keeps nothing for a later pass.
enum class Pass : uint8_t { Forward, Backward, BackwardInput, BackwardWeight };

// A chunk is a run of consecutive layers, numbered in the model's order. A rank holds one or several.
struct Task {
  Pass pass = Pass::Forward;
  int chunk = 0;
  int micro_batch = 0;

  bool operator==(const Task&) const = default;
};

// What each rank of one pipeline computes, in order. On every chunk, each kind of pass takes the
// micro-batches in ascending order. Gradients are therefore summed in one order, and all schedules give the
// same bits.
struct Schedule {
  int micro_batches = 0;
  std::vector<int> rank_of_chunk;
  std::vector<std::vector<Task>> tasks;  // By rank.

  int ranks() const { return static_cast<int>(tasks.size()); }
  int chunks() const { return static_cast<int>(rank_of_chunk.size()); }
};

constexpr bool gives_input_gradient(Pass pass) {
  return pass == Pass::Backward || pass == Pass::BackwardInput;
}
constexpr bool gives_weight_gradient(Pass pass) {
  return pass == Pass::Backward || pass == Pass::BackwardWeight;
}

// Such as "forward of micro-batch 5 on chunk 2".
std::string describe(const Task& task);

// Throws Error unless the schedule is a whole training step that can run to its end: every pass of every
// micro-batch once, on its chunk's rank, in ascending order, and with one kind of backward pass throughout.
void validate(const Schedule& schedule);

// By chunk, the most micro-batches that are between their forward and their backward pass at once.
std::vector<int> micro_batches_in_flight(const Schedule& schedule);

}  // namespace baton
