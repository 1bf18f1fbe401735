#include "checkpointing/shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

namespace baton {

void check_shapes(const TensorShapes& found, const TensorShapes& expected,
                  const std::filesystem::path& folder) {
  std::vector<std::string> missing;
  std::vector<std::string> unexpected;
  std::vector<std::string> misshapen;
  for (const auto& [name, shape] : expected) {
    if (const auto stored = found.find(name); stored == found.end()) {
      missing.push_back(name);
    } else if (stored->second != shape) {
      misshapen.push_back(fmt::format("{} is {} and not {}", name, stored->second, shape));
    }
  }
  for (const auto& [name, shape] : found) {
    if (!expected.contains(name)) unexpected.push_back(fmt::format("{:.200?}", name));
  }

  std::string faults;
  const auto report = [&](std::string_view kind, std::span<const std::string> items) {
    if (items.empty()) return;
    const size_t shown = std::min<size_t>(items.size(), 4);
    faults += fmt::format(" {}: {}{}.", kind, fmt::join(items.first(shown), ", "),
                          shown < items.size() ? fmt::format(" and {} more", items.size() - shown) : "");
  };
  report("Missing", missing);
  report("Unexpected", unexpected);
  report("Of another shape", misshapen);
  if (!faults.empty()) {
    throw InputError("the weights in {} are not those that its config describes.{}", folder.string(), faults);
  }
}

}  // namespace baton
