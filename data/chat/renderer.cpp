#include "data/chat/renderer.h"

#include "data/chat/variables.h"

namespace baton::chat {
namespace {

Rendering render_in(jinja::Runtime& runtime, const Renderer& renderer, const Conversation& conversation,
                    bool add_generation_prompt, size_t message_count) {
  Rendering rendering;
  Variables variables(runtime, renderer.format, rendering);
  for (const auto& [name, token] : renderer.special_tokens)
    variables.set(name, jinja::Value::borrow(runtime, token));
  try {
    variables.add(conversation, message_count);
  } catch (const InputError& error) {
    throw InputError("the conversation cannot be given to a chat template: {}.", error.what());
  }
  variables.set("add_generation_prompt", jinja::Value::boolean(add_generation_prompt));

  const jinja::Value text = renderer.program.render(runtime, variables.entries());
  rendering.text = text.view();
  rendering.pieces.reserve(4 * rendering.inputs.size());
  size_t at = 0;
  text.for_each_span([&](std::string_view bytes, jinja::Provenance provenance) {
    rendering.pieces.push_back({{at, at + bytes.size()}, provenance});
    rendering.inputs[provenance.origin].bytes_written += bytes.size();
    at += bytes.size();
  });
  return rendering;
}

}  // namespace

Rendering Renderer::render(const Conversation& conversation, bool add_generation_prompt,
                           std::chrono::sys_seconds now) const {
  jinja::Runtime runtime(now, limits);
  return render_in(runtime, *this, conversation, add_generation_prompt, SIZE_MAX);
}

std::optional<Rendering> Renderer::probe(const Conversation& conversation, bool add_generation_prompt,
                                         size_t message_count) const {
  // With low limits, all probes of a template that never ends take less time than one rendering.
  constexpr int kShare = 64;
  jinja::Runtime runtime(kTrainingDate, {limits.steps / kShare, limits.memory / kShare, limits.string_size});
  try {
    return render_in(runtime, *this, conversation, add_generation_prompt, message_count);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace baton::chat
