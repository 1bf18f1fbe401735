#pragma once

// Turns a schedule into a program for each rank, by adding the sends and receives between pipeline stages.
//
// Blocking transfers deadlock if ranks disagree about their order: for instance, if one sends an activation
// while its neighbour sends a gradient. So every rank runs the same simulation, which puts all tasks and
// transfers of the step into one global order, and a rank's program is its own part of that order. The
// earliest unfinished event in the global order is then next on every rank that takes part in it, and its
// inputs are ready, so it can always finish. The programs therefore cannot deadlock, even if each transfer
// blocks both of its ends. Two ranks also meet their transfers in the same order, so messages need no tags.

#include <vector>

#include "engine/schedule/schedule.h"
#include "engine/schedule/simulator.h"

namespace baton {

// Send and Receive name the task that *consumes* the tensor: a Forward for an activation, a Backward or
// BackwardInput for a gradient. Between two chunks of one rank there is no transfer.
struct Instruction {
  enum class Kind : uint8_t { Compute, Send, Receive };
  Kind kind = Kind::Compute;
  Task task;
  int peer = -1;  // The other rank of a transfer.
};

// One rank's part of the global order.
using Program = std::vector<Instruction>;

// Returns the programs by rank. `timeline` is a simulation of `schedule`, and sets the global order: a task
// is placed at its start time, and a transfer at the end time of the task that produces its tensor. At equal
// times, transfers come before tasks.
std::vector<Program> lower(const Schedule& schedule, const Timeline& timeline);

// The programs, by rank, that take `micro_batches` through the chunks with forward passes only.
std::vector<Program> evaluation_programs(const std::vector<int>& rank_of_chunk, int micro_batches);

}  // namespace baton
