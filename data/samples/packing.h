#pragma once

// Packs examples into samples by best-fit decreasing (Ding et al., 2024, "Fewer Truncations Improve Language
// Modeling"). The longest example goes first, and each goes into the fullest sample that still has room.

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

// Returns the sample of each example. Samples are numbered in the order of their first examples. Every length
// must be between 1 and `capacity`.
std::vector<int32_t> pack_best_fit(std::span<const int32_t> lengths, int32_t capacity);

}  // namespace baton
