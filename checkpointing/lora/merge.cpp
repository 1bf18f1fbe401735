#include "checkpointing/lora/merge.h"

#include <algorithm>
#include <mutex>

#include "base/nf4.h"
#include "checkpointing/floats.h"
#include "checkpointing/huggingface/tensor_layout.h"
#include "configs/lora.h"

namespace baton {
namespace {

void round_to_bf16(std::span<float> values) {
  std::vector<std::byte> bytes(values.size() * bytes_of(FloatFormat::BF16));
  encode_floats(FloatFormat::BF16, values, bytes);
  decode_floats(FloatFormat::BF16, bytes, values);
}

class MergedTensors final : public TensorSource {
 public:
  MergedTensors(std::unique_ptr<TensorSource> source, const ModelConfig& model)
      : source_(std::move(source)), model_(model), modules_(model), shapes_(source_->shapes()) {
    std::erase_if(shapes_, [](const auto& tensor) { return is_adapter_tensor(tensor.first); });
  }

  const TensorShapes& shapes() const override { return shapes_; }

  // A tensor is merged whole. The last one that was read in part is kept for its other parts.
  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    const int64_t elements = count_elements(shapes_.at(name));
    if (std::ssize(values) == elements) return merge(name, values);
    const std::scoped_lock lock(mutex_);
    if (held_name_ != name) {
      held_name_.clear();
      held_.resize(elements);
      merge(name, held_);
      held_name_ = name;
    }
    std::copy_n(held_.begin() + offset, values.size(), values.begin());
  }

 private:
  std::vector<float> whole(const std::string& name) const {
    std::vector<float> values(count_elements(source_->shapes().at(name)));
    source_->read(name, 0, values);
    return values;
  }

  void merge(const std::string& name, std::span<float> weight) const {
    source_->read(name, 0, weight);
    if (modules_.trains(name)) return;
    if (model_.lora.base_dtype == BaseDtype::Bf16) round_to_bf16(weight);
    if (modules_.quantizes(name)) nf4::round_to_levels(weight);
    for (const NamedModule& module : modules_.adapted) {
      if (module.baton_name + ".weight" == name) add_adapter(module, shapes_.at(name), weight);
    }
  }

  void add_adapter(const NamedModule& module, const TensorShape& shape, std::span<float> weight) const {
    const std::vector<float> a = whole(module.lora_a());
    const std::vector<float> b = whole(module.lora_b());
    const int64_t rank = model_.lora.r;
    const int64_t width = shape.back();
    const auto scale = static_cast<float>(model_.lora.scale());
    const auto [first, rows] = range_of(module.rows, shape.front(), model_);
    std::vector<float> delta(width);
    for (int64_t row = 0; row < rows; ++row) {
      std::ranges::fill(delta, 0.0F);
      for (int64_t k = 0; k < rank; ++k) {
        const float factor = b[row * rank + k];
        for (int64_t column = 0; column < width; ++column) delta[column] += factor * a[k * width + column];
      }
      for (int64_t column = 0; column < width; ++column)
        weight[(first + row) * width + column] += scale * delta[column];
    }
  }

  std::unique_ptr<TensorSource> source_;
  ModelConfig model_;
  LoraModules modules_;
  TensorShapes shapes_;
  mutable std::mutex mutex_;
  mutable std::string held_name_;
  mutable std::vector<float> held_;
};

}  // namespace

std::unique_ptr<TensorSource> open_merged_tensors(const StoredModel& model, const WeightShapesOf& shapes_of) {
  std::unique_ptr<TensorSource> source = open_tensors(model, shapes_of);
  if (!model.model.lora.enabled()) return source;
  return std::make_unique<MergedTensors>(std::move(source), model.model);
}

}  // namespace baton
