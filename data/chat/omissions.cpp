#include "data/chat/omissions.h"

#include <algorithm>

#include "data/jinja/strings.h"

namespace baton::chat {
namespace {

constexpr std::string_view kEndOfReasoning = "</think>";

// Whether the text is a word that the template acts on, such as the system message "/no_think".
bool is_switch(std::string_view text, std::string_view source) {
  return !text.empty() && (source.find(fmt::format("'{}'", text)) != std::string_view::npos ||
                           source.find(fmt::format("\"{}\"", text)) != std::string_view::npos);
}

// Whether the content starts with reasoning, of which nothing was written.
bool lost_reasoning(const Input& content) {
  if (content.bytes_written >= content.text.size()) return false;
  const size_t end = content.text.find(kEndOfReasoning);
  if (end == std::string_view::npos) return false;
  std::string_view reasoning = content.text.substr(0, end);
  reasoning.remove_suffix(jinja::trailing_space(reasoning));
  return !reasoning.empty() && !reasoning.ends_with("<think>") &&
         content.bytes_written <= content.text.size() - end - kEndOfReasoning.size();
}

// Whether an input of the same message as the one at `index` passes `test`.
template <typename Test>
bool any_sibling(const std::vector<Input>& inputs, size_t index, Test test) {
  const size_t message = inputs[index].message;
  while (inputs[index - 1].message == message) --index;
  for (; index < inputs.size() && inputs[index].message == message; ++index) {
    if (test(inputs[index])) return true;
  }
  return false;
}

}  // namespace

Omissions find_omissions(const Rendering& rendering, std::string_view template_source) {
  const std::vector<Role>& roles = rendering.roles;
  const size_t after_last_user = roles.rend() - std::find(roles.rbegin(), roles.rend(), Role::User);
  Omissions found;
  for (size_t i = 1; i < rendering.inputs.size() && found.essential.empty(); ++i) {
    const Input& input = rendering.inputs[i];
    const bool missing = input.bytes_written == 0 && !input.blank;
    const size_t number = input.message + 1;
    if (input.type == Input::Type::Tool && missing) {
      if (found.context.empty())
        found.context = input.index == 0 ? "the tools" : fmt::format("tool {}", input.index + 1);
    } else if (input.type == Input::Type::Document && missing) {
      if (found.context.empty())
        found.context = input.index == 0 ? "the documents" : fmt::format("document {}", input.index + 1);
    } else if (input.type == Input::Type::ToolCall && missing) {
      found.essential = fmt::format("tool call {} of message {}", input.index + 1, number);
    } else if (input.type == Input::Type::Reasoning && missing && number > after_last_user) {
      const auto is_written = [](const Input& one) {
        return one.type == Input::Type::Reasoning && one.bytes_written > 0;
      };
      if (!any_sibling(rendering.inputs, i, is_written)) found.incidental = "the assistant's reasoning";
    } else if (input.type != Input::Type::Content) {
      continue;
    } else if (const Role role = roles[input.message]; role != Role::Assistant) {
      if (!missing || is_switch(input.text, template_source)) continue;
      if (role == Role::System) {
        found.context = "the system message";
      } else {
        found.essential = fmt::format("the content of message {} (a {} message)", number,
                                      role == Role::Tool ? "tool" : "user");
      }
    } else if (lost_reasoning(input)) {
      if (number > after_last_user) found.incidental = "the assistant's reasoning";
    } else if (missing && input.text.find(kEndOfReasoning) == std::string_view::npos) {
      if (any_sibling(rendering.inputs, i,
                      [](const Input& one) { return one.type == Input::Type::ToolCall; })) {
        found.incidental = "the text beside a tool call";
      } else {
        found.essential = fmt::format("the content of message {} (an assistant message)", number);
      }
    }
  }
  return found;
}

}  // namespace baton::chat
