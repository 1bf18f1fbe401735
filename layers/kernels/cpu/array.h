#pragma once

// Views of memory that someone else owns.

#include <cstddef>
#include <cstdint>

namespace baton::cpu {

enum class Dtype { Fp32, Bf16, Fp16 };

constexpr int64_t bytes_of(Dtype dtype) { return dtype == Dtype::Fp32 ? 4 : 2; }
constexpr int64_t divide_up(int64_t x, int64_t by) { return (x + by - 1) / by; }
constexpr int64_t round_up(int64_t x, int64_t to) { return divide_up(x, to) * to; }

// A pointer to numbers of any dtype. It is null where an optional argument is absent, and then stays null.
struct Array {
  void* data = nullptr;
  Dtype dtype = Dtype::Fp32;

  explicit operator bool() const { return data != nullptr; }
  Array operator+(int64_t elements) const {
    return {data ? static_cast<std::byte*>(data) + elements * bytes_of(dtype) : nullptr, dtype};
  }
  float* floats() const { return static_cast<float*>(data); }
};

// One of the two strides is 1.
struct Matrix {
  Array first;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  Array at(int64_t row, int64_t column) const { return first + (row * row_stride + column * column_stride); }
  Matrix from(int64_t row, int64_t column) const { return {at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {first, column_stride, row_stride}; }
};

inline Matrix matrix_of(float* first, int64_t row_stride) { return {{first}, row_stride}; }

// c = a b, plus either a bias for each column or, with `accumulate`, c itself.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix a;  // [rows, depth]
  Matrix b;  // [depth, columns]
  Matrix c;  // [rows, columns], row by row
  Array bias;
  bool accumulate = false;
};

}  // namespace baton::cpu
