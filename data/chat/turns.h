#pragma once

// Finds the assistant's turns in a rendered conversation, and the bytes of them that count in the loss.

#include <string>
#include <string_view>
#include <vector>

#include "data/chat/renderer.h"

namespace baton::chat {

// All that the template wrote for an assistant's message, with the header and any filler. That is one
// iteration of its loop, up to the text of any other message that the same iteration wrote.
struct Turn : ByteRange {
  size_t message;
  ByteRange
      data;  // From the first to the last byte that came from the message. Without any, empty at the end.
  bool followed = false;  // The same iteration goes on with another message.
};

// In the order of the text.
std::vector<Turn> find_turns(const Rendering& rendering);

// The tokens that may close a turn.
class EndTokens {
 public:
  EndTokens(std::vector<std::string> tokens, const std::map<std::string, std::string>& special_tokens);

  const std::string& eos() const { return eos_; }
  // Each gives a view of `text`, which is empty if there is no such token.
  std::string_view at_start_of(std::string_view text) const;
  std::string_view last_in(std::string_view text) const;

 private:
  std::vector<std::string> tokens_;  // Sorted.
  std::string eos_;
};

// How a template starts and ends an assistant's turn. What it does not have is empty.
struct TurnFormat {
  std::string header;  // The generation prompt.
  std::string header_after_tool;
  std::string end_token;
  std::string tool_call_end_token;
  bool closed_by_next = false;  // A turn has no end token of its own.
};

struct CountedTurns {
  std::vector<ByteRange> ranges;  // Each turn from after its header through its end token.
  bool unclosed = false;          // Nothing at all ends the last one, so it cannot teach the model to stop.
};
CountedTurns counted_turns(const Rendering& rendering, const std::vector<Turn>& turns, size_t first_message,
                           const TurnFormat& format, const EndTokens& end_tokens);

// What the {% generation %} blocks wrote.
std::vector<ByteRange> counted_blocks(const Rendering& rendering, size_t first_message);

}  // namespace baton::chat
