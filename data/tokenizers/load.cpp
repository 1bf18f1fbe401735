// Reads Hugging Face's tokenizer.json, and the files beside it that name the special tokens.

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "data/tokenizers/bpe_tokenizer.h"
#include "data/tokenizers/byte_alphabet.h"
#include "data/tokenizers/json_writer.h"
#include "data/tokenizers/tokenizer.h"
#include "data/tokenizers/word_tokenizer.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr uintmax_t kMaxFileBytes = 256 << 20;
constexpr int kMaxDepth = 64;
constexpr size_t kMaxUnusedIds = 1 << 16;

constexpr std::string_view kEndOfTextNames[] = {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>"};

std::string read_text(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  if (error) throw InputError("cannot read {}: {}", file.filename().string(), error.message());
  if (size > kMaxFileBytes) {
    throw InputError("{} is larger than {} MiB, which no tokenizer is", file.filename().string(),
                     kMaxFileBytes >> 20);
  }
  std::string text(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text))) {
    throw InputError("cannot read {}; check its permissions", file.filename().string());
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

// Comparing and printing JSON recurse, so its depth must be bounded.
void check_depth(const json& value, int depth) {
  if (depth > kMaxDepth) throw InputError("its JSON is nested more than {} deep", kMaxDepth);
  if (!value.is_structured()) return;
  for (const json& child : value) check_depth(child, depth + 1);
}

json parse_object(std::string_view text, const fs::path& file) {
  const std::string name = file.filename().string();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InputError("{} is in UTF-16; save it as UTF-8", name);
  }
  if (text.starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the file itself; run \"git lfs pull\"", name);
  }
  try {
    json root = json::parse(text);
    if (!root.is_object()) throw InputError("{} is not a JSON object", name);
    check_depth(root, 0);
    return root;
  } catch (const json::parse_error& error) {
    throw InputError("{} is {} at byte {}", name, error.byte > text.size() ? "cut short" : "not valid JSON",
                     error.byte);
  }
}

// Null where there is no such member.
const json& member(const json& object, const char* key) {
  static const json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool flag(const json& object, const char* key, bool otherwise) {
  const json& value = member(object, key);
  return value.is_null() ? otherwise : value.get<bool>();
}

const std::string& text_of(const json& value) { return value.get_ref<const std::string&>(); }

[[noreturn]] void refuse(std::string_view what, const json& value) {
  throw InputError(
      "{} {} is not supported; Baton reads byte-level BPE, as GPT-2, GPT-NeoX, SmolLM2 and Llama-3 have",
      what, value.dump());
}

// The steps of a normalizer, pre-tokenizer or post-processor, with every "Sequence" opened.
void flatten(const json& step, const char* list, std::vector<const json*>& steps) {
  if (step.is_null()) return;
  if (text_of(step.at("type")) != "Sequence") return steps.push_back(&step);
  for (const json& inner : step.at(list)) flatten(inner, list, steps);
}

std::vector<const json*> steps_of(const json& root, const char* key, const char* list) {
  std::vector<const json*> steps;
  flatten(member(root, key), list, steps);
  return steps;
}

// The spellings in the model's vocabulary, by id; empty for an id that is not used.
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

std::vector<SplitRule> read_rules(const json& root) {
  using Kind = SplitRule::Kind;
  std::vector<SplitRule> rules;
  bool byte_level = false;
  for (const json* entry : steps_of(root, "pre_tokenizer", "pretokenizers")) {
    const json& step = *entry;
    const std::string& type = text_of(step.at("type"));
    if (byte_level) refuse("after \"ByteLevel\", the pre-tokenizer", type);
    if (type == "ByteLevel") {
      byte_level = true;
      if (flag(step, "add_prefix_space", true)) rules.push_back({Kind::PrefixSpace});
      if (flag(step, "use_regex", true)) rules.push_back({Kind::Gpt2});
    } else if (type == "Digits") {
      rules.push_back({flag(step, "individual_digits", false) ? Kind::EachDigit : Kind::DigitRuns});
    } else if (type == "Split") {
      if (!step.at("pattern").contains("Regex")) refuse("the \"Split\" pattern", step.at("pattern"));
      rules.push_back(SplitRule::isolating(text_of(step.at("pattern").at("Regex"))));
      // The well-known patterns match all of a text, so keeping only the matches loses nothing.
      const std::string& behavior = text_of(step.at("behavior"));
      const bool keeps_all = behavior == "Removed" && flag(step, "invert", false) && !rules.back().regex;
      if (behavior != "Isolated" && !keeps_all) refuse("the \"Split\" behavior", behavior);
    } else {
      refuse("the pre-tokenizer", type);
    }
  }
  if (!byte_level) refuse("BPE without the pre-tokenizer", "ByteLevel");
  return rules;
}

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

// Returns the id of each spelling.
TextMap<Token> read_model(const json& model, BpeDefinition& definition) {
  for (const char* key : {"dropout", "byte_fallback", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const json& value = member(model, key);
    const bool off =
        value.is_null() || value == 0 || value == false || (value.is_string() && text_of(value).empty());
    if (!off) refuse(fmt::format("BPE with \"{}\":", key), value);
  }
  BpeModel& bpe = definition.model;
  bpe.byte_tokens.fill(kNoToken);
  const bool ignore_merges = flag(model, "ignore_merges", false);
  definition.token_bytes = read_vocabulary(model.at("vocab"));
  TextMap<Token> ids(definition.token_bytes.size());
  for (Token id = 0; id < std::ssize(definition.token_bytes); ++id) {
    std::string& token = definition.token_bytes[id];
    if (token.empty()) continue;
    ids.emplace(token, id);
    if (auto bytes = bytes_spelled_by(token)) {
      token = std::move(*bytes);
      if (token.size() == 1) bpe.byte_tokens[static_cast<unsigned char>(token[0])] = id;
      if (ignore_merges) bpe.whole_words.emplace(token, id);
    }
  }
  for (const json& merge : model.at("merges").get_ref<const json::array_t&>()) {
    bpe.merges.push_back(read_merge(merge, ids));
  }
  if (const json& unknown = member(model, "unk_token");
      unknown.is_string() && ids.contains(text_of(unknown))) {
    bpe.unknown = ids.at(text_of(unknown));
    bpe.fuse_unknown = flag(model, "fuse_unk", false);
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
                                       flag(entry, "normalized", !flag(entry, "special", false))});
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

// Finds the end-of-text token, and keeps for an export what transformers needs besides tokenizer.json.
void read_special_tokens(const fs::path& folder, const TextMap<Token>& ids, BpeDefinition& definition) {
  json config = json::parse(kPlainTokenizerConfig);
  // transformers 4 overrides the pre-tokenizer's own setting with this one.
  config["add_prefix_space"] =
      std::ranges::count(definition.rules, SplitRule::Kind::PrefixSpace, &SplitRule::kind) > 0;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    if (!fs::exists(folder / name)) continue;
    const json file = parse_object(read_text(folder / name), folder / name);
    for (const std::string key : {"bos_token", "eos_token", "pad_token", "unk_token"}) {
      const json& value = member(file, key.c_str());
      const json& token = value.is_object() ? member(value, "content") : value;
      if (!token.is_string() || config.contains(key)) continue;
      if (ids.contains(text_of(token))) {
        config[key] = token;
      } else if (key == "eos_token") {
        throw InputError("the {} beside it names the eos_token {}, which is not in the vocabulary", name,
                         token.dump());
      }
    }
    if (file.contains("chat_template")) config["chat_template"] = file.at("chat_template");
  }
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file))
    config["chat_template"] = read_text(file);
  for (const std::string_view name : kEndOfTextNames) {
    if (!config.contains("eos_token") && ids.contains(name)) config["eos_token"] = name;
  }
  if (config.contains("eos_token")) definition.end_of_text = ids.at(text_of(config.at("eos_token")));
  if (const auto begin = definition.begin_of_text; begin && !config.contains("bos_token")) {
    config["bos_token"] = definition.token_bytes[*begin];
  }
  definition.config_json = config.dump(2, ' ', false, json::error_handler_t::replace) + "\n";
}

bool is_byte_tokenizer(const BpeDefinition& definition) {
  for (int byte = 0; byte < 256; ++byte) {
    if (definition.model.byte_tokens[byte] != byte) return false;
  }
  return definition.token_bytes.size() == 256 && definition.rules.empty() && !definition.nfc &&
         definition.added_tokens.empty() && !definition.end_of_text && !definition.begin_of_text;
}

bool is_word_tokenizer(const json& root) {
  return member(root, "normalizer") == json::parse(kWordNormalizer) &&
         member(root, "pre_tokenizer") == json::parse(kWordPreTokenizer) &&
         member(root, "added_tokens").empty() && text_of(root.at("model").at("unk_token")) == kUnknownWord;
}

std::shared_ptr<const Tokenizer> read_tokenizer(const fs::path& file, std::string text) {
  BpeDefinition definition{.json = std::move(text)};
  const json root = parse_object(definition.json, file);
  const json& model = member(root, "model");
  if (!model.is_object()) throw InputError("it has no \"model\", so it is not a tokenizer.json");
  // Early files give no type.
  const char* implied = model.contains("merges") ? "BPE" : model.contains("unk_id") ? "Unigram" : "WordPiece";
  const std::string type = model.value("type", implied);
  if (type == "WordLevel" && is_word_tokenizer(root))
    return word_tokenizer(read_vocabulary(model.at("vocab")));
  if (type != "BPE") refuse("the model", type);

  for (const json* step : steps_of(root, "normalizer", "normalizers")) {
    if (text_of(step->at("type")) != "NFC") refuse("the normalizer", step->at("type"));
    definition.nfc = true;
  }
  definition.rules = read_rules(root);
  TextMap<Token> ids = read_model(model, definition);
  read_added_tokens(member(root, "added_tokens"), ids, definition);
  definition.begin_of_text = read_begin_of_text(root, definition.token_bytes.size());
  read_special_tokens(file.parent_path(), ids, definition);
  return is_byte_tokenizer(definition) ? byte_tokenizer() : bpe_tokenizer(std::move(definition));
}

// The tokenizer.json that says what GPT-2's two files do.
std::string join_gpt2_files(const fs::path& vocab, const fs::path& merges) {
  json root = json::parse(R"({
      "version": "1.0", "added_tokens": [], "model": {"type": "BPE", "merges": []},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true},
      "decoder": {"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true}})");
  json& model = root["model"];
  model["vocab"] = parse_object(read_text(vocab), vocab);
  std::istringstream lines(read_text(merges));
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty() && !line.starts_with("#version")) model["merges"].push_back(line);
  }
  if (const json& id = member(model["vocab"], "<|endoftext|>"); !id.is_null()) {
    json token = json::parse(R"({"content": "<|endoftext|>", "special": true, "normalized": true,
                                 "single_word": false, "lstrip": false, "rstrip": false})");
    token["id"] = id;
    root["added_tokens"].push_back(token);
  }
  return root.dump();
}

}  // namespace

std::shared_ptr<const Tokenizer> load_tokenizer(const fs::path& path, const fs::path& merges) {
  std::error_code ignored;
  const bool folder = fs::is_directory(path, ignored);
  const fs::path file = folder ? path / "tokenizer.json" : path;
  if (folder && !fs::exists(file, ignored)) {
    throw InputError(
        "{} has no tokenizer.json. If it holds vocab.json and merges.txt, name them in data.tokenizer and "
        "data.merges_file. For other forms, transformers' save_pretrained writes one.",
        path.string());
  }
  try {
    return read_tokenizer(file, merges.empty() ? read_text(file) : join_gpt2_files(file, merges));
  } catch (const InputError& error) {
    throw InputError("tokenizer {}: {}.", file.string(), error.what());
  } catch (const json::exception& error) {
    const std::string_view cause = error.what();  // "[json.exception.kind.number] text"
    throw InputError("tokenizer {} is damaged: {}.", file.string(), cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace baton
