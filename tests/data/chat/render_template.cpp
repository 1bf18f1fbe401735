// Renders templates for tests/e2e/test_chat_templates.py. It answers each line of JSON with one line.
//
//   {"source": ..., "variables": {...}}                       Runs the bare interpreter.
//   {"source": ..., "special_tokens": ..., "end_tokens": ...}  Loads a chat template for the lines that
//   follow.
//   {"messages": ..., "tools": ..., "variables": ..., "add_generation_prompt": ..., "first": ..., "repeat":
//   ...}

#include <ctime>
#include <iostream>
#include <optional>

#include "base/error.h"
#include "data/chat/chat_template.h"
#include "data/jinja/from_json.h"
#include "data/jinja/template.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

Json interpret(const Json& request) {
  jinja::Runtime runtime(kTrainingDate);
  const jinja::Value variables = jinja::from_json(runtime, request["variables"]);
  const jinja::Template program(request["source"].get<std::string>(), "test");
  return {{"text", program.render(runtime, variables.object<jinja::Dict>().entries).view()}};
}

Json converse(const ChatTemplate& chat, Json& request) {
  const Conversation conversation{request["messages"], request["tools"], request["variables"]};
  if (request.value("add_generation_prompt", false)) return {{"text", chat.render(conversation, true)}};
  const size_t first = request.value("first", size_t{0});
  const int repeat = request.value("repeat", 1);
  ChatTemplate::Marked marked;
  const std::clock_t start = std::clock();
  for (int i = 0; i < repeat; ++i) marked = chat.render_for_training(conversation, first);
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / repeat;
  Json counted = Json::array();
  for (const ByteRange range : marked.counted) counted.push_back({range.begin, range.end});
  return {{"text", marked.text}, {"counted", counted}, {"omitted", marked.omitted}, {"seconds", seconds}};
}

Json answer(Json request, std::optional<ChatTemplate>& chat) {
  try {
    if (request.contains("messages")) return converse(chat.value(), request);
    if (request.contains("variables")) return interpret(request);
    chat.emplace(request["source"], "test", request["special_tokens"], request["end_tokens"]);
    return Json::object();
  } catch (const InputError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace
}  // namespace baton

int main() {
  std::optional<baton::ChatTemplate> chat;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << baton::answer(nlohmann::ordered_json::parse(line), chat).dump() << '\n' << std::flush;
  }
}
