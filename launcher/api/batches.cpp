#include "launcher/api/batches.h"

#include <fmt/ranges.h>

#include "base/checksum.h"
#include "base/units.h"
#include "engine/comm/failure.h"
#include "layers/modules/autograd.h"

namespace baton {
namespace {

Payload on_host(const Payload& payload, const char* what, int64_t& rows) {
  Payload copy(Tensors{}, payload.metadata);
  for (const at::Tensor& tensor : payload.tensors) {
    const std::string name = fmt::format("tensor {} of the {}", copy.tensors.size(), what);
    if (!tensor.defined() || !modules::is_dense(tensor) || tensor.dim() == 0 || tensor.size(0) == 0)
      throw InputError("{} has no rows. Give a dense tensor whose first dimension counts them.", name);
    if (rows == 0) rows = tensor.size(0);
    if (tensor.size(0) != rows) {
      throw InputError(
          "{} has {}, but the first input has {}. The first dimension of each must count the rows.", name,
          plural(tensor.size(0), "row"), rows);
    }
    copy.tensors.push_back(modules::as_plain(tensor.cpu()));
  }
  return copy;
}

void add_to(Checksum& checksum, const Payload& payload) {
  checksum.add(payload.metadata);
  for (const at::Tensor& tensor : payload.tensors) {
    checksum.add(fmt::format("{} {}", c10::toString(tensor.scalar_type()), tensor.sizes().vec()));
    checksum.add(std::span(static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()));
  }
}

Payload rows_of(Payload payload, int64_t first, int64_t count) {
  for (at::Tensor& tensor : payload.tensors) tensor = tensor.narrow(0, first, count);
  return payload;
}

}  // namespace

WholeBatch::WholeBatch(const Payload& inputs, const Payload& targets, const Layers& layers,
                       const Communicator& world) {
  together(world, [&] {
    if (inputs.tensors.empty()) throw InputError("the batch has no inputs. Give every rank the whole batch.");
    int64_t rows = 0;
    inputs_ = on_host(inputs, "inputs", rows);
    targets_ = on_host(targets, "targets", rows);
    if (const auto& check = layers.front().recipe().check_inputs) check(inputs_);
    if (const auto& check = layers.back().recipe().check_targets) check(targets_);
  });
  if (world.size() == 1) return;
  // If the batches differed, the first stage's inputs would silently be trained against the last stage's
  // targets.
  Checksum checksum;
  add_to(checksum, inputs_);
  add_to(checksum, targets_);
  require_same(
      world, fmt::format("{}, checksum {}", plural(rows(), "row"), checksum.text()),
      "the batch ({}) is not rank 0's ({}). Give every rank the same whole batch: Baton deals it to the "
      "replicas. Random data needs the same seed on each.");
}

std::vector<MicroBatch> WholeBatch::split(int64_t size, int64_t first_sample) const {
  std::vector<MicroBatch> pieces;
  for (int64_t first = 0; first < rows(); first += size) {
    const int64_t count = std::min(size, rows() - first);
    pieces.push_back({.inputs = rows_of(inputs_, first, count),
                      .targets = rows_of(targets_, first, count),
                      .first_sample = first_sample + first});
  }
  return pieces;
}

MicroBatchList list_of(const std::vector<MicroBatch>& pieces) {
  return {.size = std::ssize(pieces),
          .make = [&pieces](int64_t index) { return pieces[index]; },
          .make_filler = [&pieces] { return pieces.front(); }};
}

void require_enough_micro_batches(const std::vector<MicroBatch>& pieces, const Plan& plan) {
  if (plan.expert_size > 1 && std::ssize(pieces) < plan.rounds.micro_batches()) {
    throw InputError(
        "the batch makes {} of a step's {}, but expert parallelism needs them all. Give more rows.",
        pieces.size(), plural(plan.rounds.micro_batches(), "micro-batch"));
  }
}

}  // namespace baton
