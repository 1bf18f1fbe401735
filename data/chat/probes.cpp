#include "data/chat/probes.h"

#include <algorithm>

namespace baton::chat {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kText = "Probe one";
constexpr std::string_view kCallId = "call12345";  // Mistral's templates insist on nine characters.

Json said(std::string_view role, const Json& content) { return {{"role", role}, {"content", content}}; }
Json question() { return said("user", "Question"); }

Json weather_call(NoContent content = NoContent::EmptyString, bool string_arguments = false) {
  const Json arguments = string_arguments ? Json(R"({"city": "Tromso"})") : Json{{"city", "Tromso"}};
  const Json call = {
      {"id", kCallId}, {"type", "function"}, {"function", {{"name", "weather"}, {"arguments", arguments}}}};
  Json message = {{"role", "assistant"}, {"tool_calls", Json::array({call})}};
  if (content != NoContent::Absent) message["content"] = content == NoContent::Null ? Json() : Json("");
  return message;
}

Json weather_result(const Json& content) {
  return {{"role", "tool"}, {"tool_call_id", kCallId}, {"name", "weather"}, {"content", content}};
}

Conversation with_weather_tool(Json messages) {
  static const Json tools = Json::parse(R"([{"type": "function", "function": {
      "name": "weather", "description": "Tells the weather.", "parameters": {"type": "object",
      "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}}}])");
  return {std::move(messages), tools};
}

// Has tools only if the template fails without them, as those for tool use do.
Conversation accepted_by(const Renderer& renderer, const Json& messages) {
  return renderer.probe({messages}) ? Conversation{messages} : with_weather_tool(messages);
}

// Gives an empty text if the template fails.
std::string text_of(const Renderer& renderer, const Conversation& conversation) {
  const std::optional<Rendering> rendering = renderer.probe(conversation);
  return rendering ? rendering->text : "";
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

Json messages_with(Role role, const Json& content) {
  switch (role) {
    case Role::System:
      return Json::array({said("system", content), question()});
    case Role::User:
      return Json::array({said("user", content)});
    case Role::Assistant:
      return Json::array({question(), said("assistant", content)});
    default:
      return Json::array({question(), weather_call(), weather_result(content)});
  }
}

void learn_content(Renderer& renderer, Role role) {
  const auto render = [&](const Json& content) {
    return text_of(renderer, accepted_by(renderer, messages_with(role, content)));
  };
  const bool reads_string = has(render(kText), kText);
  // A template that prints the whole list, and not each part's text, gives away the field "marker".
  const std::string parts =
      render(Json::array({{{"type", "text"}, {"text", kText}, {"marker", "Printed whole"}},
                          {{"type", "text"}, {"text", "Probe two"}}}));
  const bool reads_first = has(parts, kText) && !has(parts, "Printed whole");
  renderer.format.content[static_cast<size_t>(role)] = {.string = reads_string || !reads_first,
                                                        .parts = reads_first && has(parts, "Probe two")};
}

void learn_tool_calls(Renderer& renderer) {
  std::array<bool, 3> no_content{};
  std::string from_object;
  std::string from_string;
  for (const NoContent form : {NoContent::Absent, NoContent::Null, NoContent::EmptyString}) {
    for (const bool as_string : {false, true}) {
      const std::string text =
          text_of(renderer, with_weather_tool(Json::array({question(), weather_call(form, as_string)})));
      const std::string_view turn =
          std::string_view(text).substr(std::min(text.rfind("Question"), text.size()));
      if (!has(turn, "Tromso") || has(turn, "None")) continue;
      no_content[static_cast<size_t>(form)] = true;
      (as_string ? from_string : from_object) = turn;
    }
  }
  MessageFormat& format = renderer.format;
  format.no_content = no_content == std::array<bool, 3>{} ? std::array{true, false, false} : no_content;
  // An object must not come out as Python's repr, nor a string be quoted a second time.
  const bool reads_object = !from_object.empty() && !has(from_object, "{'city'");
  format.arguments_as_string =
      reads_object ? from_string == from_object : !from_string.empty() && !has(from_string, R"(\"city)");
  format.arguments_as_object = reads_object || !format.arguments_as_string;
}

// The end of the last bytes that came from any of the first `count` messages.
size_t end_of_messages(const Rendering& rendering, size_t count, size_t before = SIZE_MAX) {
  size_t end = 0;
  for (const Piece& piece : rendering.pieces) {
    if (rendering.inputs[piece.origin].message < count && piece.end <= before) end = piece.end;
  }
  return end;
}

// The generation prompt that would stand before `turn`, from the place where the turn starts.
std::optional<std::string> learn_header(const Renderer& renderer, const Conversation& conversation,
                                        const Rendering& rendering, const Turn& turn) {
  const size_t count = turn.message;
  const std::optional<Rendering> prompted = renderer.probe(conversation, true, count);
  if (!prompted) return std::nullopt;
  const std::string_view gap = rendering.view({end_of_messages(rendering, count, turn.begin), turn.begin});
  const std::string_view tail = prompted->view({end_of_messages(*prompted, count), prompted->text.size()});
  if (tail.starts_with(gap)) return std::string(tail.substr(gap.size()));

  // The template closes the last message in another way than an earlier one.
  const std::optional<Rendering> unprompted = renderer.probe(conversation, false, count);
  if (!unprompted) return std::nullopt;
  return std::string(std::ranges::mismatch(prompted->text, unprompted->text).in1, prompted->text.end());
}

// The token that closes the first of `turns`, if it has one.
std::string closing_token(const Rendering& rendering, const std::vector<Turn>& turns,
                          const EndTokens& end_tokens) {
  if (turns.empty()) return "";
  const std::string_view tail = rendering.view({turns[0].data.end, turns[0].end});
  if (!end_tokens.eos().empty() && has(tail, end_tokens.eos())) return end_tokens.eos();
  return std::string(end_tokens.last_in(tail));
}

}  // namespace

void learn_message_format(Renderer& renderer) {
  // Each probe relies on what the earlier ones have found.
  for (const Role role : {Role::User, Role::Assistant, Role::System}) learn_content(renderer, role);
  learn_tool_calls(renderer);
  learn_content(renderer, Role::Tool);
}

TurnFormat learn_turn_format(const Renderer& renderer, const EndTokens& end_tokens) {
  TurnFormat format;
  const Conversation conversation =
      accepted_by(renderer, Json::array({question(), said("assistant", "Answer"), question()}));
  if (const std::optional<Rendering> rendering = renderer.probe(conversation)) {
    const std::vector<Turn> turns = find_turns(*rendering);
    learn_headers(renderer, conversation, *rendering, turns, format);
    format.end_token = closing_token(*rendering, turns, end_tokens);
    format.closed_by_next = format.end_token.empty();
  }
  if (const auto rendering = renderer.probe(with_weather_tool(Json::array({question(), weather_call()})))) {
    format.tool_call_end_token = closing_token(*rendering, find_turns(*rendering), end_tokens);
  }
  return format;
}

void learn_headers(const Renderer& renderer, const Conversation& conversation, const Rendering& rendering,
                   const std::vector<Turn>& turns, TurnFormat& format) {
  for (const Role previous : {Role::User, Role::Tool}) {
    const auto turn = std::ranges::find_if(turns, [&](const Turn& one) {
      return one.message > 0 && rendering.roles[one.message - 1] == previous;
    });
    if (turn == turns.end()) continue;
    if (std::optional<std::string> header = learn_header(renderer, conversation, rendering, *turn)) {
      (previous == Role::User ? format.header : format.header_after_tool) = std::move(*header);
    }
  }
}

}  // namespace baton::chat
