#include "data/tokenizers/bpe_definition.h"

#include <algorithm>
#include <ranges>

#include "base/checksum.h"

namespace baton {

bool encodes_bytes(const BpeDefinition& definition) {
  return !definition.model.by_character && definition.rules.empty() && definition.normalizer.empty() &&
         definition.model.merges.empty() && definition.model.whole_words.empty() &&
         std::ranges::equal(definition.model.byte_tokens, std::views::iota(0, 256));
}

bool prepends_after_tokens(const BpeDefinition& definition) {
  return std::ranges::count(definition.normalizer, NormalizerStep::Kind::Prepend, &NormalizerStep::kind) >
             0 ||
         std::ranges::count(definition.rules, SplitRule::Prepend::Always, &SplitRule::prepend) > 0;
}

std::string fingerprint_of(const BpeDefinition& definition) {
  Checksum hash;
  const BpeModel& model = definition.model;
  const bool normalizes = !definition.normalizer.empty();
  hash.add_fields(normalizes, model.whole_words.size(), model.unknown, model.fuse_unknown,
                  definition.end_of_text.value_or(kNoToken), definition.begin_of_text.value_or(kNoToken));
  hash.add_fields(definition.added_tokens.size(), definition.rules.size(), model.merges.size());
  for (const AddedToken& token : definition.added_tokens) {
    // Without a normalizer, `normalized` only decides which added tokens are looked for first. That makes no
    // difference if there is only one.
    const bool normalized = token.normalized && (normalizes || definition.added_tokens.size() > 1);
    hash.add_fields(token.id, token.single_word, token.lstrip, token.rstrip, normalized);
  }
  for (const SplitRule& rule : definition.rules) {
    using enum SplitRule::Kind;
    hash.add_fields(static_cast<int>(rule.kind == Qwen ? Pattern : rule.kind), rule.pattern);
    if (rule.kind == Metaspace) hash.add_fields(static_cast<int>(rule.prepend));
  }
  for (const Merge& merge : model.merges) hash.add_fields(merge.left, merge.right);
  for (const std::string& bytes : definition.token_bytes) hash.add_fields(bytes);
  const auto is_nfc = [](const NormalizerStep& step) { return step.kind == NormalizerStep::Kind::Nfc; };
  if (!std::ranges::all_of(definition.normalizer, is_nfc)) {
    for (const NormalizerStep& step : definition.normalizer)
      hash.add_fields(static_cast<int>(step.kind), step.pattern, step.content);
  }
  if (model.by_character) {
    for (const Token token : model.byte_tokens) hash.add_fields(token);
  }
  return hash.text128();
}

}  // namespace baton
