#include "layers/modules/checks.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "layers/modules/autograd.h"

namespace baton::modules {
namespace {

class CheckedLayer final : public Layer {
 public:
  CheckedLayer(std::unique_ptr<Layer> inner, bool gives_loss)
      : inner_(std::move(inner)), gives_loss_(gives_loss) {}

  // Appends to what the layer saved: the shapes of its inputs, and their number.
  Forward forward(const Payload& input, const MicroBatch& batch) const override {
    Forward result = inner_->forward(input, batch);
    if (!gives_loss_) require_tensors(result.output, input.tensor().device());
    for (at::Tensor& tensor : result.output.tensors) tensor = as_plain(tensor);
    Tensors shapes;
    for (const at::Tensor& tensor : input.tensors) shapes.push_back(zeros_without_memory(tensor));
    push_group(result.saved, shapes);
    return result;
  }

  Backward backward_input(const Payload& output_gradient, Tensors saved,
                          const MicroBatch& batch) const override {
    const Tensors inputs = pop_group(saved);
    Backward result = inner_->backward_input(output_gradient, std::move(saved), batch);
    Tensors& gradients = result.input_gradient.tensors;
    if (gradients.size() > inputs.size())
      throw Error("it returned {} gradients for {} input(s)", gradients.size(), inputs.size());
    for (size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = as_plain(gradients[i]);
      if (!gradients[i].defined() || gradients[i].sizes() == inputs[i].sizes()) continue;
      throw Error("its input {} has the shape {}, but it returned a gradient of shape {}", i,
                  inputs[i].sizes().vec(), gradients[i].sizes().vec());
    }
    return result;
  }

  void backward_weight(Tensors pending, const MicroBatch& batch) const override {
    inner_->backward_weight(std::move(pending), batch);
  }

 private:
  std::unique_ptr<Layer> inner_;
  bool gives_loss_;
};

}  // namespace

std::string what_was_thrown() {
  try {
    throw;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception of an unknown type";
  }
}

void require_tensors(const Payload& output, at::Device device) {
  if (output.tensors.empty()) throw Error("it returned no tensor");
  for (size_t i = 0; i < output.tensors.size(); ++i) {
    const at::Tensor& tensor = output.tensors[i];
    if (!tensor.defined()) throw Error("its output {} is an undefined tensor", i);
    if (!is_dense(tensor)) throw Error("its output {} is a sparse, nested or quantized tensor", i);
    if (tensor.device() != device)
      throw Error("its output {} is on {}, but the pipeline is on {}", i, tensor.device().str(),
                  device.str());
  }
}

LayerSpec with_checks(LayerSpec spec, bool gives_loss) {
  spec.build = [build = std::move(spec.build), name = spec.name, gives_loss](
                   const std::vector<const Parameter*>& parameters, const PeerGroups& peers) {
    try {
      std::unique_ptr<Layer> layer = build(parameters, peers);
      if (layer == nullptr) throw Error("its `build` returned no layer");
      return std::make_unique<CheckedLayer>(std::move(layer), gives_loss);
    } catch (...) {
      throw Error("layer {}: {}", name, what_was_thrown());
    }
  };
  return spec;
}

}  // namespace baton::modules
