#pragma once

// What must hold for any bytes that are given as a template. The fuzzer and the unit tests share it.

#include <string>

#include "base/error.h"
#include "data/chat/chat_template.h"

namespace baton {

// Whether the template is refused, or else counts sound ranges. Any other exception escapes.
inline bool refused_or_sound(const std::string& source) {
  static const auto json = nlohmann::ordered_json::parse(R"({
      "messages": [
        {"role": "user", "content": [{"type": "text", "text": " Où? "}]},
        {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]},
        {"role": "tool", "content": "1"},
        {"role": "assistant", "content": "Here.</s>", "reasoning_content": "Hm."}],
      "variables": {"s": " Héllo, wörld ", "xs": [3, 1, 2], "d": {"b": [1, 2.5, null], "a": {"é": true}},
                    "people": [{"name": "Cy", "age": 30, "tags": ["x"]}, {"name": "Al", "age": 4}]}})");
  static const Conversation conversation{json["messages"], {}, json["variables"]};
  constexpr jinja::Limits kLimits{
      .steps = 100'000, .memory = size_t{4} << 20, .string_size = size_t{64} << 10};
  try {
    const ChatTemplate chat(source, "any", {{"bos_token", "<s>"}, {"eos_token", "</s>"}}, {"<|im_end|>", "<"},
                            kLimits);
    const ChatTemplate::Marked marked = chat.render_for_training(conversation, source.size() % 3);
    size_t end = 0;
    for (const ByteRange range : marked.counted) {
      if (range.begin < end || range.end <= range.begin) return false;
      end = range.end;
    }
    return end <= marked.text.size();
  } catch (const InputError&) {
    return true;
  }
}

}  // namespace baton
