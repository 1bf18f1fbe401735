#include "layers/parallel/vocab_parallel_loss.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <utility>

#include "layers/estimate.h"
#include "layers/kernels/portable/tiles.h"
#include "layers/linear.h"

namespace baton::layers {

using at::Tensor;

namespace {

// Enough that a GPU spends its time multiplying, not reading the weight's gradient or waiting for peers.
constexpr int64_t kSplitTileRows = 1024;

// The softmax over one rank's part of the vocabulary. ATen's softmax gives a row to one thread and a maximum
// has no order, so nothing here depends on the thread count.
struct PartialSoftmax {
  PartialSoftmax(const Tensor& logits, const Tensor& column)
      : probabilities(logits.softmax(1)),
        logsumexp(largest(logits).sub_(largest(probabilities).log_())),
        target_logit(logits.gather(1, column).to(at::kDouble)) {}

  static Tensor largest(const Tensor& x) { return x.amax(1, /*keepdim=*/true).to(at::kDouble); }

  Tensor probabilities;  // [rows, this rank's vocabulary] fp32
  Tensor logsumexp;      // [rows, 1] fp64, like `target_logit`
  Tensor target_logit;
};

}  // namespace

LossResult vocab_parallel_loss(const Kernels& kernels, const ProcessGroup& group, int64_t first_token,
                               const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& targets,
                               const LossOptions& options) {
  LossResult result{.loss = x.new_zeros({}, at::kDouble)};
  if (options.backward) result.dx = x.new_empty(x.sizes());

  const auto tile = [&](const Tensor& x_tile, const Tensor& target, const Tensor& dx,
                        const Tensor& log_probabilities) {
    const Tensor ignored = target.lt(0);
    const Tensor column = target.sub(first_token).clamp_(0, w.size(0) - 1);
    const Tensor elsewhere = column.add(first_token).ne(target);

    Tensor logits = portable::apply_softcap(portable::wide(kernels.linear(x_tile, w, bias)), options.softcap);
    auto [dlogits, logsumexp, target_logit] = PartialSoftmax(logits, column);
    Tensor slope =
        options.softcap > 0 && dx.defined() ? portable::to_softcap_slope(logits, options.softcap) : Tensor();
    logits.reset();
    const Tensor all =
        group.all_gather("the softmax sums", at::stack({logsumexp, target_logit.masked_fill_(elsewhere, 0)}));
    const Tensor whole = all.select(1, 0).logsumexp(0);
    const Tensor losses = whole.sub(all.select(1, 1).sum(0)).masked_fill_(ignored, 0);
    result.loss.add_(losses.sum());
    if (log_probabilities.defined()) log_probabilities.copy_(losses.view(-1)).neg_();
    if (!dx.defined()) return;

    // dlogits = weight x (softmax - one_hot(target)), where this rank's share of the softmax is `mass`.
    const Tensor mass = logsumexp.sub_(whole).exp_().to(at::kFloat);
    if (options.z_loss > 0) mass.mul_(portable::wide(portable::z_loss_factor(whole, options.z_loss)));
    const Tensor weight = mass.new_full(mass.sizes(), options.loss_weight).masked_fill_(ignored, 0);
    dlogits.mul_(mass.mul_(weight)).scatter_add_(1, column, weight.neg_().masked_fill_(elsewhere, 0));
    if (slope.defined()) dlogits.mul_(std::exchange(slope, {}));
    dlogits = dlogits.to(x.scalar_type());
    dx.copy_(kernels.linear_backward_input(dlogits, w));
    add_linear_gradients(kernels, dlogits, x_tile, options.dw, options.dbias);
  };
  portable::by_rows(kSplitTileRows, tile, portable::rows_of(x), targets.view({-1, 1}),
                    portable::rows_of(result.dx), options.log_probabilities);
  if (options.backward) group.all_reduce("the input's gradient", result.dx);
  return result;
}

int64_t vocab_parallel_scratch(const Kernels& kernels, const ProcessGroup& group, int64_t rows,
                               int64_t hidden, int64_t vocabulary, at::ScalarType dtype) {
  const int64_t tile = std::min(rows, kSplitTileRows);
  const int64_t product = tile * (vocabulary + hidden) * static_cast<int64_t>(at::elementSize(dtype)) +
                          kernels.linear_scratch(tile, hidden, vocabulary, dtype);
  return std::max({2 * 4 * tile * vocabulary, product, all_reduce_scratch(group, rows * hidden, dtype)});
}

LayerTraffic vocab_parallel_traffic(const ProcessGroup& group, int64_t rows, int64_t dx_bytes) {
  const int64_t tiles = (rows + kSplitTileRows - 1) / kSplitTileRows;
  return LayerTraffic{tiles, 2 * 8 * rows * (group.size() - 1)} + all_reduce_traffic(group, dx_bytes);
}

}  // namespace baton::layers
