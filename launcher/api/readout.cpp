#include "launcher/api/readout.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include "engine/comm/failure.h"
#include "engine/device/memory.h"

namespace baton {
namespace {

void broadcast_tensor(const Communicator& world, at::Tensor& tensor, int root) {
  const bool has_it = world.rank() == root;
  struct {
    at::ScalarType dtype;
    int64_t dimensions;
  } head{has_it ? tensor.scalar_type() : at::kFloat, has_it ? tensor.dim() : 0};
  world.broadcast(bytes_of(head), root);
  std::vector<int64_t> shape = has_it ? tensor.sizes().vec() : std::vector<int64_t>(head.dimensions);
  world.broadcast(std::as_writable_bytes(std::span(shape)), root);
  if (!has_it) tensor = at::empty(shape, head.dtype);
  world.broadcast(memory_of(tensor), root);
}

Payload broadcast_payload(const Communicator& world, Payload payload, int root) {
  size_t count = payload.tensors.size();
  world.broadcast(bytes_of(count), root);
  payload.tensors.resize(count);
  for (at::Tensor& tensor : payload.tensors) broadcast_tensor(world, tensor, root);
  payload.metadata = world.broadcast(payload.metadata, root);
  return payload;
}

}  // namespace

// Exactly one rank answers for each element, and the others add zeros.
at::Tensor whole_parameter(const Model& model, const ParameterSpec& parameter) {
  constexpr int64_t kMergedAtOnce = int64_t{1} << 22;
  const DeviceMesh& mesh = model.mesh();
  const at::Tensor whole = at::zeros({parameter.elements()}, at::kFloat);
  for (const Weights::FlatParameter& flat : model.weights().flat()) {
    if (mesh.stage() != flat.stages.front() || (!parameter.split && !model.reports_for_replica())) continue;
    for (const Bucket::Piece& piece : flat.bucket.pieces(flat.shard)) {
      if (flat.bucket.parameters[piece.parameter].name != parameter.name) continue;
      const at::Tensor own =
          flat.master.narrow(0, flat.shard.begin - flat.owned.begin + piece.at, piece.size).cpu();
      flat.bucket.parameter_shards[piece.parameter].for_each_run(
          {piece.offset, piece.offset + piece.size}, [&](int64_t offset, int64_t position, int64_t size) {
            whole.narrow(0, position, size).copy_(own.narrow(0, offset - piece.offset, size));
          });
    }
  }
  for (const at::Tensor& part : whole.split(kMergedAtOnce)) {
    const at::Tensor table = part.to(at::kDouble);
    mesh.world.merge({table.mutable_data_ptr<double>(), static_cast<size_t>(table.numel())});
    part.copy_(table);
  }
  return whole.view(parameter.shape);
}

Payload joined_outputs(const Model& model, const std::map<int64_t, Payload>& own,
                       const std::vector<MicroBatch>& batches) {
  const Plan& plan = model.plan();
  std::vector<Payload> pieces;
  for (int64_t index = 0; index < std::ssize(batches); ++index) {
    const auto found = own.find(batches[index].first_sample);
    const int holder = plan.rank_at(
        {.replica = static_cast<int>(index % plan.replicas), .stage = plan.schedule.rank_of_chunk.back()});
    pieces.push_back(
        broadcast_payload(model.mesh().world, found != own.end() ? found->second : Payload(), holder));
  }

  Payload joined = pieces.front();
  together(model.mesh().world, [&] {
    try {
      for (size_t i = 0; i < joined.tensors.size(); ++i) {
        Tensors parts(pieces.size());
        std::ranges::transform(pieces, parts.begin(),
                               [&](const Payload& piece) { return piece.tensors.at(i); });
        joined.tensors[i] = at::cat(parts);
      }
    } catch (const std::exception& error) {
      throw InputError("the outputs of layer {} cannot be joined along their first dimension: {}",
                       model.specs().back().name, error.what());
    }
  });
  return joined;
}

}  // namespace baton
