#include "configs/changes.h"

#include <algorithm>

#include "configs/keys/keys.h"

namespace baton {

std::vector<Change> changes(const Config& before, const Config& after) {
  Config old_config = before;
  Config new_config = after;
  const Keys old_keys(old_config);
  const Keys new_keys(new_config);
  std::vector<Change> found;
  for (size_t i = 0; i < new_keys.size(); ++i) {
    const Key& was = old_keys[i];
    const Key& now = new_keys[i];
    // Accumulation only follows from the layout and the other two sizes.
    if ((was.unmet() && now.unmet()) || now.name == "gradient_accumulation_steps" || was.json() == now.json())
      continue;
    found.push_back({std::string(now.name), was.json(), now.json(), std::max(was.effect, now.effect)});
  }
  return found;
}

}  // namespace baton
