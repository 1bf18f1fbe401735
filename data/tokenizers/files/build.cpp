// Builds the kind of tokenizer that a source describes.

#include "base/error.h"
#include "data/tokenizers/bpe_tokenizer.h"
#include "data/tokenizers/byte_tokenizer.h"
#include "data/tokenizers/files/definition.h"
#include "data/tokenizers/files/settings.h"
#include "data/tokenizers/word_tokenizer.h"

namespace baton::tokenizer_files {
namespace {

bool is_byte_tokenizer(const BpeDefinition& definition) {
  return encodes_bytes(definition) && definition.token_bytes.size() == 256 &&
         definition.added_tokens.empty() && !definition.end_of_text && !definition.begin_of_text;
}

bool is_word_tokenizer(const json& root) {
  return member(root, "normalizer") == json::parse(kWordNormalizer) &&
         member(root, "pre_tokenizer") == json::parse(kWordPreTokenizer) &&
         member(root, "added_tokens").empty() && text_of(root.at("model").at("unk_token")) == kUnknownWord;
}

// No word is a special token, whatever it looks like.
std::shared_ptr<const Tokenizer> build_words(const json& root, Source source) {
  BpeDefinition words{.token_bytes = read_vocabulary(root.at("model").at("vocab"))};
  source.config.erase("eos_token");
  TokenizerSettings settings = resolve_settings(source, {}, words);
  return word_tokenizer(std::move(words.token_bytes), std::move(settings), files_of(std::move(source)));
}

std::shared_ptr<const Tokenizer> build_bpe(json& root, Source source) {
  const json stated = member(root, "added_tokens");
  merge_added_tokens(source.config, root["added_tokens"]);
  BpeDefinition definition;
  const TextMap<Token> ids = read_definition(root, definition);
  if (root["added_tokens"] != stated) {  // So that `tokenizers` finds them without the config.
    for (json& token : root["added_tokens"]) {
      if (const auto id = ids.find(text_of(token["content"])); id != ids.end()) token["id"] = id->second;
    }
    source.text = root.dump();
  }
  TokenizerSettings settings = resolve_settings(source, ids, definition);
  if (settings.special_tokens.contains("eos_token")) definition.end_of_text = settings.end_tokens.front();
  TokenizerFiles files = files_of(std::move(source));
  return is_byte_tokenizer(definition)
             ? byte_tokenizer(std::move(settings), std::move(files))
             : bpe_tokenizer(std::move(definition), std::move(settings), std::move(files));
}

}  // namespace

std::shared_ptr<const Tokenizer> build_tokenizer(Source source) {
  json root = parse_object(source.text, source.file);
  const json& model = member(root, "model");
  if (!model.is_object()) throw InputError("it has no \"model\", so it is not a tokenizer.json");
  // Early files give no type.
  const char* implied = model.contains("merges") ? "BPE" : model.contains("unk_id") ? "Unigram" : "WordPiece";
  const std::string type = model.value("type", implied);
  unify_special_tokens(source.config);
  if (type == "WordLevel" && is_word_tokenizer(root)) return build_words(root, std::move(source));
  if (type != "BPE") refuse("the model", type);
  return build_bpe(root, std::move(source));
}

}  // namespace baton::tokenizer_files
