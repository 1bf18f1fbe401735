#pragma once

// Which chat template a model's conversations are rendered with. The tokenizer carries the templates, so
// that checkpoints and exports do too.

#include <baton/config.h>

#include <map>
#include <memory>
#include <string>

#include "data/chat/chat_template.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

inline constexpr std::string_view kChatml = "chatml";

// A tokenizer's templates, each parsed when it is first needed. One for each thread.
class ChatFormat {
 public:
  // Messages call the default template `default_name`, if that is given.
  explicit ChatFormat(const Tokenizer& tokenizer, std::string default_name = {})
      : settings_(tokenizer.settings()), default_name_(std::move(default_name)) {}

  // As in transformers, "tool_use" if there is one and the conversation has tools, and otherwise "default".
  // Throws InputError if there is neither.
  const ChatTemplate& template_for(const Conversation& conversation);

 private:
  const TokenizerSettings& settings_;
  std::string default_name_;
  std::map<std::string, ChatTemplate> parsed_;
};

// The tokenizer with the tokens of `data.add_tokens`, and with `data.chat_template` as its default template.
// `chatml` brings its two special tokens.
std::shared_ptr<const Tokenizer> extend_as_configured(std::shared_ptr<const Tokenizer> tokenizer,
                                                      const DataConfig& data);

// The tokenizer with one more end token, if its template closes the assistant's turn with a special token at
// which generation does not stop yet.
std::shared_ptr<const Tokenizer> with_end_of_turn(std::shared_ptr<const Tokenizer> tokenizer);

}  // namespace baton
