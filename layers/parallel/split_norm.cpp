#include "layers/parallel/split_norm.h"

#include "layers/kernels/portable/tiles.h"

namespace baton::layers {

using at::Tensor;
using portable::rows_of;
using portable::wide;

namespace {

Tensor fp32_rows(const Tensor& x) { return rows_of(x).to(at::kFloat, /*non_blocking=*/false, /*copy=*/true); }

// The means of the whole rows, [rows, 1], from this rank's slice of them.
Tensor row_means(const ProcessGroup& group, const Tensor& slice) {
  return group.all_reduce("the rows' sums", slice.sum(1, /*keepdim=*/true))
      .div_(slice.size(1) * group.size());
}

}  // namespace

Kernels::Normalized split_norm(const ProcessGroup& group, const Tensor& x, const Tensor& gain,
                               const Tensor& bias, const NormOptions& options) {
  const Tensor y = fp32_rows(x);
  Tensor mean;
  if (options.kind == NormKind::LayerNorm) {
    mean = row_means(group, y).view(-1);
    y.sub_(mean.unsqueeze(1));
  }
  const Tensor rstd = row_means(group, y * y).add_(options.eps).rsqrt_();
  y.mul_(rstd).mul_(wide(gain).add(options.gain_offset));
  if (bias.defined()) y.add_(wide(bias));
  return {y.to(x.scalar_type()).view(x.sizes()), mean, rstd.view(-1)};
}

// With u the normalized x, and g = dy * gain: dx = rstd * (g - mean(g) - u * mean(g * u)).
Kernels::NormGradients split_norm_backward(const Kernels& kernels, const ProcessGroup& group,
                                           const Tensor& dy, const Tensor& x, const Tensor& gain,
                                           const Tensor& mean, const Tensor& rstd, const Tensor& residual,
                                           const NormOptions& options) {
  // The parameters' gradients need only this rank's slice, and the kernel sums them in a fixed order. Its dx
  // has the means of the slice, so that is replaced.
  Kernels::NormGradients result = kernels.norm_backward(dy, x, gain, mean, rstd, {}, options);

  const Tensor u = fp32_rows(x);
  if (mean.defined()) u.sub_(mean.unsqueeze(1));
  u.mul_(rstd.unsqueeze(1));
  const Tensor g = fp32_rows(dy).mul_(wide(gain).add(options.gain_offset));
  u.mul_(row_means(group, g * u));
  if (mean.defined()) g.sub_(row_means(group, g));
  g.sub_(u).mul_(rstd.unsqueeze(1));
  rows_of(result.dx).copy_(residual.defined() ? g.add_(rows_of(residual)) : g);
  return result;
}

}  // namespace baton::layers
