#include "data/tokenizers/normalizer.h"

#include <algorithm>

#include "data/tokenizers/unicode.h"

namespace baton {

bool normalize_around_cut(const std::vector<NormalizerStep>& steps, CutCharacters& around) {
  for (const NormalizerStep& step : steps) {
    if (step.kind == NormalizerStep::Kind::Nfc &&
        (around.back() == kNotUtf8 || !std::ranges::all_of(around, is_nfc_stable))) {
      return false;
    }
    for (char32_t& code : around) {
      if (!contains_character(step.pattern, code)) continue;
      code = only_character(step.content);
      if (code == kNotUtf8 || only_character(step.pattern) == kNotUtf8) return false;
    }
  }
  return true;
}

std::string_view Normalizer::normalize(std::string_view text, bool is_rest) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    const NormalizerStep& step = steps_[i];
    RewrittenText& result = results_[i];
    result.start(text);
    switch (step.kind) {
      case NormalizerStep::Kind::Nfc:
        nfc_.normalize(text, result);
        break;
      case NormalizerStep::Kind::Prepend:
        if (!is_rest && !text.empty()) result.prepend(step.content);
        break;
      case NormalizerStep::Kind::Replace:
        result.replace_all(step.pattern, step.content);
    }
    text = result.finish();
  }
  return text;
}

}  // namespace baton
