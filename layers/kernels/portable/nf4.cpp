#include "base/nf4.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "layers/kernels/kernels.h"
#include "layers/kernels/portable/tiles.h"

namespace baton {

at::Tensor Kernels::expand_nf4(const at::Tensor& records, int64_t count, at::ScalarType dtype) const {
  const int64_t group = count / records.size(0);
  const int64_t half = nf4::code_bytes(group);
  const at::Tensor levels = at::tensor(at::ArrayRef<float>(nf4::levels())).to(records.device());
  const at::Tensor values = records.new_empty({records.size(0), group}, dtype);
  const auto tile = [&](const at::Tensor& out, const at::Tensor& own) {
    const at::Tensor bytes = own.slice(1, 0, half).to(at::kLong);
    const at::Tensor codes = at::cat({bytes.remainder(16), bytes.floor_divide(16)}, 1).slice(1, 0, group);
    const at::Tensor scales = own.slice(1, half).clone(at::MemoryFormat::Contiguous).view(at::kFloat);
    out.copy_(levels.take(codes).mul_(scales));
  };
  portable::by_rows(4096 / group, tile, values, records);
  return values.view(-1);
}

}  // namespace baton
