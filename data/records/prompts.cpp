#include "data/records/prompts.h"

#include <algorithm>
#include <ctime>
#include <set>

#include "base/wording.h"
#include "data/formats/chunks.h"

namespace baton {
namespace {

Prompt prompt_of(Record record) {
  if (const auto* text = std::get_if<TextRecord>(&record.content)) return std::string(text->text);
  if (const auto* pair = std::get_if<PairRecord>(&record.content)) return std::string(pair->prompt);
  auto& chat = std::get<ChatRecord>(record.content);
  chat.remove_final_answer();
  if (chat.conversation.messages.empty())
    throw InputError("it has no message to answer. Mend or remove the record.");
  return std::move(chat.conversation);
}

// For a template that tells the model today's date.
std::chrono::sys_seconds local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return std::chrono::sys_seconds(std::chrono::seconds(now + local.tm_gmtoff));
}

}  // namespace

Conversation user_turn(std::string_view text, const std::optional<std::string>& system) {
  ChatRecord chat;
  if (system) chat.append("system", *system);
  chat.append("user", text);
  return std::move(chat.conversation);
}

std::vector<Prompt> read_prompts(const std::filesystem::path& file, const RecordFields& fields,
                                 const Notify& notify) {
  std::vector<Prompt> prompts;
  std::set<std::string> said;
  RecordParser parser(fields, Answers::Optional);
  const auto add = [&](const FileChunk& chunk) {
    if (chunk.format == Format::TfRecord)
      throw InputError("{} holds token ids, and not prompts.", chunk.name);
    if (chunk.format == Format::Text) {
      std::string lines(chunk.bytes);
      std::ranges::replace(lines, '\r', '\n');
      for (const std::string_view line : split_at(lines, '\n')) {
        if (line.find_first_not_of(" \t") != std::string_view::npos) prompts.emplace_back(std::string(line));
      }
      return;
    }
    chunk.for_each_record([&](std::string_view json, const RecordPlace& place) {
      std::optional<Record> record = parser.parse(json, chunk.from_table);
      if (!record) return;
      if (const std::string unused = record->describe_unused(); !unused.empty() && said.insert(unused).second)
        notify(fmt::format("{}, {}: {}", chunk.name, place.text(), unused));
      prompts.push_back(prompt_of(std::move(*record)));
    });
  };
  const ChunkReader reader{.fields = fields,
                           .unreadable = Unreadable::Refuse,
                           .safe_cut = [](std::string_view text) { return text.rfind('\n') + 1; },
                           .emit = add,
                           .notify = notify,
                           .count = [](int64_t) {}};
  reader.read({file});
  if (prompts.empty()) throw InputError("{} holds no prompt.", file.string());
  return prompts;
}

std::vector<Token> PromptEncoder::encode(const Prompt& prompt) {
  std::vector<Token> tokens;
  const auto* chat = std::get_if<Conversation>(&prompt);
  encoder_->encode(chat == nullptr ? std::get<std::string>(prompt)
                                   : format_.template_for(*chat).render(*chat, /*add_generation_prompt=*/true,
                                                                        local_time()),
                   tokens);
  if (chat == nullptr || rules_.begins_conversations) rules_.add_begin(tokens);
  if (tokens.empty() && rules_.end) tokens = {*rules_.end};
  if (tokens.empty()) encoder_->encode("\n", tokens);
  if (tokens.empty()) tokens = {0};
  return tokens;
}

}  // namespace baton
