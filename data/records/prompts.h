#pragma once

// What a model is asked to continue or to answer.

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "data/records/example_encoder.h"

namespace baton {

using Prompt = std::variant<std::string, Conversation>;

// A conversation in which the user has said `text`, after the system message if there is one.
Conversation user_turn(std::string_view text, const std::optional<std::string>& system = std::nullopt);

// The prompts of a file in any format that holds records, without the answers that it may also have. In a
// plain text, each line that is not blank is a prompt.
std::vector<Prompt> read_prompts(const std::filesystem::path& file, const RecordFields& fields,
                                 const Notify& notify);

// Gives a prompt the tokens that training would have put before its answer, and never none.
class PromptEncoder {
 public:
  PromptEncoder(const Tokenizer& tokenizer, const DataConfig& data)
      : encoder_(tokenizer.encoder()),
        rules_(document_rules(data, tokenizer)),
        format_(tokenizer, data.chat_template) {}

  std::vector<Token> encode(const Prompt& prompt);

 private:
  std::unique_ptr<Encoder> encoder_;
  DocumentRules rules_;
  ChatFormat format_;
};

}  // namespace baton
