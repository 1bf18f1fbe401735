#pragma once

#include <cstdint>

namespace baton {

// A polynomial hash of a sequence of tokens and of their loss mask, modulo the prime 2^61 - 1. The hashes of
// two sequences combine into the hash of both together: h(ab) = h(a) * base^length(b) + h(b). So it does not
// matter how a stream was divided among threads, files or cache entries.
class TokenDigest {
 public:
  uint64_t value() const { return value_; }

  void add(int64_t token, bool counted) {
    value_ = multiply_add(value_, kBase, 1 + 2 * static_cast<uint64_t>(token) + counted);
    ++length_;
  }

  void append(const TokenDigest& later) {
    uint64_t shift = 1;
    uint64_t square = kBase;
    for (int64_t n = later.length_; n > 0; n /= 2, square = multiply_add(square, square, 0)) {
      if (n % 2 == 1) shift = multiply_add(shift, square, 0);
    }
    value_ = multiply_add(value_, shift, later.value_);
    length_ += later.length_;
  }

 private:
  static constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;
  static constexpr uint64_t kBase = 0x0D1B54A32D192ED5;

  static uint64_t multiply_add(uint64_t a, uint64_t b, uint64_t c) {
    const __uint128_t wide = static_cast<__uint128_t>(a) * b + c;
    const uint64_t folded = (static_cast<uint64_t>(wide) & kPrime) + static_cast<uint64_t>(wide >> 61);
    return folded >= kPrime ? folded - kPrime : folded;
  }

  uint64_t value_ = 0;
  int64_t length_ = 0;
};

}  // namespace baton
