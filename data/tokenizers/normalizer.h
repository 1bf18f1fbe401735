#pragma once

// The changes that a tokenizer makes to a text before it splits it into words.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/nfc.h"
#include "data/tokenizers/rewritten_text.h"

namespace baton {

struct NormalizerStep {
  enum class Kind {
    Nfc,
    Prepend,  // `content` goes before the text.
    Replace,  // `content` takes the place of each `pattern`.
  };

  Kind kind;
  std::string pattern;
  std::string content;
};

// The character before a cut, the one after it, and the one after that.
using CutCharacters = std::array<char32_t, 3>;

// Normalises `around`. Returns false if the cut could change what becomes of them, or if they do not remain
// single characters.
bool normalize_around_cut(const std::vector<NormalizerStep>& steps, CutCharacters& around);

// One for each thread. `steps` must outlive it.
class Normalizer {
 public:
  explicit Normalizer(const std::vector<NormalizerStep>& steps) : steps_(steps), results_(steps.size()) {}

  // The result is `text` itself or lasts until the next call. Nothing is prepended to the rest of a cut text.
  std::string_view normalize(std::string_view text, bool is_rest = false);

  // The part of the last text that a part of its result stands for.
  std::string_view origin(std::string_view part) const { return origin_through(results_, part); }

 private:
  const std::vector<NormalizerStep>& steps_;
  std::vector<RewrittenText> results_;  // By step.
  NfcNormalizer nfc_;
};

}  // namespace baton
