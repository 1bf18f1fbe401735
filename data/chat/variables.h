#pragma once

// Turns a conversation into a template's variables, with each message in a form that the template reads.

#include <forward_list>
#include <span>

#include "data/chat/renderer.h"

namespace baton::chat {

class Variables {
 public:
  // Fills in the inputs and roles of `rendering`.
  Variables(jinja::Runtime& runtime, const MessageFormat& format, Rendering& rendering)
      : runtime_(runtime), format_(format), rendering_(rendering) {}

  // The arguments must outlive the variables.
  void set(std::string_view name, jinja::Value value);
  void add(const Conversation& conversation, size_t message_count);

  std::span<const jinja::Entry> entries() const { return entries_; }

 private:
  using Json = nlohmann::ordered_json;

  int32_t new_origin(Input::Type type, size_t index = 0);
  jinja::Value input(const Json& json, Input::Type type, size_t index = 0);
  jinja::Value inputs(const Json& list, Input::Type type);
  jinja::Value message(const Json& json);
  std::optional<jinja::Value> no_content(NoContent given, Role role);
  jinja::Value content(const Json& json, Role role);
  jinja::Value text_part(jinja::Value text);
  jinja::Value tool_call(const Json& json, size_t index);
  jinja::Value arguments(const Json& json, int32_t origin);

  jinja::Runtime& runtime_;
  const MessageFormat& format_;
  Rendering& rendering_;
  jinja::Array<jinja::Entry> entries_;
  size_t message_ = kNoMessage;  // The one that is being converted.
  std::forward_list<Json> parsed_arguments_;
};

}  // namespace baton::chat
