#include "configs/changes.h"

#include <algorithm>

#include "base/secrets.h"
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
    // Gradient accumulation is derived from the layout and the two batch sizes, so it is not a change.
    if ((was.unmet() && now.unmet()) || now.name == "gradient_accumulation_steps") continue;
    const auto shown = [](const Key& key) { return without_secret_hashes(redact_urls(key.json())); };
    Change change{std::string(now.name), shown(was), shown(now), std::max(was.effect, now.effect)};
    if (change.before != change.after) found.push_back(std::move(change));
  }
  return found;
}

}  // namespace baton
