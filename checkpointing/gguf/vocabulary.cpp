#include "checkpointing/gguf/vocabulary.h"

#include <algorithm>
#include <functional>
#include <unordered_set>

#include "checkpointing/gguf/byte_level.h"
#include "checkpointing/gguf/sentencepiece.h"

namespace baton::gguf {
namespace {

// llama.cpp has no list of end tokens, but stops at the token of each of these keys.
constexpr std::string_view kEndTokenKeys[] = {"eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep"};

// GGUF has no key for the white space that an added token swallows. But if `general.name` has "phi3" in it,
// llama.cpp lets every added token but these swallow what follows it. It then requires them, and "</s>".
constexpr const char* kPhi3Exceptions[] = {"<unk>", "<s>", "<|endoftext|>"};

bool strips_like_phi3(const BpeFile& file) {
  const auto end = file.ids.find("</s>");
  return end != file.ids.end() && file.tokens[end->second].rstrip &&
         std::ranges::all_of(kPhi3Exceptions, [&](const char* text) { return file.ids.contains(text); });
}

// A special token stands where a template puts it, so a notice is enough. Any other can be in ordinary text.
void check_added_tokens(const BpeFile& file, bool is_phi3, std::vector<std::string>& notices) {
  std::vector<std::string> special;
  for (const VocabularyEntry& token : file.tokens) {
    const bool strips = is_phi3 && std::ranges::count(kPhi3Exceptions, token.text) == 0;
    if (!token.is_added || (!token.single_word && !token.lstrip && token.rstrip == strips)) continue;
    const char* flag = token.single_word ? "single_word" : token.lstrip ? "lstrip" : "rstrip";
    if (!token.is_special)
      refuse_tokenizer(
          fmt::format("it cannot be given the {} flag of the added token {:?}", flag, token.text));
    special.push_back(fmt::format("{} flag of {:?}", flag, token.text));
  }
  if (special.empty()) return;
  notices.push_back(
      fmt::format("llama.cpp cannot be given the {}{}, so the text beside it can get other ids", special[0],
                  special.size() > 1 ? fmt::format(" (or those of {} more)", special.size() - 1) : ""));
}

// llama.cpp takes the size of the vocabulary from the list of tokens, whose texts must all differ.
void fit_to_rows(BpeFile& file, int64_t rows, std::vector<std::string>& notices) {
  if (const int64_t ids = std::ssize(file.tokens); ids > rows) {
    if (std::ranges::count(std::span(file.tokens).subspan(rows), TokenType::Normal, &VocabularyEntry::type) >
        0)
      throw InputError("cannot export as GGUF: the tokenizer has {} ids, and the model has only {}.", ids,
                       rows);
    notices.push_back(
        fmt::format("the model has no row for the added tokens from {:?} on, so they are left out",
                    file.tokens[rows].text));
  }
  file.tokens.resize(rows);
  for (int64_t id = 0; id < rows; ++id) {
    std::string& text = file.tokens[id].text;
    if (!text.empty()) continue;
    for (text = fmt::format("[PAD{}]", id); file.ids.contains(text);) text += '_';
  }
  std::unordered_set<std::string_view> texts;
  for (const VocabularyEntry& token : file.tokens) {
    if (!texts.insert(token.text).second)
      refuse_tokenizer(fmt::format("two of its tokens stand for {:?}", token.text));
  }
}

// Without an end token, llama.cpp would stop at a fixed id, which is ordinary text. This one is not: it is a
// padding row, or else the byte FF, which UTF-8 never has.
int32_t stand_in_end_token(const BpeFile& file) {
  const auto padding = std::ranges::find(file.tokens, TokenType::Unused, &VocabularyEntry::type);
  if (padding != file.tokens.end()) return static_cast<int32_t>(padding - file.tokens.begin());
  const auto byte = file.ids.find(is_byte_level(file) ? "ÿ" : "<0xFF>");
  if (byte == file.ids.end()) {
    throw InputError(
        "cannot export as GGUF: llama.cpp needs an end token, and the tokenizer has none. Name one as the "
        "eos_token of its tokenizer_config.json.");
  }
  return byte->second;
}

void add_special_tokens(const ExportedTokenizer& tokenizer, const BpeFile& file, Metadata& metadata) {
  const auto has_row = [&](int32_t id) { return id < std::ssize(file.tokens); };
  const auto add = [&](std::string_view name, int32_t id) {
    metadata.emplace_back(fmt::format("tokenizer.ggml.{}_token_id", name), static_cast<uint32_t>(id));
  };
  std::vector<int32_t> ends = tokenizer.end_tokens;
  std::erase_if(ends, std::not_fn(has_row));
  if (ends.empty()) ends = {stand_in_end_token(file)};
  if (ends.size() > std::size(kEndTokenKeys)) {
    throw InputError(
        "cannot export as GGUF: the model has {} end tokens, and llama.cpp can be given {}. List fewer as "
        "the eos_token_id of its generation_config.json.",
        ends.size(), std::size(kEndTokenKeys));
  }
  for (size_t end = 0; end < ends.size(); ++end) add(kEndTokenKeys[end], ends[end]);
  metadata.emplace_back("tokenizer.ggml.eos_token_ids", ends);  // Ollama reads this list.

  // An empty prompt starts with this token even if it is added to no other.
  const bool has_begin = tokenizer.begin_token && has_row(*tokenizer.begin_token);
  add("bos", has_begin ? *tokenizer.begin_token : ends.front());
  metadata.emplace_back("tokenizer.ggml.add_bos_token", has_begin && tokenizer.adds_begin_token);
  metadata.emplace_back("tokenizer.ggml.add_eos_token", false);
  for (const auto& [name, text] :
       {std::pair("unknown", file.unknown_token), {"padding", tokenizer.padding_token}}) {
    if (const auto id = file.ids.find(text); id != file.ids.end() && has_row(id->second))
      add(name, id->second);
  }
}

void add_chat_templates(const std::map<std::string, std::string>& templates, Metadata& metadata) {
  std::vector<std::string> names;
  for (const auto& [name, source] : templates) {
    if (name != "default") names.push_back(name);
    metadata.emplace_back(name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name,
                          source);
  }
  if (!names.empty()) metadata.emplace_back("tokenizer.chat_templates", names);
}

}  // namespace

Metadata vocabulary_metadata(const ExportedTokenizer& tokenizer, int64_t rows,
                             std::vector<std::string>& notices) {
  BpeFile file(tokenizer.json);
  if (std::erase_if(file.normalizers, [](const Json& step) { return step.at("type") == "NFC"; }) > 0) {
    notices.emplace_back(
        "llama.cpp does not normalize text to NFC as this tokenizer does, so an accent that is a character "
        "of its own gets other ids");
  }
  Metadata metadata =
      is_byte_level(file) ? byte_level_metadata(file, notices) : sentencepiece_metadata(file, rows, notices);
  const bool is_phi3 = strips_like_phi3(file);
  if (is_phi3) metadata.emplace_back("general.name", "phi3");
  fit_to_rows(file, rows, notices);
  check_added_tokens(file, is_phi3, notices);

  std::vector<std::string> texts;
  std::vector<int32_t> types;
  for (const VocabularyEntry& token : file.tokens) {
    texts.push_back(token.text);
    types.push_back(static_cast<int32_t>(token.type));
  }
  metadata.emplace_back("tokenizer.ggml.tokens", std::move(texts));
  metadata.emplace_back("tokenizer.ggml.token_type", std::move(types));
  add_special_tokens(tokenizer, file, metadata);
  add_chat_templates(tokenizer.chat_templates, metadata);
  return metadata;
}

}  // namespace baton::gguf
