#include "checkpointing/gguf/window.h"

#include <algorithm>
#include <ranges>

namespace baton::gguf {

bool window_matters(const ModelConfig& model) {
  const SlidingWindow& window = model.sliding_window;
  const bool rotates_alike =
      model.positions != Positions::Rotary || window.rotary_base == 0 ||
      (window.rotary_base == model.rotary_base && window.rotary_scaling == model.rotary_scaling);
  if (window.size >= model.max_positions && rotates_alike) return false;
  return std::ranges::any_of(std::views::iota(int64_t{0}, model.num_layers),
                             [&](int64_t block) { return window.in_block(block); });
}

std::vector<bool> windowed_layers(const Architecture& graph, const ModelConfig& model) {
  SlidingWindow window = model.sliding_window;
  if (!window_matters(model))
    window = {.size = graph.requires_window ? model.max_positions : 0, .full_interval = graph.default_period};
  std::vector<bool> layers(model.num_layers);
  for (int64_t block = 0; block < model.num_layers; ++block) layers[block] = window.in_block(block);
  if (std::ranges::count(layers, false) == 0) layers.push_back(false);
  return layers;
}

std::optional<int64_t> window_period(const std::vector<bool>& layers) {
  const int64_t period = std::ranges::find(layers, false) - layers.begin() + 1;
  for (int64_t block = 0; block < std::ssize(layers); ++block) {
    if (layers[block] != ((block + 1) % period != 0)) return std::nullopt;
  }
  return period;
}

}  // namespace baton::gguf
