#pragma once

// oneDNN's matmul, which reaches the bf16 instructions of Intel's CPUs (AVX-512 BF16 and AMX).

#include <string>

#include "layers/kernels/cpu/array.h"

namespace baton::cpu::onednn {

bool has_bf16();

// The version and instruction set, which the bits of `multiply` depend on.
std::string name();

// Computes a product within a task of `parallel_for`. Returns false, with nothing written, if oneDNN has no
// fast code for it. Each thread keeps a primitive for each shape that it has lately met.
bool multiply(const Product& product);

}  // namespace baton::cpu::onednn
