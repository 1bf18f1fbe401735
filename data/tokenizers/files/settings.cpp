#include "data/tokenizers/files/settings.h"

#include <algorithm>

#include "base/error.h"
#include "data/tokenizers/json_writer.h"

namespace baton::tokenizer_files {
namespace {

constexpr const char* kAdditional = "additional_special_tokens";
constexpr const char* kDecoder = "added_tokens_decoder";
constexpr const char* kExtra = "extra_special_tokens";

constexpr std::string_view kEndOfTextNames[] = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"};

// These keys say where a tokenizer was loaded from, or would make transformers differ from tokenizer.json.
constexpr const char* kDroppedKeys[] = {"add_eos_token",
                                        "auto_map",
                                        "backend",
                                        "fast_tokenizer_files",
                                        "fix_mistral_regex",
                                        "from_slow",
                                        "init_inputs",
                                        "is_local",
                                        "legacy",
                                        "local_files_only",
                                        "merges_file",
                                        "name_or_path",
                                        "processor_class",
                                        "special_tokens_map_file",
                                        "split_special_tokens",
                                        "tokenizer_file",
                                        "vocab_file"};

json content_of(const json& token) { return token.is_object() ? member(token, "content") : token; }

std::string text_of_token(const json& token, const char* key) {
  if (!content_of(token).is_string())
    throw InputError("\"{}\" beside it has {} in place of a token", key, token.dump());
  return text_of(content_of(token));
}

std::map<std::string, std::string> named_tokens(const json& config) {
  std::map<std::string, std::string> tokens;
  for (const auto& [key, value] : config.items()) {
    if (key.ends_with("_token") && content_of(value).is_string()) tokens[key] = text_of(content_of(value));
  }
  return tokens;
}

void resolve_named_tokens(json& config, const TextMap<Token>& ids, const BpeDefinition& definition) {
  for (const auto& [key, text] : named_tokens(config)) {
    if (ids.contains(text)) continue;
    if (key == "eos_token") {
      throw InputError("the {} beside it names the eos_token {:?}, which is not in the vocabulary",
                       kTokenizerConfigFile, text);
    }
    config.erase(key);  // transformers would give it an id that the model has no row for.
    if (config.contains(kExtra)) config[kExtra].erase(key);
  }
  for (const std::string_view name : kEndOfTextNames) {
    if (member(config, "eos_token").is_null() && ids.contains(name)) config["eos_token"] = name;
  }
  if (const auto begin = definition.begin_of_text; begin && member(config, "bos_token").is_null()) {
    config["bos_token"] = definition.token_bytes[*begin];
  }
}

void make_plain(json& config, const BpeDefinition& definition) {
  for (const char* key : kDroppedKeys) config.erase(key);
  config.update(json::parse(kPlainTokenizerConfig));
  // transformers 4 overrides the pre-tokenizer's own setting with this one.
  config["add_prefix_space"] =
      std::ranges::count(definition.rules, SplitRule::Kind::PrefixSpace, &SplitRule::kind) > 0;
  // Beside a tokenizer.json, transformers goes by that file's template. Other programs read this key.
  if (config.contains("add_bos_token")) config["add_bos_token"] = definition.begin_of_text.has_value();
  // "No limit" is an integer too large to be read as one.
  if (const json& limit = member(config, "model_max_length"); limit.is_number_float() && limit > 1e19) {
    config.erase("model_max_length");
  }
  if (config.erase(kDecoder) == 0) return;
  for (const AddedToken& token : definition.added_tokens) {
    config[kDecoder][std::to_string(token.id)] = {
        {"content", token.content}, {"single_word", token.single_word}, {"lstrip", token.lstrip},
        {"rstrip", token.rstrip},   {"normalized", token.normalized},   {"special", token.special}};
  }
}

// Returns the ids that end generation, with `end_of_text` first.
std::vector<Token> resolve_end_tokens(json& generation, std::optional<Token> end_of_text, size_t vocab_size) {
  std::vector<Token> tokens;
  for (const json& id : generation["eos_token_id"]) {
    if (id >= 0 && id < vocab_size && std::ranges::count(tokens, id.get<Token>()) == 0)
      tokens.push_back(id.get<Token>());
  }
  generation["eos_token_id"] = tokens.size() == 1 ? json(tokens[0]) : json(tokens);
  if (tokens.empty()) generation.erase("eos_token_id");
  std::ranges::stable_partition(tokens, [&](Token token) { return token == end_of_text; });
  return tokens;
}

std::string file_text(const json& object) {
  return object.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

}  // namespace

void unify_special_tokens(json& config) {
  json listed = json::array();
  json named = json::object();
  for (const char* key : {kAdditional, kExtra, "model_specific_special_tokens"}) {
    const json tokens = member(config, key);
    config.erase(key);
    for (const auto& [name, token] : tokens.items()) {
      const std::string text = text_of_token(token, key);
      if (tokens.is_object()) {
        named[name] = text;
      } else if (std::find(listed.begin(), listed.end(), text) == listed.end()) {
        listed.push_back(text);
      }
    }
  }
  config.update(named);
  for (const auto& [key, text] : named_tokens(config)) config[key] = text;
  // transformers 4 and 5 both read a list under the first name, and a map under the second.
  if (!listed.empty()) config[kAdditional] = listed;
  if (!named.empty()) config[kExtra] = named;
}

void merge_added_tokens(const json& config, json& added) {
  TextMap<size_t> places;
  for (size_t place = 0; place < added.size(); ++place) {
    json entry = added_token_entry(text_of(added[place].at("content")), flag(added[place], "special", false));
    entry.update(added[place]);
    places.emplace(text_of(entry["content"]), place);
    added[place] = std::move(entry);
  }
  const auto add = [&](const std::string& content, bool special) -> json& {
    const auto [entry, is_new] = places.emplace(content, added.size());
    if (is_new) added.push_back(added_token_entry(content, special));
    return added[entry->second];
  };
  const json& listed = member(config, kAdditional);
  const auto named = named_tokens(config);
  const auto is_special = [&](const std::string& content) {
    return std::find(listed.begin(), listed.end(), content) != listed.end() ||
           std::ranges::any_of(named, [&](const auto& token) { return token.second == content; });
  };

  std::map<std::pair<size_t, std::string>, const json*> by_id;  // Shorter numbers come first.
  for (const auto& [id, token] : member(config, kDecoder).items()) by_id[{id.size(), id}] = &token;
  for (const auto& [id, token] : by_id) {
    const std::string content = text_of_token(*token, kDecoder);
    json& entry = add(content, token->is_object() ? flag(*token, "special", false) : is_special(content));
    for (const char* key : {"single_word", "lstrip", "rstrip", "normalized", "special"}) {
      if (token->contains(key)) entry[key] = token->at(key);
    }
  }
  for (const json& content : listed) add(text_of(content), true);
}

TokenizerSettings resolve_settings(Source& source, const TextMap<Token>& ids,
                                   const BpeDefinition& definition) {
  resolve_named_tokens(source.config, ids, definition);
  make_plain(source.config, definition);
  TokenizerSettings settings{.special_tokens = named_tokens(source.config),
                             .chat_templates = chat_templates_of(source.config)};
  const auto id_of = [&](const std::string& name) -> std::optional<Token> {
    const auto token = settings.special_tokens.find(name);
    return token == settings.special_tokens.end() ? std::nullopt : std::optional(ids.at(token->second));
  };
  settings.begin_token = id_of("bos_token");
  if (const auto end = id_of("eos_token")) add_end_tokens(source.generation, *end);
  if (source.end_token) add_end_tokens(source.generation, ids.at(*source.end_token));
  settings.end_tokens =
      resolve_end_tokens(source.generation, id_of("eos_token"), definition.token_bytes.size());
  for (const std::string name : {"bos_token", "pad_token"}) {
    const std::string key = name + "_id";
    if (!member(source.generation, key.c_str()).is_null()) continue;
    source.generation.erase(key);
    if (const auto id = id_of(name)) source.generation[key] = *id;
  }
  for (const AddedToken& token : definition.added_tokens) {
    if (token.special) settings.special_texts.push_back(token.content);
  }
  return settings;
}

TokenizerFiles files_of(Source source) {
  TokenizerFiles files{{kTokenizerConfigFile, file_text(source.config)}};
  files[kTokenizerFile] = std::move(source.text);
  if (!source.generation.empty()) files[kGenerationConfigFile] = file_text(source.generation);
  return files;
}

}  // namespace baton::tokenizer_files
