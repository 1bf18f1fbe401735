#pragma once

// A chat template turns a conversation into the text that a model sees, as transformers' apply_chat_template
// does, and finds the parts of that text which the assistant wrote.

#include <chrono>
#include <cstddef>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "base/byte_range.h"
#include "data/jinja/limits.h"

namespace baton {

struct Conversation {
  // An array of objects with "role", and with any of "content" (a string, a list of text parts, or null),
  // "tool_calls" and whatever else the template reads.
  nlohmann::ordered_json messages;
  nlohmann::ordered_json tools;      // An array, or null.
  nlohmann::ordered_json variables;  // An object of further variables, such as enable_thinking; or null.
};

// The time that strftime_now gives in training. It is fixed, so that a resumed run gets the same tokens.
inline constexpr std::chrono::sys_seconds kTrainingDate =
    std::chrono::sys_days(std::chrono::year(2026) / std::chrono::January / 1);

// Copies are cheap, and any number of threads may render at once. Every failure is an InputError that names
// the template: a syntax error, an exception that it raises, a limit that it passes, or a part of the
// conversation that it leaves out.
class ChatTemplate {
 public:
  // Messages say "the chat template NAME". `special_tokens` are variables: bos_token, eos_token and the like.
  // `end_tokens` are the texts of the tokens that may close a turn; all of the tokenizer's special tokens
  // will do.
  ChatTemplate(std::string source, std::string name, std::map<std::string, std::string> special_tokens,
               std::vector<std::string> end_tokens, const jinja::Limits& limits = {});

  // `now` is formatted as it is, with no time zone applied.
  std::string render(const Conversation& conversation, bool add_generation_prompt,
                     std::chrono::sys_seconds now = kTrainingDate) const;

  struct Marked {
    std::string text;
    std::vector<ByteRange> counted;  // In order. None is empty, and none overlaps another.
    // What the template has no place for, such as "the tools" or "the assistant's reasoning", for a notice.
    std::string omitted;
  };

  // Counts each assistant turn whose index in `messages` is at least `first_counted_message`.
  Marked render_for_training(const Conversation& conversation, size_t first_counted_message = 0) const;

  const std::string& source() const;
  const std::string& name() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

// The source of Baton's own template. Its turns lie between <|im_start|> and <|im_end|>.
std::string_view chatml_template();

}  // namespace baton
