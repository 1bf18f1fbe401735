#include "data/records/messages.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/wording.h"
#include "data/formats/jsonl.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// ShareGPT's name for a message whose text is the JSON of a tool call.
constexpr std::string_view kCallRole = "function_call";

// An unknown role is refused, because a misspelt "assistant" would never be learnt from.
constexpr std::pair<std::string_view, std::string_view> kRoles[] = {{"user", "user"},
                                                                    {"assistant", "assistant"},
                                                                    {"system", "system"},
                                                                    {"tool", "tool"},
                                                                    {"developer", "developer"},
                                                                    {"ipython", "ipython"},
                                                                    {"environment", "environment"},
                                                                    {"human", "user"},
                                                                    {"gpt", "assistant"},
                                                                    {"chatgpt", "assistant"},
                                                                    {"bing", "assistant"},
                                                                    {"bard", "assistant"},
                                                                    {"bot", "assistant"},
                                                                    {"model", "assistant"},
                                                                    {"function", "tool"},
                                                                    {"observation", "tool"},
                                                                    {"function_response", "tool"},
                                                                    {kCallRole, kCallRole}};

// A message with one of these set to 0 or false is only context.
constexpr const char* kWeightMembers[] = {"weight", "loss", "train", "training"};

Json take(Json& object, const char* member) {
  const auto found = object.find(member);
  if (found == object.end()) return nullptr;
  Json value = std::move(*found);
  object.erase(found);
  return value;
}

// Takes the first of two spellings that the object has.
Json take(Json& object, const char* member, const char* other) {
  Json value = take(object, member);
  return value.is_null() ? take(object, other) : value;
}

// A list as it is, or from its JSON text. One object stands for a list of one.
Json as_list(Json value, std::string_view what) {
  if (value.is_string()) value = parse_nested_json(value.get_ref<const std::string&>()).value_or(value);
  if (value.is_object()) return Json::array({std::move(value)});
  if (value.is_array()) return value;
  throw InputError("{} should be a list, but is {}.", what, excerpt(value.dump()));
}

// Templates expect {"type": "function", "function": {"name": ...}}, of which ShareGPT has only the inner
// part.
Json as_functions(Json list, std::string_view what) {
  for (Json& item : list) {
    if (item.is_string()) item = parse_nested_json(item.get_ref<const std::string&>()).value_or(item);
    if (!item.is_object())
      throw InputError("{} should hold objects, but has {}.", what, excerpt(item.dump()));
    if (item.contains("name") && !item.contains("type")) item = {{"type", "function"}, {"function", item}};
  }
  return list;
}

std::string_view read_role(const Json& role) {
  const std::string name = role.is_string() ? lower_case(role.get_ref<const std::string&>()) : "";
  const auto* known = std::ranges::find(kRoles, name, &std::pair<std::string_view, std::string_view>::first);
  if (known != std::end(kRoles)) return known->second;
  throw InputError("its role is {}, where system, user, assistant or tool is expected.",
                   excerpt(role.dump()));
}

void check_content(const Json& content) {
  if (content.is_string()) return;
  if (!content.is_array())
    throw InputError("its content is {}, where a string or a list of text parts is expected.",
                     excerpt(content.dump()));
  for (const Json& part : content) {
    if (part.is_object() && part.value("type", Json("text")) == "text" &&
        part.value("text", Json()).is_string())
      continue;
    throw InputError(
        R"(its content has the part {}, but Baton trains only on {{"type": "text", "text": "..."}}.)",
        excerpt(part.dump()));
  }
}

// Takes out the members that weigh a message, and returns whether it may be learnt from.
bool take_weight(Json& message) {
  bool counts = true;
  for (const char* member : kWeightMembers) {
    const Json weight = take(message, member);
    if (weight == 0 || weight == false) {
      counts = false;
    } else if (!weight.is_null() && weight != 1 && weight != true) {
      throw InputError("its \"{}\" is {}, where 0 or 1 is expected.", member, excerpt(weight.dump()));
    }
  }
  return counts;
}

// Members other than those that are read here, such as "name" and "reasoning_content", are the template's.
Json read_message(Json& given) {
  const Json role = take(given, "role", "from");
  Json content = take(given, "content", "value");
  Json calls = take(given, "tool_calls", "function_call");
  if (role.is_null()) throw InputError(R"(it has no "role", nor "from".)");
  std::string_view name = read_role(role);
  if (name == kCallRole) {
    calls = std::exchange(content, nullptr);
    name = "assistant";
  }
  if (!calls.is_null()) calls = as_functions(as_list(std::move(calls), "its tool call"), "its tool calls");
  if (content.is_null() && calls.empty()) throw InputError(R"(it has no "content", nor "value".)");
  if (content.is_null()) content = "";
  if (name != "tool" || !content.is_object()) check_content(content);  // A tool may answer with an object.

  Json message = Json::object();
  message.get_ref<Json::object_t&>().reserve(given.size() + 3);
  message["role"] = name;
  message["content"] = std::move(content);
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  for (auto& [member, value] : given.get_ref<Json::object_t&>()) {
    if (!value.is_null()) message[member] = std::move(value);
  }
  return message;
}

}  // namespace

void ChatRecord::append(std::string_view role, std::string_view content) {
  conversation.messages.push_back({{"role", role}, {"content", content}});
  is_answer.push_back(role == "assistant");
}

void ChatRecord::append_list(Json messages, std::string_view field) {
  if (!messages.is_array())
    throw InputError("its field \"{}\" should be a list of messages, but is {}.", field,
                     excerpt(messages.dump()));
  for (size_t i = 0; i < messages.size(); ++i) {
    try {
      if (!messages[i].is_object())
        throw InputError(R"(it is {}, where an object with "role" and "content" is expected.)",
                         excerpt(messages[i].dump()));
      const bool counts = take_weight(messages[i]);
      conversation.messages.push_back(read_message(messages[i]));
      is_answer.push_back(counts && conversation.messages.back()["role"] == "assistant");
    } catch (const InputError& error) {
      throw InputError("message {} of \"{}\" is bad: {} Mend or remove the record.", i + 1, field,
                       error.what());
    }
  }
}

void ChatRecord::append_history(const Json& history) {
  for (const Json& turn : history.is_array() ? history : Json::array({history})) {
    if (!turn.is_array() || turn.size() != 2 || !turn[0].is_string() || !turn[1].is_string()) {
      throw InputError(
          R"(its "history" has {}, where ["a request", "its answer"] is expected. Mend or remove the record.)",
          excerpt(turn.dump()));
    }
    append("user", turn[0].get_ref<const std::string&>());
    append("assistant", turn[1].get_ref<const std::string&>());
  }
}

void ChatRecord::prepend_system(std::string_view content) {
  Json& messages = conversation.messages;
  const Json message{{"role", "system"}, {"content", content}};
  if (!messages.empty() && messages.front() == message) return;
  messages.insert(messages.begin(), message);
  is_answer.insert(is_answer.begin(), false);
}

void ChatRecord::add_tools(Json tools, std::string_view field) {
  const std::string what = fmt::format("its field \"{}\"", field);
  for (Json& tool : as_functions(as_list(std::move(tools), what), what))
    conversation.tools.push_back(std::move(tool));
}

void ChatRecord::remove_final_answer() {
  Json& messages = conversation.messages;
  while (!messages.empty() && messages.back()["role"] == "assistant") messages.erase(messages.size() - 1);
  is_answer.resize(messages.size());
}

}  // namespace baton
