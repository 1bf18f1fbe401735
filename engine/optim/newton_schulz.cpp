// The Newton-Schulz iteration of Muon (Jordan et al., 2024). X starts as the matrix over its Frobenius norm,
// so no singular value is above 1. Each step moves them all towards 1:
//
//   X = (a I + b A + c A^2) X,   with A = X X^T
//
// Completing the square turns the polynomial into c S S^T + (a - b^2 / 4c) I, with S = A + (b / 2c) I. A step
// is then two Gram matrices, of which the kernels compute only a triangle, and one general product. A tall
// matrix takes A = X^T X, which is smaller, and is multiplied from the right.

#include "engine/optim/newton_schulz.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

constexpr double kA = 3.4445, kB = -4.7750, kC = 2.0315;
constexpr double kSmallestNorm = 1e-7;

// There are so few blocks that ATen adds them on one thread, and so in one order.
at::Tensor frobenius_norm(const at::Tensor& matrix, const Kernels& kernels) {
  constexpr int64_t kBlock = 4096;
  return kernels.block_sums_of_squares(matrix.view(-1), std::max(kBlock, matrix.numel() / kBlock))
      .sum()
      .sqrt_();
}

double step_scale(MuonScale kind, double rows, double columns) {
  return kind == MuonScale::Original ? std::sqrt(std::max(1.0, rows / columns))
                                     : 0.2 * std::sqrt(std::max(rows, columns));
}

}  // namespace

void orthogonalize(const at::Tensor& matrix, const OptimizerConfig& config, const Kernels& kernels,
                   at::ScalarType dtype) {
  const int64_t rows = matrix.size(0), columns = matrix.size(1);
  const bool is_tall = rows > columns;
  at::Tensor x =
      matrix.div_(frobenius_norm(matrix, kernels).clamp_min_(kSmallestNorm).to(at::kFloat)).to(dtype);
  for (int64_t step = 0; step < config.ns_steps; ++step) {
    const at::Tensor polynomial =
        kernels.gram(kernels.gram(is_tall ? x.t() : x, 1, kB / (2 * kC)), kC, kA - kB * kB / (4 * kC));
    // A linear layer's backward pass is the plain product of its arguments.
    x = is_tall ? kernels.linear_backward_input(x, polynomial) : kernels.linear_backward_input(polynomial, x);
  }
  matrix.copy_(x).mul_(
      step_scale(config.adjust_lr_fn, static_cast<double>(rows), static_cast<double>(columns)));
}

}  // namespace baton
