// Gathers what the files of a tokenizer's folder say, with the precedence that transformers gives them.

#include "data/tokenizers/files/source.h"

#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "data/tokenizers/unicode.h"

namespace baton::tokenizer_files {
namespace {

namespace fs = std::filesystem;

json read_object_if_there(const fs::path& file) {
  return fs::exists(file) ? parse_object(read_text(file), file) : json::object();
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

// Older releases of transformers kept special and added tokens in two more files.
void merge_token_files(const fs::path& folder, json& config) {
  const json special = read_object_if_there(folder / "special_tokens_map.json");
  const bool is_current = config.contains("added_tokens_decoder");
  for (const auto& [key, token] : special.items()) {
    if (member(config, key.c_str()).is_null()) config[key] = token;
  }
  if (is_current) return;
  const json added = read_object_if_there(folder / "added_tokens.json");
  for (const auto& [content, id] : added.items()) config["added_tokens_decoder"][id.dump()] = content;
}

// Templates in files of their own take the place of all those in the config. chat_template.json belongs to a
// multimodal model's processor, so it counts only if the tokenizer has none.
void merge_chat_templates(const fs::path& folder, json& config) {
  std::map<std::string, std::string> templates;
  if (const fs::path file = folder / "chat_template.jinja"; fs::exists(file))
    templates["default"] = read_text(file);
  if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(more)) {
      const fs::path& file = entry.path();
      if (file.extension() == ".jinja") templates[file.stem().string()] = read_text(file);
    }
  }
  for (const auto& [name, source] : templates) {
    if (utf8_prefix(source) < source.size())
      throw InputError("the chat template {:?} beside it is not UTF-8", name);
  }
  if (templates.empty()) templates = chat_templates_of(config);
  if (templates.empty()) templates = chat_templates_of(read_object_if_there(folder / "chat_template.json"));
  set_chat_templates(config, templates);
}

// Beside a lone tokenizer.json, config.json may be any program's, so one that does not parse says nothing.
void merge_model_config(const fs::path& file, json& generation) {
  if (!fs::is_regular_file(file)) return;
  const json outer = json::parse(read_text(file), nullptr, /*allow_exceptions=*/false);
  for (const json* model : {&outer, &member(outer, "text_config")}) {
    add_end_tokens(generation, member(*model, "eos_token_id"));
    for (const char* key : {"bos_token_id", "pad_token_id"}) {
      const json& id = member(*model, key);
      if (id.is_number_unsigned() && member(generation, key).is_null()) generation[key] = id;
    }
  }
}

}  // namespace

Source read_source(const fs::path& file, const fs::path& merges, const fs::path& model_folder) {
  const fs::path folder = file.parent_path();
  Source source{.file = file,
                .text = merges.empty() ? read_text(file) : join_gpt2_files(file, merges),
                .config = read_object_if_there(folder / kTokenizerConfigFile),
                .generation = read_object_if_there(model_folder / kGenerationConfigFile)};
  merge_token_files(folder, source.config);
  merge_chat_templates(folder, source.config);
  add_end_tokens(source.generation, json(source.generation["eos_token_id"]));
  merge_model_config(model_folder / "config.json", source.generation);
  return source;
}

std::map<std::string, std::string> chat_templates_of(const json& config) {
  const json& value = member(config, "chat_template");
  std::map<std::string, std::string> templates;
  const auto add = [&](const json& name, const json& source) {
    if (!name.is_string() || !source.is_string()) {
      throw InputError(
          R"("chat_template" must be a string, or a list of objects with a "name" and a "template")");
    }
    templates[text_of(name)] = text_of(source);
  };
  if (value.is_array()) {
    for (const json& entry : value) add(member(entry, "name"), member(entry, "template"));
  } else if (value.is_object()) {
    for (const auto& [name, source] : value.items()) add(name, source);
  } else if (!value.is_null()) {
    add("default", value);
  }
  return templates;
}

void set_chat_templates(json& config, const std::map<std::string, std::string>& templates) {
  config.erase("chat_template");
  for (const auto& [name, source] : templates) {
    if (templates.size() == 1 && name == "default") {
      config["chat_template"] = source;
    } else {
      config["chat_template"].push_back({{"name", name}, {"template", source}});
    }
  }
}

json added_token_entry(const std::string& content, bool special) {
  return {{"content", content}, {"single_word", false},   {"lstrip", false},
          {"rstrip", false},    {"normalized", !special}, {"special", special}};
}

void add_end_tokens(json& generation, const json& ids) {
  json& list = generation["eos_token_id"];
  if (!list.is_array()) list = list.is_null() ? json::array() : json::array({list});
  for (const json& id : ids) {  // A number is a range of itself, and null is an empty one.
    if (!id.is_number_integer())
      throw InputError(R"("eos_token_id" beside it must be an id or a list of ids)");
    if (std::find(list.begin(), list.end(), id) == list.end()) list.push_back(id);
  }
}

}  // namespace baton::tokenizer_files
