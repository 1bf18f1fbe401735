#include "data/records/record.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/wording.h"
#include "data/formats/field_list.h"
#include "data/formats/field_names.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// These only label a record, so leaving them out needs no notice. pandas writes a column without a name.
constexpr std::string_view kLabelFields[] = {
    "", "id", "idx", "index", "uuid", "prompt_id", "source", "category", "meta", "metadata", "unnamed: 0"};

// Corpora of text have all sorts of fields about each document. These make the text a question.
constexpr std::string_view kAnswerFields[] = {"answer",   "chosen",  "reply", "response",
                                              "solution", "summary", "target"};

// Numbers are mostly statistics, but these say whether an example should be learnt at all.
constexpr std::string_view kRatingFields[] = {"label", "mask", "rating", "reward", "score", "weight"};

// The objects in one column of a table all have the same members, and null in those that they do not use.
void remove_null_members(Json& value) {
  if (!value.is_structured()) return;
  for (auto child = value.begin(); child != value.end();) {
    remove_null_members(*child);
    child = value.is_object() && child->is_null() ? value.erase(child) : std::next(child);
  }
}

// Reads one record, and remembers which of its fields it has used.
class RecordReader {
 public:
  RecordReader(std::span<JsonField> fields, const RecordFields& names, Answers answers, bool from_table)
      : fields_(fields),
        names_(names),
        needs_answer_(answers == Answers::Required),
        from_table_(from_table) {}

  Record read() {
    Record record{read_content()};
    const bool is_text = std::holds_alternative<TextRecord>(record.content);
    for (const JsonField& field : fields_) {
      if (std::ranges::count(used_, &field) == 0 &&
          (is_text ? belongs_to_text(field) : belongs_to_example(field)))
        record.unused.push_back(field.name);
    }
    return record;
  }

 private:
  using Content = decltype(Record::content);

  static bool belongs_to_text(const JsonField& field) {
    return field.has_content &&
           (field.text || field.value.is_structured() || is_spelling_of_any(field.name, kAnswerFields));
  }

  static bool belongs_to_example(const JsonField& field) {
    if (field.has_content) return !is_spelling_of_any(field.name, kLabelFields);
    return !field.is_null && is_spelling_of_any(field.name, kRatingFields);
  }

  Content read_content() {
    const JsonField* text = find(names_.text);
    const bool has_pair = find(names_.prompt) != nullptr && find(names_.completion) != nullptr;
    if (has_content(names_.text) && names_.text_before_pair) return read_text();
    if (has_pair && (has_content(names_.prompt) || has_content(names_.completion))) return read_pair();
    if (has_content(names_.text) && names_.text_before_chat) return read_text();
    for (const std::string_view name : kMessageFields) {
      if (has_content(name) && (holds_list(*find(name)) || text == nullptr)) return read_conversation(name);
    }
    if (has_content("instruction") && (find("output") != nullptr || !needs_answer_)) return read_alpaca();
    if (!needs_answer_ && has_content(names_.prompt)) return read_pair();
    if (text != nullptr) return read_text();
    if (has_pair || (!needs_answer_ && find(names_.prompt) != nullptr)) return read_pair();
    if (find("instruction") != nullptr && find("output") != nullptr) return read_alpaca();
    for (const std::string_view name : kMessageFields) {
      if (find(name) != nullptr) return read_conversation(name);
    }
    refuse_fields();
  }

  // A config names the column of its conversations as it names that of its text.
  Content read_text() {
    const Json& value = find(names_.text)->value;
    if (value.is_array() && !value.empty() && value.front().is_object())
      return read_conversation(names_.text);
    return TextRecord{take_text(names_.text)};
  }

  Content read_pair() {
    if (!holds_messages(names_.prompt) && !holds_messages(names_.completion))
      return PairRecord{take_text(names_.prompt), take_answer(names_.completion)};
    ChatRecord chat = start_chat();
    const auto append = [&](const std::string& name, std::string_view role) {
      if (holds_messages(name)) return chat.append_list(take_json(name), name);
      if (has_content(name)) chat.append(role, take_text(name));
    };
    append(names_.prompt, "user");
    chat.is_answer.assign(chat.is_answer.size(), false);
    append(names_.completion, "assistant");
    return finish_chat(std::move(chat));
  }

  Content read_conversation(std::string_view name) {
    ChatRecord chat = start_chat();
    chat.append_list(take_json(name), name);
    return finish_chat(std::move(chat));
  }

  Content read_alpaca() {
    ChatRecord chat = start_chat();
    if (has_content("history")) chat.append_history(take_json("history"));
    std::string request(take_text("instruction"));
    if (has_content("input") && !request.empty()) request += '\n';
    chat.append("user", request.append(take_text("input")));
    if (find("output") != nullptr) chat.append("assistant", take_answer("output"));
    return finish_chat(std::move(chat));
  }

  ChatRecord start_chat() {
    ChatRecord chat;
    for (const char* name : {"tools", "functions"}) {
      if (has_content(name)) chat.add_tools(take_json(name), name);
    }
    Json& variables = chat.conversation.variables;
    if (has_content("chat_template_kwargs")) variables = take_json("chat_template_kwargs");
    if (!variables.is_null() && !variables.is_object())
      throw InputError("its field \"chat_template_kwargs\" is not an object. Mend or remove the record.");
    if (has_content("documents")) variables["documents"] = take_json("documents");
    return chat;
  }

  ChatRecord finish_chat(ChatRecord chat) {
    if (has_content("system")) chat.prepend_system(take_text("system"));
    return chat;
  }

  // The field of that exact name if there is one, as the last of several. Null counts as absent.
  JsonField* find(std::string_view name) const {
    JsonField* found = nullptr;
    for (JsonField& field : fields_) {
      if (field.name == name || (found == nullptr && is_spelling_of(field.name, name))) found = &field;
    }
    return found == nullptr || found->is_null ? nullptr : found;
  }

  // A number is content too, so that it is refused and not left out.
  bool has_content(std::string_view name) const {
    const JsonField* field = find(name);
    return field != nullptr && (field->has_content || field->value.is_number() || field->value.is_boolean());
  }

  static bool holds_list(const JsonField& field) {
    return field.value.is_array() || field.text.value_or("").starts_with('[');
  }

  // A cell of a CSV file can hold messages only as JSON text.
  bool holds_messages(std::string_view name) const {
    const JsonField* field = find(name);
    if (field == nullptr || !holds_list(*field)) return false;
    if (!field->text) return true;
    const Json list = from_table_ ? parse_nested_json(*field->text).value_or(Json()) : Json();
    return !list.empty() && list.front().contains("role");
  }

  std::string_view take_text(std::string_view name) {
    const JsonField* field = find(name);
    if (field == nullptr) return {};
    used_.push_back(field);
    if (field->text) return *field->text;
    throw InputError("its field \"{}\" is not a string, but {}. Mend or remove the record.", name,
                     excerpt(field->value.dump()));
  }

  std::string_view take_answer(std::string_view name) {
    if (needs_answer_) return take_text(name);
    used_.push_back(find(name));
    return {};
  }

  Json take_json(std::string_view name) {
    JsonField& field = *find(name);
    used_.push_back(&field);
    if (!field.text) {
      if (from_table_) remove_null_members(field.value);
      return std::move(field.value);
    }
    if (field.text->empty()) return Json::array();
    if (auto value = parse_nested_json(*field.text)) return std::move(*value);
    throw InputError(
        "its field \"{}\" should be a list, or the JSON text of one, but is the string \"{}\". Python's own "
        "way of printing a list is not JSON; save such data as JSONL or Parquet.",
        name, excerpt(*field.text));
  }

  [[noreturn]] void refuse_fields() const {
    FieldList found;
    for (const JsonField& field : fields_) {
      const std::array needed{std::string_view(names_.text),       std::string_view(names_.prompt),
                              std::string_view(names_.completion), std::string_view("messages"),
                              std::string_view("instruction"),     std::string_view("output")};
      if (field.is_null && is_spelling_of_any(field.name, needed))
        throw InputError("its field \"{}\" is not a string, but null. Mend or remove the record.",
                         field.name);
      found.add(field.name);
    }
    throw InputError(
        "it has no field \"{}\", \"messages\" or \"conversations\", nor both \"{}\" and \"{}\", nor both "
        "\"instruction\" and \"output\"; {} {}. Name the right ones with data.text_field, or "
        "data.prompt_field and data.completion_field (for a command without a config, --text-field and so "
        "on).",
        names_.text, names_.prompt, names_.completion, from_table_ ? "its columns are" : "it has",
        found.text());
  }

  std::span<JsonField> fields_;
  const RecordFields& names_;
  bool needs_answer_;
  bool from_table_;
  std::vector<const JsonField*> used_;
};

}  // namespace

std::string Record::describe_unused() const {
  if (unused.empty()) return {};
  constexpr const char* kKinds[] = {"a text", "a prompt and a completion", "a conversation"};
  FieldList list;
  for (const std::string_view name : unused) list.add(name);
  return fmt::format("it is read as {}, so here and in records like it, {} {} left out.",
                     kKinds[content.index()], list.text(), unused.size() == 1 ? "is" : "are");
}

RecordParser::RecordParser(RecordFields fields, Answers answers)
    : fields_(std::move(fields)),
      answers_(answers),
      parser_([names = fields_](std::string_view name) { return is_record_field(name, names); }) {}

std::optional<Record> RecordParser::parse(std::string_view json, bool from_table) {
  const auto fields = parser_.parse(json);
  if (!fields) return std::nullopt;
  return RecordReader(*fields, fields_, answers_, from_table).read();
}

}  // namespace baton
