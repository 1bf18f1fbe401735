#pragma once

// What the engine and the planner need of process groups, beyond their public interface.

#include <baton/process_group.h>

namespace baton {

// Adds `terms` from left to right into the first, and copies the sum to `total`, which may be one of them.
void add_in_order(const Tensors& terms, const at::Tensor& total);

// The memory that one all-reduce holds beside its tensor, and what one rank sends for it.
int64_t all_reduce_scratch(const ProcessGroup& group, int64_t elements, at::ScalarType dtype);
LayerTraffic all_reduce_traffic(const ProcessGroup& group, int64_t bytes);

}  // namespace baton
