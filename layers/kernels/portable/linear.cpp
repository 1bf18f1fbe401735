// The portable kernels that are matrix products: linear layers, the embedding's gradient and the head.

#include <ATen/core/List.h>

#include "layers/kernels/kernels.h"
#include "layers/kernels/portable/tiles.h"

namespace baton {

using at::Tensor;
using namespace portable;

namespace {

constexpr int64_t kHeadTileRows = 128;

// Like `wide`. A BLAS may order its sums by the alignment of its operands, so a view that starts inside a
// cache line is copied.
Tensor operand(const Tensor& x) {
  const bool misaligned = x.storage_offset() * x.element_size() % 64 != 0;
  return x.to(at::kFloat, /*non_blocking=*/false, /*copy=*/misaligned);
}

// These three take fp32 matrices.
Tensor affine(const Tensor& x, const Tensor& w, const Tensor& bias) {
  Tensor y = x.mm(w.t());
  if (bias.defined()) y.add_(wide(bias));
  return y;
}

void accumulate_product(const Tensor& c, const Tensor& a, const Tensor& b) {
  const Tensor sum = operand(c).addmm_(a, b);
  if (!sum.is_same(c)) c.copy_(sum);
}

void add_affine_gradients(const Tensor& dy, const Tensor& x, const Tensor& dw, const Tensor& dbias) {
  if (dw.defined()) accumulate_product(dw, dy.t(), x);
  if (dbias.defined()) dbias.add_(dy.sum(0));
}

Tensor shaped_like(const Tensor& rows, const Tensor& like) {
  return rows.to(like.scalar_type()).unflatten(0, like.sizes().slice(0, like.dim() - 1));
}

}  // namespace

std::string Kernels::name() const { return "portable"; }

Tensor Kernels::linear(const Tensor& x, const Tensor& w, const Tensor& bias) const {
  return shaped_like(affine(operand(rows_of(x)), operand(w), bias), x);
}

Tensor Kernels::linear_backward_input(const Tensor& dy, const Tensor& w) const {
  return shaped_like(operand(rows_of(dy)).mm(operand(w)), dy);
}

void Kernels::linear_backward_weight(const Tensor& dy, const Tensor& x, const Tensor& dw,
                                     const Tensor& dbias) const {
  add_affine_gradients(operand(rows_of(dy)), operand(rows_of(x)), dw, dbias);
}

void Kernels::add_product(const Tensor& c, const Tensor& a, const Tensor& b) const {
  accumulate_product(c, operand(a), operand(b));
}

Tensor Kernels::gram(const Tensor& x, double scale, double shift) const {
  const Tensor x32 = operand(x);
  const Tensor y = x32.mm(x32.t()).mul_(scale);
  y.diagonal().add_(shift);
  return y.to(x.scalar_type());
}

int64_t Kernels::linear_scratch(int64_t rows, int64_t in, int64_t out, at::ScalarType dtype) const {
  return dtype == at::kFloat ? 0 : 4 * (rows * in + rows * out + in * out);
}

void Kernels::embedding_backward(const Tensor& dy, const Tensor& ids, const Tensor& dw) const {
  const auto add_rows = [&](const Tensor& dy_tile, const Tensor& id_tile) {
    // Each of the two keeps a fixed order on one kind of device, and uses atomics on the other.
    if (dw.is_cpu()) {
      dw.index_add_(0, id_tile, wide(dy_tile));
    } else {
      dw.index_put_(c10::List<std::optional<Tensor>>({id_tile}), wide(dy_tile), /*accumulate=*/true);
    }
  };
  by_tiles(add_rows, rows_of(dy), ids.reshape(-1));
}

LossResult Kernels::head_loss(const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& targets,
                              const LossOptions& options) const {
  LossResult result{.loss = x.new_zeros({}, at::kDouble)};
  if (options.backward) result.dx = x.new_empty(x.sizes());
  const Tensor w32 = operand(w);

  const auto tile = [&](const Tensor& x_tile, const Tensor& target_tile, const Tensor& dx_tile,
                        const Tensor& log_probabilities) {
    const Tensor x32 = operand(x_tile);
    const Tensor ignored = target_tile.lt(0);  // [rows, 1], like `target`, `sum` and `weight`
    const Tensor target = target_tile.clamp_min(0);

    const Tensor logits = apply_softcap(affine(x32, w32, bias), options.softcap);
    const Tensor slope = options.softcap > 0 && dx_tile.defined()
                             ? to_softcap_slope(logits.clone(), options.softcap)
                             : Tensor();
    const Tensor peak = logits.amax(1, /*keepdim=*/true);
    logits.sub_(peak);
    const Tensor target_logit = logits.gather(1, target);
    const Tensor sum = logits.exp_().sum(1, /*keepdim=*/true);
    const Tensor losses = sum.log().sub_(target_logit).masked_fill_(ignored, 0);
    result.loss.add_(losses.sum(at::kDouble));
    if (log_probabilities.defined()) log_probabilities.copy_(losses.view(-1)).neg_();
    if (!dx_tile.defined()) return;

    // dlogits = weight x (softmax - one_hot(target))
    const Tensor weight = sum.new_full(sum.sizes(), options.loss_weight).masked_fill_(ignored, 0);
    const Tensor factor = weight.div(sum);
    if (options.z_loss > 0) factor.mul_(z_loss_factor(sum.log().add_(peak), options.z_loss));
    const Tensor dlogits = logits.mul_(factor).scatter_add_(1, target, weight.neg());
    if (slope.defined()) dlogits.mul_(slope);
    dx_tile.copy_(dlogits.mm(w32));
    add_affine_gradients(dlogits, x32, options.dw, options.dbias);
  };
  by_rows(kHeadTileRows, tile, rows_of(x), targets.reshape({-1, 1}), rows_of(result.dx),
          options.log_probabilities);
  return result;
}

int64_t Kernels::head_scratch(int64_t rows, int64_t hidden, int64_t vocabulary, const LossOptions& options,
                              at::ScalarType dtype) const {
  const int64_t tile = std::min(rows, kHeadTileRows);
  const int64_t widened = dtype == at::kFloat ? 0 : (vocabulary + tile) * hidden;
  return 4 * (tile * ((options.softcap > 0 ? 2 : 1) * vocabulary + hidden) + widened);
}

}  // namespace baton
