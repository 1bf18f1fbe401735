#pragma once

// Learns how a template behaves by rendering short conversations with it.

#include "data/chat/renderer.h"
#include "data/chat/turns.h"

namespace baton::chat {

// Sets renderer.format.
void learn_message_format(Renderer& renderer);

// A template's variables can change its generation prompt. The parts about tools are left out unless wanted.
TurnFormat learn_turn_format(const Renderer& renderer, const EndTokens& end_tokens,
                             const nlohmann::ordered_json& variables, bool with_tools);

}  // namespace baton::chat
