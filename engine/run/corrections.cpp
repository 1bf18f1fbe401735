#include "engine/run/corrections.h"

#include <array>

namespace baton {
namespace {

struct Correction {
  int format;                                      // The first whose runs have the right rule.
  std::string (*describe)(const Resumption& run);  // Empty if the run is not affected.
};

std::string epochs_count_samples(const Resumption& run) {
  const RunState& state = run.saved.state;
  if (run.current.blend_json.empty() || run.config.train_epochs == 0 || run.earlier.train_epochs == 0 ||
      state.samples_consumed == state.step * run.earlier.batch.global)
    return {};
  return fmt::format(
      "train_epochs now counts the samples that the run has taken at each of its batch sizes, so it ends "
      "after "
      "step {}",
      run.current.run_length);
}

// The weightiest comes first.
constexpr std::array kCorrections{
    Correction{2, epochs_count_samples},
};

}  // namespace

std::vector<std::string> corrections(const Resumption& run) {
  std::vector<std::string> sentences;
  for (const Correction& correction : kCorrections) {
    if (run.saved.format >= correction.format) continue;
    if (std::string text = correction.describe(run); !text.empty()) sentences.push_back(std::move(text));
  }
  return sentences;
}

}  // namespace baton
