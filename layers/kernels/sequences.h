#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton {

// The documents of a packed batch, as variable-length attention takes them: the rows lie end to end, and each
// document is a sequence of its own.
struct PackedSequences {
  at::Tensor cu_seqlens;   // [documents + 1] int32: where each starts, and then the number of tokens.
  int64_t max_seqlen = 0;  // The length of the longest.
};

// `document_starts` is [B, S] on the host, and so is the result. A GPU's kernel is launched with the number
// of documents, and finding that there would make the host wait.
PackedSequences packed_sequences(const at::Tensor& document_starts);

}  // namespace baton
