#include "data/records/example_encoder.h"

#include <algorithm>

#include "base/error.h"
#include "base/wording.h"

namespace baton {
namespace {

bool is_blank(const nlohmann::ordered_json& value) {
  return value.is_string() ? value.get_ref<const std::string&>().empty() : value.empty();
}

// What the template says that it left out, or else a member of a message whose name it does not know.
std::string find_omitted(const Conversation& conversation, const ChatTemplate& chat_template,
                         std::string reported) {
  if (!reported.empty()) return reported;
  for (const auto& message : conversation.messages) {
    for (const auto& [name, value] : message.get_ref<const nlohmann::ordered_json::object_t&>()) {
      if (name == "role" || name == "content" || name.ends_with("id") || is_blank(value)) continue;
      if (name != "tool_calls" && chat_template.source().find(name) == std::string::npos)
        return fmt::format("a message's \"{}\"", excerpt(name));
    }
  }
  return {};
}

// A template counts all turns from some message on. Where the messages that count have gaps, each run of
// them gets what counts from its first message on, less what counts after its last.
ChatTemplate::Marked render_counting(const ChatTemplate& chat_template, const Conversation& conversation,
                                     const std::vector<bool>& is_counted) {
  const auto from = [&](size_t message) { return chat_template.render_for_training(conversation, message); };
  const auto is_context = [&](size_t i) {
    return !is_counted[i] && conversation.messages[i]["role"] == "assistant";
  };
  std::vector<ByteRange> counted;
  for (size_t first = 0, end = 0;; first = end) {
    while (end < is_counted.size() && !is_context(end)) ++end;
    if (end == is_counted.size()) {
      ChatTemplate::Marked marked = from(first);
      marked.counted.insert(marked.counted.begin(), counted.begin(), counted.end());
      return marked;
    }
    if (std::count(is_counted.begin() + first, is_counted.begin() + end, true) > 0) {
      const std::vector<ByteRange> later = from(end).counted;
      const size_t limit = later.empty() ? SIZE_MAX : later.front().begin;
      for (const ByteRange& range : from(first).counted) {
        if (range.begin < limit) counted.push_back({range.begin, std::min(range.end, limit)});
      }
    }
    ++end;
  }
}

}  // namespace

bool DocumentRules::add_begin(std::vector<Token>& tokens, size_t first) const {
  if (!begin || (first < tokens.size() && tokens[first] == *begin)) return false;
  tokens.insert(tokens.begin() + first, *begin);
  return true;
}

DocumentRules document_rules(const DataConfig& data, const Tokenizer& tokenizer) {
  DocumentRules rules{
      .end = tokenizer.end_of_text(), .train_on = data.train_on, .template_name = data.chat_template};
  if (!data.add_bos) {
    rules.begin = tokenizer.begin_of_text();
  } else if (*data.add_bos) {
    rules.begin = tokenizer.settings().begin_token;
    rules.begins_conversations = true;
    if (!rules.begin)
      throw InputError("data.add_bos is true, but the tokenizer has no begin token. Leave the key out.");
  }
  return rules;
}

const EncodedExample& ExampleEncoder::encode(const PairRecord& pair) {
  const std::string text = std::string(pair.prompt).append(pair.completion);
  std::vector<ByteRange> answers;
  if (!pair.completion.empty()) answers.push_back({pair.prompt.size(), text.size()});
  tokenize(text, answers, /*may_add_begin=*/true);
  const auto spans_both = [&](ByteRange token) {
    return token.begin < pair.prompt.size() && token.end > pair.prompt.size();
  };
  if (pair.prompt.ends_with(' ') && std::ranges::any_of(offsets_, spans_both)) {
    example_.remarks.emplace_back(
        "the prompt's last space joins the completion's first token. `baton generate` allows for that in a "
        "run, but give an export such prompts without the space.");
  }

  const bool has_end = !example_.tokens.empty() && example_.counted.back() != 0 &&
                       std::ranges::count(tokenizer_.settings().end_tokens, example_.tokens.back()) > 0;
  if (rules_.end && !has_end) {
    example_.counted.push_back(example_.tokens.empty() ? 0 : 1);
    example_.tokens.push_back(*rules_.end);
  }
  return example_;
}

const EncodedExample& ExampleEncoder::encode(const ChatRecord& chat) {
  std::vector<bool> is_counted = chat.is_answer;
  if (rules_.train_on == TrainOn::Last) {
    const auto last = std::find(is_counted.rbegin(), is_counted.rend(), true);
    if (last != is_counted.rend()) std::fill(last + 1, is_counted.rend(), false);
  }
  const ChatTemplate& chat_template = format_.template_for(chat.conversation);
  auto [text, answers, omitted] = render_counting(chat_template, chat.conversation, is_counted);
  tokenize(text, answers, rules_.begins_conversations);
  omitted = find_omitted(chat.conversation, chat_template, std::move(omitted));
  if (!omitted.empty()) example_.remarks.push_back(fmt::format("the chat template leaves out {}.", omitted));
  if (!answers.empty() && !counts_special_token()) {
    example_.remarks.emplace_back(
        "no special token ends an answer, so the model cannot learn to stop. If the chat template writes one "
        "that the vocabulary lacks, name it in data.add_tokens.");
  }
  return example_;
}

bool ExampleEncoder::counts_special_token() {
  if (special_tokens_.empty()) {
    special_tokens_ = tokenizer_.settings().end_tokens;
    for (const std::string& text : tokenizer_.settings().special_texts)
      encoder_.encode(text, special_tokens_);
    std::ranges::sort(special_tokens_);
  }
  for (size_t i = example_.tokens.size(); i-- > 0;) {
    if (example_.counted[i] != 0 && std::ranges::binary_search(special_tokens_, example_.tokens[i]))
      return true;
  }
  return false;
}

void ExampleEncoder::tokenize(std::string_view text, const std::vector<ByteRange>& answers,
                              bool may_add_begin) {
  auto& [tokens, counted, remarks] = example_;
  tokens.clear();
  counted.clear();
  remarks.clear();
  offsets_.clear();
  encoder_.encode(text, tokens, offsets_);

  auto answer = answers.begin();
  for (const ByteRange& token : offsets_) {
    while (answer != answers.end() && answer->end <= token.begin) ++answer;
    const bool overlaps = answer != answers.end() && std::max(token.end, token.begin + 1) > answer->begin;
    counted.push_back(overlaps || rules_.train_on == TrainOn::All ? 1 : 0);
  }
  if (may_add_begin && rules_.add_begin(tokens)) counted.insert(counted.begin(), 0);
  if (!counted.empty()) counted.front() = 0;
}

}  // namespace baton
