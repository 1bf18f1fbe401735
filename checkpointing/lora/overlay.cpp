#include "checkpointing/lora/overlay.h"

namespace baton {
namespace {

class Overlay final : public TensorSource {
 public:
  Overlay(std::shared_ptr<const TensorSource> top, std::shared_ptr<const TensorSource> bottom)
      : top_(std::move(top)), bottom_(std::move(bottom)), shapes_(top_->shapes()) {
    for (const auto& [name, shape] : bottom_->shapes()) {
      if (!name.starts_with(kOptimizerPrefix)) shapes_.emplace(name, shape);
    }
  }

  const TensorShapes& shapes() const override { return shapes_; }

  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    (top_->shapes().contains(name) ? top_ : bottom_)->read(name, offset, values);
  }

 private:
  std::shared_ptr<const TensorSource> top_;
  std::shared_ptr<const TensorSource> bottom_;
  TensorShapes shapes_;
};

class Untied final : public TensorSource {
 public:
  explicit Untied(std::shared_ptr<const TensorSource> source)
      : source_(std::move(source)), shapes_(source_->shapes()) {
    shapes_[kHeadWeight] = shapes_.at(kEmbeddingWeight);
  }

  const TensorShapes& shapes() const override { return shapes_; }

  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    source_->read(name == kHeadWeight ? kEmbeddingWeight : name, offset, values);
  }

 private:
  std::shared_ptr<const TensorSource> source_;
  TensorShapes shapes_;
};

}  // namespace

std::unique_ptr<TensorSource> overlay(std::shared_ptr<const TensorSource> top,
                                      std::shared_ptr<const TensorSource> bottom) {
  return std::make_unique<Overlay>(std::move(top), std::move(bottom));
}

std::shared_ptr<const TensorSource> untied(std::shared_ptr<const TensorSource> source) {
  if (source->shapes().contains(kHeadWeight)) return source;
  return std::make_shared<Untied>(std::move(source));
}

}  // namespace baton
