#include "layers/kernels/sequences.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>

namespace baton {

PackedSequences packed_sequences(const at::Tensor& document_starts) {
  const at::Tensor is_first = document_starts.eq(at::arange(document_starts.size(1)));
  const at::Tensor end = at::full({1}, document_starts.numel(), at::kLong);
  const at::Tensor bounds = at::cat({is_first.flatten().nonzero().flatten(), end});
  return {bounds.to(at::kInt), bounds.diff().max().item<int64_t>()};
}

}  // namespace baton
