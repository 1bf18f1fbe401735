#pragma once

// Finds the parts of a conversation that a template did not write.

#include <string>
#include <string_view>

#include "data/chat/renderer.h"

namespace baton::chat {

// Each is a phrase, such as "the tools", or is empty.
struct Omissions {
  std::string essential;  // A turn or a tool call, without which the conversation makes no sense.
  std::string
      context;  // The tools, the documents or the system message: many templates have no place for them.
  std::string incidental;  // Templates leave it out by design: reasoning, or the text beside a tool call.
};

// Reasoning from before the last user's message is not reported, as models are meant not to see it.
Omissions find_omissions(const Rendering& rendering, std::string_view template_source);

}  // namespace baton::chat
