#include "data/chat/renderer.h"

#include "data/chat/variables.h"

namespace baton::chat {

Rendering Renderer::render(const Conversation& conversation, const RenderOptions& options) const {
  jinja::Runtime runtime(options.limits);
  runtime.now = options.now;
  Rendering rendering;
  Variables variables(runtime, format, rendering);
  for (const auto& [name, token] : special_tokens) variables.set(name, jinja::Value::borrow(runtime, token));
  variables.add(conversation);
  variables.set("add_generation_prompt", jinja::Value::boolean(options.add_generation_prompt));

  const jinja::Value text = program.render(runtime, variables.entries());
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

std::optional<Rendering> Renderer::probe(const Conversation& conversation, bool add_generation_prompt) const {
  // The limits are low, so that all probes of a template that never ends take less time than one rendering.
  constexpr jinja::Limits kLimits{
      .steps = 500'000, .memory = size_t{4} << 20, .string_size = size_t{1} << 20};
  try {
    return render(conversation, {.add_generation_prompt = add_generation_prompt, .limits = kLimits});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace baton::chat
