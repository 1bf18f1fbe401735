#include "launcher/cli/verify/cause.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/units.h"

namespace baton {
namespace {

// Other rounding shows in the first step's loss or gradients, or else in the weights after its update.
constexpr int64_t kStepsThatShowRounding = 2;

Cause corruption(std::string explanation) { return {"corruption", std::move(explanation)}; }

}  // namespace

Cause find_cause(const Evidence& evidence) {
  const auto differs = [&](std::string_view field) {
    return std::ranges::count(evidence.discrepancies, field, &Discrepancy::field) > 0;
  };
  if (evidence.is_damaged_file)
    return corruption("The checkpoint has been edited or damaged on disk since it was saved.");
  if (differs("log")) return corruption("The log has been edited or damaged.");

  // Other samples change both numbers, and leave the weights alone if the step is skipped or its rate is 0.
  const bool could_be_data =
      evidence.data_has_changed && !differs("weights_checksum") && !differs("checkpoint");
  if (evidence.weights_agree_afterwards && !(could_be_data && differs("loss") && differs("grad_norm"))) {
    return corruption(
        "The run's weights after this step are those of the replay, so the model is unharmed. Most likely "
        "the log has been edited or damaged.");
  }

  const std::string build = fmt::to_string(fmt::join(evidence.build_changes, "; "));
  if (could_be_data) {
    return {
        "changed data",
        fmt::format("The training data is not what the run read. Restore it, and verify again.{}",
                    build.empty() ? "" : fmt::format(" The replay may also round differently: {}.", build))};
  }
  if (!build.empty() && evidence.matching_steps < kStepsThatShowRounding) {
    return {
        "another build",
        fmt::format("The replay may round differently, because {}. So the difference shows no fault in the "
                    "run. Verify it with the build and the kind of processor that trained it.",
                    build)};
  }

  const std::string fault =
      differs("weights_checksum") ? "The weights were already wrong in this step: their memory changed, or "
                                    "the update before it was faulty."
      : differs("checkpoint")     ? "The log agrees, so the saved state went wrong in memory or in an update."
                                  : "The step was computed wrongly.";
  const std::string premise = build.empty() ? "The settings and the software are the run's own."
                                            : fmt::format("{} before it repeated exactly, although {}.",
                                                          plural(evidence.matching_steps, "step"), build);
  return corruption(
      fmt::format("{} {} If a replay on another machine agrees, go back to a checkpoint before step {} with "
                  "checkpoint.resume_from.",
                  premise, fault, evidence.step));
}

}  // namespace baton
