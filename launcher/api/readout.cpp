#include "launcher/api/readout.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "engine/batch.h"
#include "engine/comm/failure.h"
#include "engine/device/memory.h"
#include "layers/kernels/kernels.h"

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

// The first stage that uses the parameter gathers it, and then sends it to all.
at::Tensor whole_parameter(const Model& model, const ParameterSpec& parameter) {
  const DeviceMesh& mesh = model.mesh();
  at::Tensor whole;
  for (const FlatParameter& flat : model.weights().flat()) {
    const auto found = std::ranges::find(flat.bucket.parameters, parameter.name, &ParameterSpec::name);
    if (found == flat.bucket.parameters.end() || mesh.stage() != flat.stages.front()) continue;
    const auto index = static_cast<int>(found - flat.bucket.parameters.begin());
    at::Tensor own = flat.part(flat.master, index);
    if (parameter.quantized && own.numel() > 0)
      own = Kernels().expand_nf4(own, flat.owned_of(index).size(), at::kFloat);
    whole = model.weights().gather_whole(flat, index, own).cpu();
  }
  broadcast_tensor(mesh.world, whole,
                   static_cast<int>(mesh.world.max(whole.defined() ? mesh.world.rank() : 0)));
  return whole;
}

Payload joined_outputs(const Model& model, const std::map<int64_t, Payload>& own,
                       const std::vector<MicroBatch>& batches) {
  const Plan& plan = model.plan();
  std::vector<Payload> pieces;
  const auto replicas = evaluating_replicas(plan, std::ssize(batches));
  for (int64_t index = 0; index < std::ssize(batches); ++index) {
    const auto found = own.find(batches[index].first_sample);
    const int holder =
        plan.rank_at({.replica = replicas[index], .stage = plan.schedule.rank_of_chunk.back()});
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
