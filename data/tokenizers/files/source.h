#pragma once

// All that a tokenizer is built from, whichever of transformers' files it was spread over.

#include <filesystem>
#include <memory>
#include <string>

#include "data/tokenizers/files/json.h"
#include "data/tokenizers/tokenizer.h"

namespace baton::tokenizer_files {

struct Source {
  std::filesystem::path file = kTokenizerFile;  // For messages.
  std::string text;                             // Of tokenizer.json.
  json config = json::object();                 // As tokenizer_config.json, with what the other files add.
  json generation = json::object();             // As generation_config.json, with the ids of config.json.
  std::optional<std::string> end_token;         // One more that ends generation, whose id is not known yet.
};

// Reads `file` and the files beside it. With `merges`, `file` is a vocab.json. The settings of generation are
// in `model_folder`.
Source read_source(const std::filesystem::path& file, const std::filesystem::path& merges,
                   const std::filesystem::path& model_folder);

// The "chat_template" of a config by name, and back.
std::map<std::string, std::string> chat_templates_of(const json& config);
void set_chat_templates(json& config, const std::map<std::string, std::string>& templates);

// An entry of "added_tokens", with the flags that transformers gives a token that is only named.
json added_token_entry(const std::string& content, bool special);

// Adds to the "eos_token_id" of `generation` those of `ids`, an id or a list of them, that it lacks.
void add_end_tokens(json& generation, const json& ids);

std::shared_ptr<const Tokenizer> build_tokenizer(Source source);

}  // namespace baton::tokenizer_files
