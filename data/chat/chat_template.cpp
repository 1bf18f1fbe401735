#include "data/chat/chat_template.h"

#include <algorithm>

#include "data/chat/omissions.h"
#include "data/chat/probes.h"

namespace baton {

struct ChatTemplate::State {
  std::string source;
  std::string name;
  chat::EndTokens end_tokens;
  chat::Renderer renderer;
  chat::TurnFormat turn_format;

  void refuse_omission(std::string_view part) const {
    if (part.empty()) return;
    throw InputError(
        "the chat template {} leaves out {}. Name another template in data.chat_template, such as chatml, "
        "or remove that part from the conversation.",
        name, part);
  }
};

ChatTemplate::ChatTemplate(std::string source, std::string name,
                           std::map<std::string, std::string> special_tokens,
                           std::vector<std::string> end_tokens, const jinja::Limits& limits) {
  jinja::Template program(source, "the chat template " + name);
  State state{std::move(source), std::move(name), chat::EndTokens(std::move(end_tokens), special_tokens),
              chat::Renderer{std::move(program), std::move(special_tokens), limits}};
  chat::learn_message_format(state.renderer);
  state.turn_format = chat::learn_turn_format(state.renderer, state.end_tokens);
  state_ = std::make_shared<const State>(std::move(state));
}

std::string ChatTemplate::render(const Conversation& conversation, bool add_generation_prompt,
                                 std::chrono::sys_seconds now) const {
  chat::Rendering rendering = state_->renderer.render(conversation, add_generation_prompt, now);
  const chat::Omissions omissions = chat::find_omissions(rendering, state_->source);
  state_->refuse_omission(omissions.essential);
  state_->refuse_omission(omissions.context);
  return std::move(rendering.text);
}

ChatTemplate::Marked ChatTemplate::render_for_training(const Conversation& conversation,
                                                       size_t first_counted_message) const {
  const chat::Renderer& renderer = state_->renderer;
  chat::Rendering rendering = renderer.render(conversation, false, kTrainingDate);
  const chat::Omissions omissions = chat::find_omissions(rendering, state_->source);
  state_->refuse_omission(omissions.essential);
  Marked marked{.omitted = omissions.context.empty() ? omissions.incidental : omissions.context};
  if (renderer.program.has_generation_blocks()) {
    marked.counted = chat::counted_blocks(rendering, first_counted_message);
  } else {
    const std::vector<chat::Turn> turns = chat::find_turns(rendering);
    chat::TurnFormat format = state_->turn_format;
    chat::learn_headers(renderer, conversation, rendering, turns, format);
    chat::CountedTurns counted =
        chat::counted_turns(rendering, turns, first_counted_message, format, state_->end_tokens);
    marked.counted = std::move(counted.ranges);
    if (counted.unclosed && marked.omitted.empty()) marked.omitted = "an end token after the last answer";
  }
  marked.text = std::move(rendering.text);
  return marked;
}

const std::string& ChatTemplate::source() const { return state_->source; }
const std::string& ChatTemplate::name() const { return state_->name; }

std::string_view chatml_template() {
  return
#include "chatml.jinja.inc"
      ;
}

}  // namespace baton
