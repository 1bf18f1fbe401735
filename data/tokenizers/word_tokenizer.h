#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace baton {

// How a tokenizer.json says what the word tokenizer does to a text: torchtext's "basic_english".
inline constexpr std::string_view kWordNormalizer = R"json({"type": "Sequence", "normalizers": [
    {"type": "Lowercase"},
    {"type": "Replace", "pattern": {"String": "\""}, "content": ""},
    {"type": "Replace", "pattern": {"Regex": "<br />|[;:\\x1c-\\x1f]"}, "content": " "}]})json";
inline constexpr std::string_view kWordPreTokenizer = R"json({"type": "Sequence", "pretokenizers": [
    {"type": "WhitespaceSplit"},
    {"type": "Split", "pattern": {"Regex": "['.,()!?]"}, "behavior": "Isolated", "invert": false}]})json";
inline constexpr std::string_view kUnknownWord = "<unk>";

// `words` is by id. Throws InputError unless kUnknownWord is among them.
std::shared_ptr<const Tokenizer> word_tokenizer(std::vector<std::string> words, TokenizerSettings settings,
                                                TokenizerFiles files);

}  // namespace baton
