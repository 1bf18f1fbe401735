#pragma once

// Learns how a template behaves by rendering short conversations with it.

#include "data/chat/renderer.h"
#include "data/chat/turns.h"

namespace baton::chat {

// Sets renderer.format.
void learn_message_format(Renderer& renderer);

TurnFormat learn_turn_format(const Renderer& renderer, const EndTokens& end_tokens);

// A generation prompt can depend on the variables, on the system message, and on whether a tool spoke last.
// So this sets the headers of `format` from the conversation's own start, up to its first answer of each
// kind.
void learn_headers(const Renderer& renderer, const Conversation& conversation, const Rendering& rendering,
                   const std::vector<Turn>& turns, TurnFormat& format);

}  // namespace baton::chat
