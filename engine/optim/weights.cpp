#include "engine/optim/weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace baton {
namespace {

// Between two beats of the watchdog.
constexpr int64_t kFillStep = int64_t{1} << 22;

bool is_buffer(const BucketPlacement& placed) { return placed.bucket.role() == Role::Buffer; }

}  // namespace

Weights::Weights(const Placement& placement, const DeviceMesh& mesh, at::Device device, Precision precision,
                 size_t slots)
    : mesh_(mesh),
      compute_(at::TensorOptions(device).dtype(compute_dtype(precision))),
      state_(at::TensorOptions(placement.plan.offloads_optimizer ? at::Device(at::kCPU) : device)
                 .dtype(at::kFloat)),
      slots_(slots) {
  for (BucketPlacement& placed : bucket_placements_at(placement, mesh.position)) {
    first_users_.insert(first_users_.end(), placed.bucket.parameters.size(), placed.bucket.layers.front());
    if (!placed.is_on(mesh.stage())) continue;
    const bool streamed = placed.sharded && placement.plan.shards_weights;
    const Bucket& bucket = flats_.emplace_back(FlatParameter{std::move(placed), streamed}).bucket;
    for (const int layer : bucket.layers) {
      for (const ParameterSpec& parameter : bucket.parameters)
        parameters_.try_emplace({layer, parameter.name});
    }
  }
}

std::vector<const Parameter*> Weights::parameters_of(int layer, const LayerSpec& spec) const {
  std::vector<const Parameter*> result;
  result.reserve(spec.parameters.size());
  for (const ParameterSpec& parameter : spec.parameters)
    result.push_back(&parameters_.at({layer, parameter.name}));
  return result;
}

void Weights::attach(int layer, const Bucket& bucket, at::Tensor Parameter::* member,
                     const at::Tensor& flat) {
  for (int index = 0; index < std::ssize(bucket.parameters); ++index) {
    parameters_.at({layer, bucket.parameters[index].name}).*member =
        flat.defined() ? slice(flat, bucket.range_of(index)).view(bucket.parameter_shards[index].shape())
                       : at::Tensor();
  }
}

void Weights::allocate(FlatParameter& flat) {
  if (flat.values.defined()) return;
  const at::TensorOptions options = is_buffer(flat) ? compute_.dtype(at::kFloat) : compute_;
  flat.values = at::empty({flat.streamed ? flat.owned.size() : flat.bucket.size()}, options);

  // A forward pass changes buffers, while a checkpoint may still be reading the masters.
  const bool same = options.dtype() == at::kFloat && options.device() == state_.device() && !is_buffer(flat);
  flat.master = same ? flat.owned_values() : at::empty({flat.owned.size()}, state_);
  while (flat.trains() && flat.slots.size() < slots_)
    flat.slots.push_back(flat.master.new_zeros(flat.master.sizes()));

  if (!flat.streamed) {
    for (const int layer : flat.bucket.layers) attach(layer, flat.bucket, &Parameter::value, flat.values);
  }
  mesh_.activity().beat();
}

void Weights::release(FlatParameter& flat) {
  for (const int layer : flat.bucket.layers) attach(layer, flat.bucket, &Parameter::value, {});
  flat.values = flat.master = at::Tensor();
  flat.slots.clear();
}

void Weights::fill(const FlatParameter& flat, const at::Tensor& owned, const ValueSource& source) const {
  for (const Bucket::Piece& piece : flat.bucket.pieces(flat.owned)) {
    for (int64_t done = 0; done < piece.size; done += kFillStep) {
      const IndexRange part{piece.offset + done, piece.offset + std::min(done + kFillStep, piece.size)};
      const at::Tensor target = owned.narrow(0, piece.at + done, part.size());
      const at::Tensor host = target.is_cpu() ? target : at::empty(target.sizes(), at::kFloat);
      const std::span values(host.mutable_data_ptr<float>(), host.numel());
      flat.bucket.parameter_shards[piece.parameter].for_each_run(part, [&](int64_t offset, int64_t at, int64_t size) {
        source(flat.bucket.parameters[piece.parameter], at, values.subspan(offset - part.begin, size));
      });
      if (!target.is_cpu()) target.copy_(host);
      mesh_.activity().beat();
    }
  }
}

void Weights::adopt_masters() const {
  for (const FlatParameter& flat : flats_) {
    if (flat.has_separate_master()) flat.owned_values().copy_(flat.master);
  }
  gather([](const FlatParameter& flat) { return flat.sharded && !flat.streamed; });
}

void Weights::share() const {
  gather(
      [](const FlatParameter& flat) { return is_buffer(flat) || (flat.trains() && flat.sharded && !flat.streamed); });
  for (const FlatParameter& flat : flats_) {
    if (is_buffer(flat)) flat.master.copy_(flat.values);
  }
}

void Weights::restore_buffers() const {
  for (const FlatParameter& flat : flats_) {
    if (is_buffer(flat)) flat.values.copy_(flat.master);
  }
}

void Weights::gather(const std::function<bool(const FlatParameter&)>& needs_it) const {
  std::vector<std::unique_ptr<Transfer>> transfers;
  for (const FlatParameter& flat : flats_) {
    if (needs_it(flat)) transfers.push_back(gather_shards(mesh_, "weights", flat, flat.values));
  }
  for (const auto& transfer : transfers) transfer->wait();
}

std::unique_ptr<Transfer> gather_shards(const DeviceMesh& mesh, const std::string& what, const BucketPlacement& placed,
                                        const at::Tensor& whole) {
  const DataParallelGroup& copies = placed.copies;
  std::vector<Message> sends;
  std::vector<Message> receives;
  for (int copy = 0; copy < copies.count(); ++copy) {
    if (copy == copies.own.index) continue;
    sends.push_back({copies.replica(copy), slice(whole, placed.shard)});
    receives.push_back({copies.replica(copy), slice(whole, placed.bucket.shard(copies.share(copy)))});
  }
  return mesh.to_replicas->start(fmt::format("the {} of {}", what, placed.bucket.name), std::move(sends),
                                 std::move(receives));
}

}  // namespace baton
