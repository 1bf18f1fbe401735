#pragma once

// Builds a conversation in the form that chat templates expect, from the spellings of OpenAI, ShareGPT and
// Alpaca. Each member throws an InputError that says what is wrong; the caller knows where.

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "data/chat/chat_template.h"

namespace baton {

struct ChatRecord {
  Conversation conversation{.messages = nlohmann::ordered_json::array()};
  std::vector<bool> is_answer;  // For each message, whether it is an assistant's that may be learnt from.

  void append(std::string_view role, std::string_view content);

  // `field` names the list in messages, here and below.
  void append_list(nlohmann::ordered_json messages, std::string_view field);

  // Alpaca's earlier turns: a list of [request, answer].
  void append_history(const nlohmann::ordered_json& history);

  // A system message that the conversation already starts with stays, after this one.
  void prepend_system(std::string_view content);

  void add_tools(nlohmann::ordered_json tools, std::string_view field);

  // Removes the assistant's messages from the end, so that a model can give its own.
  void remove_final_answer();
};

}  // namespace baton
