#pragma once

// Renders a conversation, and tells which part of it each byte of the text came from.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/chat/chat_template.h"
#include "data/chat/message_format.h"
#include "data/jinja/template.h"

namespace baton::chat {

inline constexpr size_t kNoMessage = SIZE_MAX;

// One part of a conversation.
struct Input {
  enum class Type { Template, Content, Reasoning, ToolCall, OtherField, Tool, Document };

  Type type = Type::Template;
  size_t message = kNoMessage;
  size_t index = 0;       // Of a tool call, tool or document.
  std::string_view text;  // Of content or reasoning that is a string. It points into the conversation.
  bool blank = false;     // It has nothing that a template would have to write.
  size_t bytes_written = 0;
};

// A run of the text with one provenance.
struct Piece : ByteRange, jinja::Provenance {};

struct Rendering {
  std::string text;
  std::vector<Piece> pieces;
  std::vector<Input> inputs;  // By Provenance::origin. The first stands for the template's own text.
  std::vector<Role> roles;    // Of the messages. Provenance::iteration counts them from 1.

  std::string_view view(ByteRange range) const {
    return std::string_view(text).substr(range.begin, range.end - range.begin);
  }
};

struct Renderer {
  jinja::Template program;
  std::map<std::string, std::string> special_tokens;
  jinja::Limits limits;
  MessageFormat format;

  Rendering render(const Conversation& conversation, bool add_generation_prompt,
                   std::chrono::sys_seconds now) const;

  // Renders at most `message_count` messages, to learn how the template behaves. Gives nothing if it fails.
  std::optional<Rendering> probe(const Conversation& conversation, bool add_generation_prompt = false,
                                 size_t message_count = SIZE_MAX) const;
};

}  // namespace baton::chat
