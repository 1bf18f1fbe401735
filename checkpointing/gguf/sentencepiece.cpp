#include "checkpointing/gguf/sentencepiece.h"

#include <algorithm>

namespace baton::gguf {
namespace {

constexpr std::string_view kMark = "▁";

struct SpaceRules {
  bool normalizer_marks = false;
  bool normalizer_prepends = false;  // To every part of the text between added tokens, as llama.cpp does.
  std::string prepend_scheme =
      "never";          // Metaspace's, which leaves a part that starts with a space as it is.
  bool splits = false;  // Before every mark.
};

SpaceRules space_rules(const BpeFile& file) {
  const Json space = {{"String", " "}};
  SpaceRules rules;
  for (const Json& step : file.normalizers) {
    if (step.at("type") == "Replace" && step.at("pattern") == space && step.at("content") == kMark) {
      rules.normalizer_marks = true;
    } else if (step.at("type") == "Prepend" && step.at("prepend") == kMark && !rules.normalizer_prepends) {
      rules.normalizer_prepends = true;
    } else {
      refuse_tokenizer(fmt::format("it has the normalizer {}", quote(step)));
    }
  }
  bool is_marked = rules.normalizer_marks;
  for (const Json& step : file.pre_tokenizers) {
    if (step.at("type") == "Metaspace" && step.at("replacement") == kMark) {
      is_marked = true;
      rules.splits = has_flag(step, "split", true);
      if (has_flag(step, "add_prefix_space", true))
        rules.prepend_scheme = step.value("prepend_scheme", "always");
    } else if (!is_marked || step.at("type") != "Split" || step.at("pattern") != space ||
               has_flag(step, "invert")) {
      // Gemma splits at spaces once there are none left.
      refuse_tokenizer(fmt::format("it has the pre-tokenizer {}", quote(step)));
    }
  }
  if (!is_marked) refuse_tokenizer("it is neither byte-level, nor marks spaces with U+2581");
  return rules;
}

void mark_byte_tokens(BpeFile& file) {
  if (!file.byte_fallback) refuse_tokenizer("it has no byte_fallback for the characters that it lacks");
  for (int byte = 0; byte < 256; ++byte) {
    const std::string name = fmt::format("<0x{:02X}>", byte);
    if (const auto id = file.ids.find(name); id != file.ids.end()) {
      file.tokens[id->second] = {name, TokenType::Byte};
    } else if (byte != ' ' && !file.ids.contains(std::string(1, static_cast<char>(byte)))) {
      refuse_tokenizer(fmt::format("it lacks the token {}", name));
    }
  }
  for (const MergeRule& rule : file.merges) {
    if (file.tokens[rule.left].type == TokenType::Byte || file.tokens[rule.right].type == TokenType::Byte)
      refuse_tokenizer(fmt::format("it merges a byte's token into {:?}", file.tokens[rule.result].text));
  }
}

// llama.cpp marks the spaces of a text before it merges, so no merge leads to this spelling. It prints the
// same.
void spell_with_spaces(std::string& text) {
  for (size_t at = 0; (at = text.find(kMark, at)) != std::string::npos;) text.replace(at, kMark.size(), " ");
}

// Returns the token's score.
float adapt_token(VocabularyEntry& token, const BpeFile& file, const SpaceRules& rules) {
  const MergeOutcome merged = file.apply_merges(token.text, rules.splits ? kMark : "");
  const bool has_mark = token.text.find(kMark) != std::string::npos;
  if (!token.is_added && merged.pieces > 1 && file.ignore_merges)
    refuse_tokenizer(fmt::format("it sets ignore_merges, which matters for {:?}", token.text));
  if (!token.is_added && merged.pieces == 2) {
    if (!has_mark)
      refuse_tokenizer(fmt::format("its merges never make {:?}, and llama.cpp's would", token.text));
    spell_with_spaces(token.text);
  }
  // llama.cpp prints a UserDefined token as it is spelt, with any marks. Gemma's runs of spaces are such
  // tokens.
  if (token.type == TokenType::UserDefined && has_mark) {
    if (token.is_normalized && rules.normalizer_marks) {
      spell_with_spaces(token.text);
    } else if (merged.pieces == 1) {
      token.type = TokenType::Normal;
    }
  }
  return static_cast<float>(-1 - (merged.pieces == 1 ? merged.last_rank : std::ssize(file.merges)));
}

}  // namespace

Metadata sentencepiece_metadata(BpeFile& file, int64_t rows, std::vector<std::string>& notices) {
  const SpaceRules rules = space_rules(file);
  mark_byte_tokens(file);
  std::vector<float> scores;
  scores.reserve(file.tokens.size());
  for (VocabularyEntry& token : file.tokens) scores.push_back(adapt_token(token, file, rules));
  scores.resize(rows);

  const bool prepends = rules.normalizer_prepends || rules.prepend_scheme != "never";
  if (prepends && !rules.normalizer_prepends) {
    notices.push_back(fmt::format(
        "llama.cpp puts a space before the text and after each added token, even where this tokenizer's "
        "prepend_scheme \"{}\" does not{}",
        rules.prepend_scheme,
        rules.prepend_scheme == "first" ? "; `--override-kv tokenizer.ggml.add_space_prefix=bool:false` "
                                          "gives the same ids for conversations"
                                        : ""));
  }
  // The mark that is prepended to the text is also prepended to a normalized token, before that is looked
  // for.
  const auto normalized = std::ranges::find(file.tokens, true, &VocabularyEntry::is_normalized);
  if (rules.normalizer_prepends && normalized != file.tokens.end()) {
    notices.push_back(
        fmt::format("this tokenizer finds its normalized added tokens, such as {:?}, only after a space, and "
                    "llama.cpp anywhere",
                    normalized->text));
  }
  return {{"tokenizer.ggml.model", "llama"},
          {"tokenizer.ggml.pre", "default"},
          {"tokenizer.ggml.scores", std::move(scores)},
          {"tokenizer.ggml.add_space_prefix", prepends}};
}

}  // namespace baton::gguf
