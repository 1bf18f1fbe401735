#include "engine/auditor.h"

#include <array>
#include <utility>

#include "base/checksum.h"
#include "base/host.h"
#include "engine/batch.h"
#include "engine/bit_sum.h"
#include "engine/comm/failure.h"
#include "engine/device/readback.h"
#include "layers/kernels/cases.h"

namespace baton {
namespace {

// The passes' results follow these two, in the order in which they are computed.
constexpr int64_t kOrderOfKernels = -2;
constexpr int64_t kOrderOfCopies = -1;

}  // namespace

class Auditor::WatchedLayer final : public Layer {
 public:
  struct Description {
    std::string name;
    int64_t forward_order = 0;
    int64_t backward_order = 0;  // Of the input's gradient. The weights' gradients have the next.
    bool fused_backward = false;
  };

  WatchedLayer(std::unique_ptr<Layer> layer, std::vector<const Parameter*> parameters,
               Description description, Auditor& auditor)
      : layer_(std::move(layer)),
        parameters_(std::move(parameters)),
        is_(std::move(description)),
        auditor_(auditor) {}

  Forward forward(const Payload& input, const MicroBatch& batch) const override {
    Forward result = layer_->forward(input, batch);
    auditor_.see(
        batch, is_.forward_order, [&] { return "the output of " + is_.name; }, result.output.tensors);
    return result;
  }

  Backward backward_input(const Payload& gradient, Tensors saved, const MicroBatch& batch) const override {
    Backward result = layer_->backward_input(gradient, std::move(saved), batch);
    Tensors tensors = result.input_gradient.tensors;
    tensors.push_back(result.loss);
    auditor_.see(batch, is_.backward_order, [&] { return "the backward pass of " + is_.name; }, tensors);
    if (is_.fused_backward) show_gradients(batch);
    return result;
  }

  void backward_weight(Tensors pending, const MicroBatch& batch) const override {
    layer_->backward_weight(std::move(pending), batch);
    if (!is_.fused_backward) show_gradients(batch);
  }

  at::Tensor decode(const at::Tensor& input, DecodeState& state) const override {
    return layer_->decode(input, state);
  }

 private:
  // The watched micro-batch is a replica's first, so the accumulators hold its gradients alone.
  void show_gradients(const MicroBatch& batch) const {
    Tensors gradients;
    for (const Parameter* parameter : parameters_) gradients.push_back(parameter->gradient);
    auditor_.see(
        batch, is_.backward_order + 1, [&] { return "the weight gradients of " + is_.name; }, gradients);
  }

  std::unique_ptr<Layer> layer_;
  std::vector<const Parameter*> parameters_;
  Description is_;
  Auditor& auditor_;
};

Auditor::Auditor(Hardware hardware, Precision precision)
    : hardware_(std::move(hardware)), dtype_(compute_dtype(precision)) {
  add_kernel_results();
  first_kernel_results_ = std::exchange(pending_, {});
}

Placement Auditor::watched(Placement placement) {
  const int64_t layers = std::ssize(placement.specs);
  for (int64_t i = 0; i < layers; ++i) {
    LayerSpec& spec = placement.specs[i];
    const WatchedLayer::Description description{spec.name, i, layers + 2 * (layers - i), spec.fused_backward};
    spec.build = [this, description, build = spec.build](const std::vector<const Parameter*>& parameters,
                                                         const PeerGroups& peers) {
      return std::make_unique<WatchedLayer>(build(parameters, peers), parameters, description, *this);
    };
  }
  return placement;
}

void Auditor::watch(const Model& model, const std::optional<MicroBatch>& batch) {
  watched_sample_ = batch ? std::optional(batch->first_sample) : std::nullopt;
  shard_ = fmt::format("{} {}", model.mesh().coordinate.tensor, audited_replica(model));
  seen_.clear();
}

void Auditor::run_extra_pass(Model& model, GradientReducer& gradients,
                             const std::optional<MicroBatch>& batch) {
  watch(model, batch);
  Slots slots(model.plan().rounds.slots());
  slots.front() = batch;
  model.pipeline().train(std::move(slots), gradients, nullptr);
  gradients.finish();
  model.weights().restore_buffers();
  watched_sample_.reset();
}

void Auditor::watch_step(const Model& model, const std::optional<MicroBatch>& batch) {
  if (audited_replica(model) != model.mesh().replica()) return;
  watch(model, batch);
  // The activation cache may stand in for the frozen layers.
  for (int layer = 0; layer < model.placement().first_unfrozen_layer(); ++layer) seen_.insert(layer);
}

void Auditor::see(const MicroBatch& batch, int64_t order, const std::function<std::string()>& what,
                  const Tensors& tensors) {
  if (watched_sample_ == batch.first_sample && seen_.insert(order).second)
    add(order, what(), shard_, tensors);
}

void Auditor::add(int64_t order, std::string what, std::string shard, const Tensors& tensors) {
  Pending& pending = pending_.emplace_back(Pending{{order, std::move(what), std::move(shard)}});
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && tensor.numel() > 0) pending.sums.push_back(positional_bit_sums(tensor));
  }
}

void Auditor::add_kernel_results() {
  for (const cases::KernelCase& kernel : cases::kernel_cases()) {
    cases::Draw draw(0, dtype_, cases::Sizes::Round, hardware_.device);
    add(kOrderOfKernels, fmt::format("the {} kernel's result for a fixed input", kernel.name), "",
        kernel.run(*hardware_.kernels, draw));
  }
  hardware_.kernels->take_slow_paths();  // The model may never take these.
}

// Buffers are left out, because each replica's forward passes give them other values.
void Auditor::add_copies(const Model& model) {
  const ModelParallelRank& mp_rank = model.mesh().mp_rank;
  for (const FlatParameter& flat : model.weights().flat()) {
    const Bucket& bucket = flat.bucket;
    if (bucket.role() == Role::Buffer || model.mesh().world.size() == 1) continue;
    for (int p = 0; p < std::ssize(bucket.parameters); ++p) {
      const ParameterSpec& spec = bucket.parameters[p];
      const std::string whole = fmt::format("{} {}", spec.split ? mp_rank.tensor.index : 0,
                                            spec.per_expert ? mp_rank.experts.index : 0);
      const std::string owned = fmt::format("{} {} {}", whole, flat.owned_of(p).begin, flat.owned_of(p).end);
      if (!flat.weights_sharded) {
        add(kOrderOfCopies, "the weight " + spec.name, whole,
            {slice(flat.values, bucket.stored(bucket.range_of(p)))});
      }
      if (flat.weights_sharded || flat.has_separate_master())
        add(kOrderOfCopies, "the master weight " + spec.name, owned, {flat.part(flat.master, p)});
      add(kOrderOfCopies, "the optimizer state of " + spec.name, owned, flat.state[p]);
    }
  }
}

std::vector<AuditRecord> Auditor::read_back(const Communicator& world) {
  const std::vector<Pending> pending = std::exchange(pending_, {});
  std::vector<std::vector<std::array<double, 3>>> sums(pending.size());
  Readback readback;
  for (size_t i = 0; i < pending.size(); ++i) {
    sums[i].resize(pending[i].sums.size());
    for (size_t j = 0; j < sums[i].size(); ++j) readback.add(pending[i].sums[j], sums[i][j]);
  }
  readback.complete(world.activity());

  std::vector<AuditRecord> records;
  for (size_t i = 0; i < pending.size(); ++i) {
    AuditRecord& record = records.emplace_back(pending[i].record);
    record.checksum = static_cast<int64_t>(Checksum().add(std::as_bytes(std::span(sums[i]))).value());
    record.rank = world.rank();
  }
  return records;
}

void Auditor::conclude(const Model& model, int64_t step) {
  const Communicator& world = model.mesh().world;
  world.activity().begin("auditing the step");
  watched_sample_.reset();
  pending_.insert(pending_.end(), first_kernel_results_.begin(), first_kernel_results_.end());
  add_kernel_results();
  model.weights().all_gather_updates();
  add_copies(model);

  std::vector<AuditRecord> records;
  for (const std::string& text : world.gather(serialize(read_back(world)))) {
    for (AuditRecord& record : deserialize_audit_records(text)) records.push_back(std::move(record));
  }
  const std::vector<std::string> hosts = world.gather(host_name());
  const std::optional<AuditMismatch> mismatch = find_mismatch(records);
  if (mismatch && fault_.empty()) {
    fault_ = fmt::format(
        "the audit of step {} found silent corruption: {} Nothing has been saved since the last audit that "
        "passed. Replace the faulty hardware, and the same command resumes from the last checkpoint.",
        step, describe_mismatch(*mismatch, hosts));
  }
  fault_ = world.broadcast(fault_, 0);
  require_no_fault();
}

void Auditor::require_no_fault() const {
  if (!fault_.empty()) throw FailedAudit({ExitStatus::Failed, fault_});
}

}  // namespace baton
