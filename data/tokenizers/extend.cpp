// Adds special tokens, a chat template and an end token to a tokenizer, by editing its files and building it
// anew.

#include <algorithm>

#include "base/error.h"
#include "data/tokenizers/files/source.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

using nlohmann::json;
using tokenizer_files::Source;

Source source_of(const Tokenizer& tokenizer) {
  const TokenizerFiles& files = tokenizer.files();
  Source source{.text = files.at(kTokenizerFile), .config = json::parse(files.at(kTokenizerConfigFile))};
  if (files.contains(kGenerationConfigFile)) source.generation = json::parse(files.at(kGenerationConfigFile));
  return source;
}

void add_special_token(const Tokenizer& tokenizer, const std::string& text, json& config) {
  if (text.empty() || utf8_prefix(text) < text.size()) {
    throw InputError("cannot add the token {:?}: it must be UTF-8 text that is not empty.", text);
  }
  if (tokenizer.kind() == "words") {
    throw InputError(
        "cannot add the token {:?} to the \"words\" tokenizer, which has no special tokens. Set "
        "data.tokenizer to \"bytes\", a tokenizer.json or a model.",
        text);
  }
  if (std::ranges::count(tokenizer.settings().special_texts, text) == 0) {
    config["additional_special_tokens"].push_back(text);
  }
}

// transformers prefers a template named "tool_use" to the default whenever a conversation has tools.
void set_default_template(const std::string& source, json& config) {
  auto templates = tokenizer_files::chat_templates_of(config);
  if (const auto tool_use = templates.extract("tool_use")) templates["original_tool_use"] = tool_use.mapped();
  templates["default"] = source;
  tokenizer_files::set_chat_templates(config, templates);
}

}  // namespace

std::shared_ptr<const Tokenizer> extend_tokenizer(const Tokenizer& tokenizer,
                                                  const TokenizerExtension& extension) {
  if (tokenizer.files().empty()) {
    throw InputError(
        "there is no tokenizer to add tokens or a chat template to. Name one in data.tokenizer.");
  }
  Source source = source_of(tokenizer);
  for (const std::string& text : extension.special_tokens) add_special_token(tokenizer, text, source.config);
  if (extension.chat_template) set_default_template(*extension.chat_template, source.config);
  if (extension.end_token) {
    add_special_token(tokenizer, *extension.end_token, source.config);
    if (!tokenizer.end_of_text()) source.config["eos_token"] = *extension.end_token;
    source.end_token = extension.end_token;
  }
  return tokenizer_files::build_tokenizer(std::move(source));
}

}  // namespace baton
