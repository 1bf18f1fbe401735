#include "data/tokenizers/files/definition.h"

#include <algorithm>

#include "base/error.h"
#include "data/tokenizers/byte_alphabet.h"
#include "data/tokenizers/files/steps.h"

namespace baton::tokenizer_files {
namespace {

constexpr size_t kMaxUnusedIds = 1 << 16;

Merge read_merge(const json& merge, const TextMap<Token>& ids) {
  std::string_view left;
  std::string_view right;
  if (merge.is_array() && merge.size() == 2) {
    left = text_of(merge[0]);
    right = text_of(merge[1]);
  } else if (const size_t space = text_of(merge).find(' '); space != std::string::npos) {
    left = std::string_view(text_of(merge)).substr(0, space);
    right = std::string_view(text_of(merge)).substr(space + 1);
  } else {
    throw InputError("the merge {} is not a pair", merge.dump());
  }
  const auto id = [&](std::string_view spelling) {
    const auto found = ids.find(spelling);
    if (found != ids.end()) return found->second;
    throw InputError("the merge {} needs \"{}\", which is not in the vocabulary", merge.dump(), spelling);
  };
  return {id(left), id(right), id(std::string(left).append(right))};
}

void index_bytes(std::vector<std::string>& tokens, bool ignore_merges, BpeModel& bpe) {
  for (Token id = 0; id < std::ssize(tokens); ++id) {
    std::string& token = tokens[id];
    if (auto bytes = bytes_spelled_by(token); bytes && !token.empty()) {
      token = std::move(*bytes);
      if (token.size() == 1) bpe.byte_tokens[static_cast<unsigned char>(token[0])] = id;
      if (ignore_merges) bpe.whole_words.emplace(token, id);
    }
    bpe.token_sizes.push_back(token.size());
  }
}

void index_characters(const std::vector<std::string>& tokens, bool byte_fallback, BpeModel& bpe) {
  for (Token id = 0; id < std::ssize(tokens); ++id) {
    const auto byte = byte_fallback ? fallback_byte(tokens[id]) : std::nullopt;
    if (byte) bpe.byte_tokens[*byte] = id;
    bpe.token_sizes.push_back(byte ? 1 : tokens[id].size());
    if (const char32_t code = only_character(tokens[id]); code != kNotUtf8) {
      if (code >= bpe.character_tokens.size()) bpe.character_tokens.resize(code + 1, kNoToken);
      bpe.character_tokens[code] = id;
    }
  }
}

// Nothing if a merge takes a token that can stand for other characters than it spells.
std::optional<JoinedPairs> joined_pairs(const std::vector<std::string>& tokens, const BpeModel& bpe) {
  JoinedPairs pairs;
  for (const Merge& merge : bpe.merges) {
    for (const Token token : {merge.left, merge.right}) {
      if (token == bpe.unknown || fallback_byte(tokens[token])) return std::nullopt;
    }
    pairs.add(last_character(tokens[merge.left]).code, first_character(tokens[merge.right]).code);
  }
  return pairs;
}

bool covers_all_text(const BpeModel& bpe) {
  for (char32_t byte = 0; byte < bpe.byte_tokens.size(); ++byte) {
    if (bpe.byte_tokens[byte] == kNoToken && (byte >= 0x80 || bpe.token_of(byte) == kNoToken)) return false;
  }
  return true;
}

// Returns the id of each spelling.
TextMap<Token> read_model(const json& model, BpeDefinition& definition) {
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json& value = member(model, key);
    const bool off = value.is_null() || value == 0 || (value.is_string() && text_of(value).empty());
    if (!off) refuse(fmt::format("BPE with \"{}\":", key), value);
  }
  std::vector<std::string>& tokens = definition.token_bytes = read_vocabulary(model.at("vocab"));
  TextMap<Token> ids(tokens.size());
  for (Token id = 0; id < std::ssize(tokens); ++id) {
    if (!tokens[id].empty()) ids.emplace(tokens[id], id);
  }
  BpeModel& bpe = definition.model;
  for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
    bpe.merges.push_back(read_merge(merge, ids));
  }
  if (const json& unknown = member(model, "unk_token");
      unknown.is_string() && ids.contains(text_of(unknown))) {
    bpe.unknown = ids.at(text_of(unknown));
    bpe.fuse_unknown = flag(model, "fuse_unk", false);
  }

  bpe.byte_tokens.fill(kNoToken);
  const bool ignore_merges = flag(model, "ignore_merges", false);
  const bool byte_fallback = flag(model, "byte_fallback", false);
  bpe.by_character ? index_characters(tokens, byte_fallback, bpe) : index_bytes(tokens, ignore_merges, bpe);
  bpe.covers_all_text = covers_all_text(bpe);
  if (!bpe.by_character) {
    if (byte_fallback && !bpe.covers_all_text)
      refuse("with bytes missing from \"ByteLevel\",", "byte_fallback");
  } else if (ignore_merges) {
    bpe.whole_words = ids;
  } else if (bpe.covers_all_text || bpe.unknown != kNoToken) {  // A dropped character would hide a pair.
    bpe.joined = joined_pairs(tokens, bpe);
  }
  return ids;
}

// As in Hugging Face, a token that the vocabulary lacks gets the next id, whatever id the file claims.
void read_added_tokens(const json& list, TextMap<Token>& ids, BpeDefinition& definition) {
  auto next_id = static_cast<Token>(ids.size());
  for (const json& entry : list) {
    const std::string& content = text_of(entry.at("content"));
    if (content.empty()) continue;
    const Token id = ids.emplace(content, next_id).first->second;
    next_id = std::max(next_id, id + 1);
    if (id >= std::ssize(definition.token_bytes)) definition.token_bytes.resize(id + 1);
    definition.token_bytes[id] = content;
    definition.added_tokens.push_back({content, id, flag(entry, "single_word", false),
                                       flag(entry, "lstrip", false), flag(entry, "rstrip", false),
                                       flag(entry, "normalized", !flag(entry, "special", false)),
                                       flag(entry, "special", false)});
  }
}

std::optional<Token> read_begin_of_text(const json& root, size_t vocab_size) {
  for (const json* step : steps_of(root, "post_processor", "processors")) {
    const json* id = nullptr;
    if (step->contains("cls")) {  // RoBERTa's and BERT's fixed templates.
      id = &step->at("cls").at(1);
    } else if (step->contains("single") && step->at("single").at(0).contains("SpecialToken")) {
      const std::string& name = text_of(step->at("single").at(0).at("SpecialToken").at("id"));
      id = &step->at("special_tokens").at(name).at("ids").at(0);
    }
    if (id == nullptr) continue;
    if (!id->is_number_unsigned() || id->get<size_t>() >= vocab_size) {
      throw InputError("its template starts with the id {}, which is not in the vocabulary", id->dump());
    }
    return id->get<Token>();
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> read_vocabulary(const json& vocab) {
  if (!vocab.is_object() || vocab.empty()) throw InputError("\"vocab\" does not map tokens to ids");
  std::vector<std::string> spellings(vocab.size());
  for (const auto& [spelling, value] : vocab.get_ref<const json::object_t&>()) {
    if (!value.is_number_unsigned() || value.get<size_t>() >= vocab.size() + kMaxUnusedIds) {
      throw InputError("the token \"{}\" has the id {} in a vocabulary of {}", spelling, value.dump(),
                       vocab.size());
    }
    const auto id = value.get<size_t>();
    if (id >= spellings.size()) spellings.resize(id + 1);
    if (!spellings[id].empty())
      throw InputError("\"{}\" and \"{}\" share the id {}", spellings[id], spelling, id);
    spellings[id] = spelling;
  }
  return spellings;
}

TextMap<Token> read_definition(const json& root, BpeDefinition& definition) {
  definition.normalizer = read_normalizer(root);
  definition.rules = read_rules(root);
  definition.model.by_character = !is_byte_level(root);
  TextMap<Token> ids = read_model(root.at("model"), definition);
  read_added_tokens(member(root, "added_tokens"), ids, definition);
  if (definition.model.by_character) {
    definition.token_texts = decode_each(root, definition.token_bytes, /*as_first=*/false);
    definition.first_token_texts = decode_each(root, definition.token_bytes, /*as_first=*/true);
  }
  definition.begin_of_text = read_begin_of_text(root, definition.token_bytes.size());
  return ids;
}

}  // namespace baton::tokenizer_files
