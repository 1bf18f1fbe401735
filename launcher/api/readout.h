#pragma once

// Brings what some ranks hold to all of them. All ranks call these together.

#include <map>

#include "engine/model.h"

namespace baton {

// In fp32 on the CPU, from the master weights.
at::Tensor whole_parameter(const Model& model, const ParameterSpec& parameter);

// The outputs of `batches`, joined along their first dimension. `own` has those that this rank holds, by
// first sample, on the CPU.
Payload joined_outputs(const Model& model, const std::map<int64_t, Payload>& own,
                       const std::vector<MicroBatch>& batches);

}  // namespace baton
