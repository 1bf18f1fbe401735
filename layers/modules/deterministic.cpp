#include "layers/modules/deterministic.h"

#include <baton/layer.h>

#include "base/error.h"
#include "layers/kernels/deterministic_scope.h"

namespace baton::modules {
namespace {

// ATen's own message advises a Python call, so its advice is replaced.
auto deterministically(const auto& work) {
  const DeterministicScope scope(true);
  try {
    return work();
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    const size_t end = message.find(" does not have a deterministic implementation");
    if (end == std::string_view::npos) throw;
    throw Error(
        "{} has no deterministic algorithm, so the run could not be repeated. Use another operator, or set "
        "\"deterministic\" to false to give up the same bits",
        message.substr(0, end));
  }
}

class DeterministicLayer final : public Layer {
 public:
  explicit DeterministicLayer(std::unique_ptr<Layer> inner) : inner_(std::move(inner)) {}

  Forward forward(const Payload& input, const MicroBatch& batch) const override {
    return deterministically([&] { return inner_->forward(input, batch); });
  }
  Backward backward_input(const Payload& output_gradient, Tensors saved,
                          const MicroBatch& batch) const override {
    return deterministically(
        [&] { return inner_->backward_input(output_gradient, std::move(saved), batch); });
  }
  void backward_weight(Tensors pending, const MicroBatch& batch) const override {
    deterministically([&] { inner_->backward_weight(std::move(pending), batch); });
  }

 private:
  std::unique_ptr<Layer> inner_;
};

}  // namespace

LayerSpec with_determinism(LayerSpec spec, const Config& config) {
  if (!config.deterministic) return spec;
  spec.build = [build = std::move(spec.build)](const std::vector<const Parameter*>& parameters,
                                               const PeerGroups& peers) {
    return std::make_unique<DeterministicLayer>(build(parameters, peers));
  };
  return spec;
}

}  // namespace baton::modules
