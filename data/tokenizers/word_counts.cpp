#include "data/tokenizers/word_counts.h"

#include <xxhash.h>

#include <algorithm>

namespace baton {

void WordCounts::add(std::string_view word) {
  if (const auto known = counts_.find(word); known != counts_.end()) {
    ++known->second;
    return;
  }
  counts_.emplace(word, 1);
  bytes_ += word.size();
  if (bytes_ <= room_) return;
  for (thin(); bytes_ > room_ / 4 * 3; thin()) threshold_ *= 2;
}

void WordCounts::thin() {
  ++thinnings_;
  for (auto entry = counts_.begin(); entry != counts_.end();) {
    auto& [word, count] = *entry;
    const auto draw =
        static_cast<int64_t>(XXH3_64bits_withSeed(word.data(), word.size(), thinnings_) % threshold_);
    if (draw < count) {
      count = std::max(count, threshold_);
      ++entry;
    } else {
      bytes_ -= word.size();
      entry = counts_.erase(entry);
    }
  }
}

}  // namespace baton
