#include "data/chat/variables.h"

#include "base/json_check.h"
#include "base/wording.h"
#include "data/jinja/from_json.h"
#include "data/jinja/print.h"
#include "data/jinja/strings.h"

namespace baton::chat {

using jinja::Array;
using jinja::Dict;
using jinja::Kind;
using jinja::Value;

namespace {

const nlohmann::ordered_json* member(const nlohmann::ordered_json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

const nlohmann::ordered_json& empty_string() {
  static const nlohmann::ordered_json json = "";
  return json;
}

// The text of a part of a message's content, or null if it is not text.
const nlohmann::ordered_json* text_of_part(const nlohmann::ordered_json& part) {
  if (part.is_string()) return &part;
  const auto* text = member(part, "text");
  return text != nullptr && text->is_string() ? text : nullptr;
}

}  // namespace

Role role_named(std::string_view name) {
  if (name == "assistant") return Role::Assistant;
  if (name == "system" || name == "developer") return Role::System;
  return name == "tool" || name == "ipython" ? Role::Tool : Role::User;
}

void Variables::set(std::string_view name, Value value) {
  entries_.push(runtime_, {Value::borrow(runtime_, name), value});
}

void Variables::add(const Conversation& conversation, size_t message_count) {
  if (!conversation.messages.is_array() || conversation.messages.empty()) {
    throw InputError("it must be a list of at least one message");
  }
  message_count = std::min(message_count, conversation.messages.size());
  rendering_.inputs.reserve(2 * message_count + 1);
  rendering_.inputs.emplace_back();
  set("tools", Value::none());
  set("documents", Value::none());
  if (conversation.variables.is_object()) {
    for (const auto& [name, value] : conversation.variables.get_ref<const Json::object_t&>()) {
      set(name,
          name == "documents" ? inputs(value, Input::Type::Document) : jinja::from_json(runtime_, value));
    }
  }
  if (!conversation.tools.empty()) set("tools", inputs(conversation.tools, Input::Type::Tool));

  Array<Value> messages;
  messages.reserve(runtime_, message_count);
  for (message_ = 0; message_ < message_count; ++message_) {
    messages.push(runtime_, message(conversation.messages[message_]));
  }
  set("messages", Value::list(messages));
}

int32_t Variables::new_origin(Input::Type type, size_t index) {
  rendering_.inputs.push_back({.type = type, .message = message_, .index = index});
  return static_cast<int32_t>(rendering_.inputs.size() - 1);
}

Value Variables::input(const Json& json, Input::Type type, size_t index) {
  const Value value = jinja::from_json(runtime_, json, new_origin(type, index));
  Input& added = rendering_.inputs.back();
  if (value.is_string()) added.text = value.view();
  // Only strings keep their provenance, and an object's keys are strings.
  const bool has_keys = json.is_array() ? !json.empty() && json[0].is_object() && !json[0].empty()
                                        : json.is_object() && !json.empty();
  added.blank = !has_keys && jinja::leading_space(added.text) == added.text.size();
  return value;
}

Value Variables::inputs(const Json& list, Input::Type type) {
  if (!list.is_array()) return input(list, type);
  Array<Value> items;
  for (const Json& item : list) items.push(runtime_, input(item, type, items.size));
  return Value::list(items);
}

Value Variables::message(const Json& json) {
  const Json* role_name = member(json, "role");
  if (role_name == nullptr || !role_name->is_string()) {
    throw InputError("message {} must be an object with a \"role\"", message_ + 1);
  }
  const Role role = rendering_.roles.emplace_back(role_named(role_name->get_ref<const std::string&>()));
  const Json* calls = member(json, "tool_calls");
  const bool has_calls = calls != nullptr && !calls->empty();
  if (has_calls && !calls->is_array())
    throw InputError("the tool_calls of message {} must be a list", message_ + 1);

  Dict* fields = runtime_.make(Dict{.label = static_cast<int32_t>(message_ + 1)});
  const auto add_field = [&](std::string_view key, const std::optional<Value>& value) {
    if (value) fields->entries.push(runtime_, {Value::borrow(runtime_, key), *value});
  };
  const auto add_no_content = [&](NoContent given) {
    add_field("content", has_calls ? no_content(given, role) : content(empty_string(), role));
  };
  // A table gives each message the fields of all others, as nulls. Templates would take them for present.
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (&value == role_name) {
      add_field(key, jinja::from_json(runtime_, value));
    } else if (key == "content") {
      if (value.is_null()) {
        add_no_content(NoContent::Null);
      } else if (value == empty_string() || (value.is_array() && value.empty() && role != Role::Tool)) {
        add_no_content(NoContent::EmptyString);
      } else {
        add_field(key, content(value, role));
      }
    } else if (&value == calls && has_calls) {
      Array<Value> items;
      for (const Json& call : value) items.push(runtime_, tool_call(call, items.size));
      add_field(key, Value::list(items));
    } else if (&value != calls && !value.is_null()) {
      const bool reasoning = key == "reasoning_content" || key == "reasoning" || key == "thinking";
      add_field(key, input(value, reasoning ? Input::Type::Reasoning : Input::Type::OtherField));
    }
  }
  if (member(json, "content") == nullptr) add_no_content(NoContent::Absent);
  return {Kind::Dict, fields};
}

std::optional<Value> Variables::no_content(NoContent given, Role role) {
  const auto& accepted = format_.no_content;
  if (!accepted[static_cast<size_t>(given)])
    given = static_cast<NoContent>(std::ranges::find(accepted, true) - accepted.begin());
  if (given == NoContent::Absent) return std::nullopt;
  return given == NoContent::Null ? Value::none() : content(empty_string(), role);
}

Value Variables::content(const Json& json, Role role) {
  const MessageFormat::Content accepted = format_.content[static_cast<size_t>(role)];
  const auto as_one_text = [&](Value text) {
    return accepted.string ? text : Value::list({runtime_.make(text_part(text)), 1});
  };
  if (json.is_string()) return as_one_text(input(json, Input::Type::Content));

  const auto other = json.is_array() ? std::ranges::find(json, nullptr, text_of_part) : json.begin();
  if (role == Role::Tool && (other != json.end() || json.empty() || json[0].is_string())) {
    return input(json, Input::Type::Content);  // A tool's result may be any JSON.
  }
  if (!json.is_array() || other != json.end()) {
    throw InputError(
        "the content of message {} must be a string or a list of text parts, but it has {}", message_ + 1,
        excerpt((json.is_array() ? *other : json).dump(-1, ' ', false, Json::error_handler_t::replace)));
  }

  Array<Value> parts;
  jinja::StringBuilder joined(runtime_);
  for (const Json& part : json) {
    const Value text = input(*text_of_part(part), Input::Type::Content);
    if (!accepted.parts) {
      joined.append(text);
      continue;
    }
    parts.push(runtime_, part.is_object() && part.contains("type") ? jinja::from_json(runtime_, part)
                                                                   : text_part(text));
    parts.end()[-1].object<Dict>().set(runtime_, Value::borrow(runtime_, "text"), text);
  }
  return accepted.parts ? Value::list(parts) : as_one_text(joined.finish());
}

Value Variables::text_part(Value text) {
  Dict* part = runtime_.make(Dict{});
  part->entries.push(runtime_, {Value::borrow(runtime_, "type"), Value::borrow(runtime_, "text")});
  part->entries.push(runtime_, {Value::borrow(runtime_, "text"), text});
  return {Kind::Dict, part};
}

Value Variables::tool_call(const Json& json, size_t index) {
  const Value call = input(json, Input::Type::ToolCall, index);
  const Json* wrapped = member(json, "function");
  const Json* given = member(wrapped != nullptr ? *wrapped : json, "arguments");
  if (given == nullptr) return call;
  if (given->is_string() ? format_.arguments_as_string : format_.arguments_as_object) return call;
  const Value function = wrapped != nullptr ? *call.object<Dict>().find(runtime_, "function") : call;
  const auto origin = static_cast<int32_t>(rendering_.inputs.size() - 1);
  function.object<Dict>().set(runtime_, Value::borrow(runtime_, "arguments"), arguments(*given, origin));
  return call;
}

// Converts an object to a string, or a string to an object.
Value Variables::arguments(const Json& json, int32_t origin) {
  if (!json.is_string()) {
    return Value::borrow(runtime_, jinja::to_json(runtime_, jinja::from_json(runtime_, json)).view(), origin);
  }
  const auto& text = json.get_ref<const std::string&>();
  if (jinja::leading_space(text) == text.size()) return {Kind::Dict, runtime_.make(Dict{})};
  if (find_json_fault(text, {.depth = 100, .keys_per_object = 10'000})) {
    throw InputError("the arguments of a tool call in message {} must be valid JSON, but they are \"{}\"",
                     message_ + 1, excerpt(text));
  }
  const Json& parsed = parsed_arguments_.emplace_front(Json::parse(text));
  return jinja::from_json(runtime_, parsed, origin);
}

}  // namespace baton::chat
