#include "engine/device/readback.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "engine/device/copies.h"

namespace baton {

void Readback::add(const at::Tensor& values, std::span<double> to) {
  const at::Tensor flat = values.reshape({std::ssize(to)}).contiguous();
  if (flat.is_cpu()) {
    std::copy_n(flat.const_data_ptr<double>(), to.size(), to.begin());
  } else {
    sources_.push_back(flat);
    targets_.push_back(to);
  }
}

void Readback::complete(Activity& activity) {
  if (sources_.empty()) return;
  const at::Tensor joined = at::cat(sources_);
  const at::Tensor host = staging_buffer(joined.sizes(), at::kDouble, joined.device());
  CopyStream(joined.device()).copy(host, joined).wait(activity);

  const double* next = host.const_data_ptr<double>();
  for (const std::span<double> target : targets_) {
    std::copy_n(next, target.size(), target.begin());
    next += target.size();
  }
  sources_.clear();
  targets_.clear();
}

}  // namespace baton
