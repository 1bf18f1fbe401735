#pragma once

// What this process can learn about where it runs.

#include <cstdint>
#include <optional>
#include <string>

#include "engine/comm/communicator.h"

namespace baton {

// The physical cores that fall to each rank, given its binding and its container's quota; at least 1, and
// the least over all ranks. All ranks call it together.
int64_t cores_per_rank(const Communicator& world);

// The physical cores of this machine, bound or not.
int64_t machine_cores();

std::string processor_name();

// Bytes that this node could still give out, within its container's limit; 0 if unknown.
int64_t available_memory();

// What `ulimit -v` and `ulimit -d` still allow this process, if either is set.
std::optional<int64_t> address_space_left();

// The address space that each new thread takes for its stack.
int64_t thread_stack_bytes();

// The memory that this process holds and that no file backs.
int64_t anonymous_resident_bytes();

int64_t peak_resident_bytes();
void reset_peak_resident_bytes();

double seconds_since_process_start();

}  // namespace baton
