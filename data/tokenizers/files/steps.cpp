#include "data/tokenizers/files/steps.h"

#include <algorithm>

#include "base/error.h"
#include "data/tokenizers/byte_alphabet.h"

namespace baton::tokenizer_files {
namespace {

// Each step may copy a text, or make it longer.
constexpr size_t kMaxSteps = 64;
constexpr size_t kMaxGrowth = 1024;

const std::string& plain_pattern(const json& step) {
  const json& text = member(step.at("pattern"), "String");
  if (!text.is_string() || text_of(text).empty())
    refuse(fmt::format("the {} pattern", step.at("type").dump()), step.at("pattern"));
  return text_of(text);
}

// Older files have "add_prefix_space" in place of "prepend_scheme".
SplitRule read_metaspace(const json& step) {
  using enum SplitRule::Prepend;
  const json& replacement = step.at("replacement");
  if (only_character(text_of(replacement)) == kNotUtf8) refuse("the \"Metaspace\" replacement", replacement);
  const std::string scheme =
      flag(step, "add_prefix_space", true) ? step.value("prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") refuse("the prepend_scheme", scheme);
  return {.kind = SplitRule::Kind::Metaspace,
          .pattern = text_of(replacement),
          .prepend = scheme == "always"  ? Always
                     : scheme == "first" ? First
                                         : Never};
}

void read_split(const json& step, std::vector<SplitRule>& rules) {
  const std::string& behavior = text_of(step.at("behavior"));
  const bool invert = flag(step, "invert", false);
  if (step.at("pattern").contains("Regex")) {
    rules.push_back(SplitRule::isolating(text_of(step.at("pattern").at("Regex"))));
    // The well-known patterns match all of a text, so keeping only the matches loses nothing.
    const bool keeps_all = behavior == "Removed" && invert && !rules.back().regex;
    if (behavior != "Isolated" && !keeps_all) refuse("the \"Split\" behavior", behavior);
    return;
  }
  const bool cuts_before = behavior == "Isolated" || (behavior == "MergedWithNext" && !invert);
  const bool cuts_after = behavior == "Isolated" || (behavior == "MergedWithPrevious" && !invert);
  if (!cuts_before && !cuts_after)
    refuse(invert ? "the inverted \"Split\" behavior" : "the \"Split\" behavior", behavior);
  if (cuts_before) rules.push_back({SplitRule::Kind::CutBefore, plain_pattern(step)});
  if (cuts_after) rules.push_back({SplitRule::Kind::CutAfter, plain_pattern(step)});
}

std::vector<const json*> bounded_steps(const json& root, const char* key, const char* list) {
  std::vector<const json*> steps = steps_of(root, key, list);
  if (steps.size() > kMaxSteps) throw InputError("its {} has more than {} steps", key, kMaxSteps);
  size_t growth = 1;
  for (const json* step : steps) {
    for (const char* name : {"content", "replacement"}) {
      if (const json& text = member(*step, name); text.is_string())
        growth *= std::max<size_t>(text_of(text).size(), 1);
    }
    if (growth > kMaxGrowth)
      throw InputError("its {} could make a text over {} times as long", key, kMaxGrowth);
  }
  return steps;
}

void replace_in_each(std::vector<std::string>& tokens, std::string_view pattern, std::string_view content) {
  RewrittenText rewritten;
  for (std::string& token : tokens) {
    rewritten.start(token);
    rewritten.replace_all(pattern, content);
    token = std::string(rewritten.finish());
  }
}

// After "Fuse" the whole text is one token, so "Strip" takes from the first token alone.
void strip_each(const json& step, std::vector<std::string>& tokens, bool applies) {
  if (step.at("start") > 1 || step.at("stop") != 0) refuse("the decoder", step);
  if (!applies || step.at("start") == 0) return;
  const std::string& content = text_of(step.at("content"));
  for (std::string& token : tokens) {
    if (token.starts_with(content)) token.erase(0, content.size());
  }
}

}  // namespace

std::vector<NormalizerStep> read_normalizer(const json& root) {
  using enum NormalizerStep::Kind;
  std::vector<NormalizerStep> steps;
  for (const json* step : bounded_steps(root, "normalizer", "normalizers")) {
    const std::string& type = text_of(step->at("type"));
    if (type == "NFC") {
      steps.push_back({Nfc});
    } else if (type == "Prepend") {
      steps.push_back({.kind = Prepend, .content = text_of(step->at("prepend"))});
    } else if (type == "Replace") {
      steps.push_back({Replace, plain_pattern(*step), text_of(step->at("content"))});
    } else {
      refuse("the normalizer", type);
    }
  }
  return steps;
}

std::vector<SplitRule> read_rules(const json& root) {
  using enum SplitRule::Kind;
  std::vector<SplitRule> rules;
  bool byte_level = false;
  for (const json* step : bounded_steps(root, "pre_tokenizer", "pretokenizers")) {
    const std::string& type = text_of(step->at("type"));
    if (byte_level) refuse("after \"ByteLevel\", the pre-tokenizer", type);
    if (type == "ByteLevel") {
      byte_level = true;
      if (flag(*step, "add_prefix_space", true)) rules.push_back({PrefixSpace});
      if (flag(*step, "use_regex", true)) rules.push_back({Gpt2});
    } else if (type == "Digits") {
      rules.push_back({flag(*step, "individual_digits", false) ? EachDigit : DigitRuns});
    } else if (type == "Metaspace") {
      rules.push_back(read_metaspace(*step));
      if (flag(*step, "split", true)) rules.push_back({CutBefore, rules.back().pattern});
    } else if (type == "Split") {
      read_split(*step, rules);
    } else {
      refuse("the pre-tokenizer", type);
    }
  }
  return rules;
}

bool is_byte_level(const json& root) {
  const std::vector<const json*> steps = steps_of(root, "pre_tokenizer", "pretokenizers");
  return !steps.empty() && text_of(steps.back()->at("type")) == "ByteLevel";
}

std::vector<std::string> decode_each(const json& root, std::vector<std::string> tokens, bool as_first) {
  if (member(root, "decoder").is_null() && !as_first) {  // `tokenizers` then joins the tokens with spaces.
    for (std::string& token : tokens) token.insert(0, " ");
  }
  bool fused = false;
  for (const json* step : bounded_steps(root, "decoder", "decoders")) {
    const std::string& type = text_of(step->at("type"));
    if (type == "Strip") {
      strip_each(*step, tokens, as_first || !fused);
    } else if (fused) {
      refuse("after \"Fuse\", the decoder", type);
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Replace") {
      replace_in_each(tokens, plain_pattern(*step), text_of(step->at("content")));
    } else if (type == "Metaspace") {
      const SplitRule rule = read_metaspace(*step);
      replace_in_each(tokens, rule.pattern, as_first && rule.prepend != SplitRule::Prepend::Never ? "" : " ");
    } else if (type == "ByteFallback") {
      for (std::string& token : tokens) {
        if (const auto byte = fallback_byte(token)) token.assign(1, static_cast<char>(*byte));
      }
    } else {
      refuse("the decoder", type);
    }
  }
  return tokens;
}

}  // namespace baton::tokenizer_files
