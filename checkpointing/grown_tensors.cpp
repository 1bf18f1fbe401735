#include "checkpointing/grown_tensors.h"

#include <algorithm>
#include <map>
#include <mutex>

namespace baton {
namespace {

constexpr int64_t kRowsPerRead = 1024;

std::vector<float> mean_row(const TensorSource& source, const std::string& name) {
  const int64_t rows = source.shapes().at(name).front();
  const int64_t width = count_elements(source.shapes().at(name)) / rows;
  std::vector<double> sums(width);
  std::vector<float> values;
  for (int64_t row = 0; row < rows; row += kRowsPerRead) {
    values.resize(std::min(kRowsPerRead, rows - row) * width);
    source.read(name, row * width, values);
    for (int64_t first = 0; first < std::ssize(values); first += width) {
      for (int64_t column = 0; column < width; ++column) sums[column] += values[first + column];
    }
  }
  std::vector<float> mean(width);
  std::ranges::transform(sums, mean.begin(),
                         [&](double sum) { return static_cast<float>(sum / static_cast<double>(rows)); });
  return mean;
}

class GrownTensors final : public TensorSource {
 public:
  GrownTensors(std::unique_ptr<TensorSource> source, const TensorShapes& shapes)
      : source_(std::move(source)), shapes_(source_->shapes()) {
    for (const auto& [name, shape] : shapes) shapes_[name] = shape;
  }

  const TensorShapes& shapes() const override { return shapes_; }

  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    const int64_t stored =
        std::clamp<int64_t>(count_elements(source_->shapes().at(name)) - offset, 0, std::ssize(values));
    if (stored > 0) source_->read(name, offset, values.first(stored));
    if (stored == std::ssize(values)) return;

    const std::scoped_lock lock(mutex_);
    std::vector<float>& mean = means_[name];
    if (mean.empty()) mean = mean_row(*source_, name);
    for (int64_t i = stored; i < std::ssize(values); ++i) values[i] = mean[(offset + i) % std::ssize(mean)];
  }

 private:
  std::unique_ptr<TensorSource> source_;
  TensorShapes shapes_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::vector<float>> means_;
};

}  // namespace

std::unique_ptr<TensorSource> grow_rows(std::unique_ptr<TensorSource> source, const TensorShapes& shapes) {
  return std::make_unique<GrownTensors>(std::move(source), shapes);
}

}  // namespace baton
