#include "data/records/choices.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <functional>

#include "base/units.h"
#include "base/wording.h"
#include "data/formats/chunks.h"
#include "data/formats/field_list.h"
#include "data/formats/field_names.h"
#include "data/records/prompts.h"
#include "data/token_stream.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

constexpr std::string_view kChoiceFields[] = {"context", "ctx", "choices", "endings", "label"};
constexpr std::string_view kChoiceRecordForm =
    R"(A record looks like {"context": "Ice is", "choices": ["hot", "cold"], "label": 1}.)";

// The fields of one record. Each member throws an InputError that says what is wrong.
class ChoiceRecord {
 public:
  explicit ChoiceRecord(std::span<const JsonField> fields) : fields_(fields) {}

  std::string_view context() const {
    const JsonField& field = find({"context", "ctx"});
    if (!field.text) refuse(field, "a string");
    return *field.text;
  }

  // A cell of a CSV file holds the list as JSON text.
  std::vector<std::string> choices() const {
    const JsonField& field = find({"choices", "endings"});
    const auto list = field.text ? parse_nested_json(*field.text).value_or(nullptr) : field.value;
    if (!list.is_array() || list.size() < 2 || !std::ranges::all_of(list, &nlohmann::ordered_json::is_string))
      refuse(field, "a JSON list of two or more strings");
    return list.get<std::vector<std::string>>();
  }

  // CSV, and HellaSwag on the hub, hold the number as a string.
  size_t label(size_t choices) const {
    const JsonField& field = find({"label"});
    const std::string text = field.text ? plain_name(*field.text) : field.value.dump();
    const char* end = text.data() + text.size();
    double label = -1;
    if (std::from_chars(text.data(), end, label).ptr != end || label < 0 ||
        label >= static_cast<double>(choices) || label != std::floor(label))
      refuse(field, fmt::format("the number of the right choice, from 0 to {}", choices - 1));
    return static_cast<size_t>(label);
  }

 private:
  const JsonField& find(const std::vector<std::string_view>& names) const {
    for (const std::string_view name : names) {
      for (const JsonField& field : fields_) {
        if (is_spelling_of(field.name, name)) return field;
      }
    }
    FieldList found;
    for (const JsonField& field : fields_) found.add(field.name);
    throw InputError("it has no field \"{}\"; it has {}. {}", fmt::join(names, "\" or \""), found.text(),
                     kChoiceRecordForm);
  }

  [[noreturn]] static void refuse(const JsonField& field, std::string_view wanted) {
    throw InputError("its field \"{}\" must be {}, but is {}. Mend or remove the record.", field.name, wanted,
                     field.text ? fmt::format("\"{}\"", excerpt(*field.text)) : excerpt(field.value.dump()));
  }

  std::span<const JsonField> fields_;
};

class ContinuationEncoder {
 public:
  ContinuationEncoder(const Config& config, const Tokenizer& tokenizer)
      : model_(config.model),
        encoder_(tokenizer.encoder()),
        rules_(document_rules(config.data, tokenizer)),
        empty_context_(PromptEncoder(tokenizer, config.data).encode(std::string())) {}

  // The two are tokenized as one text. The spaces between them belong to the choice, as they do in its first
  // token.
  Continuation encode(std::string_view context, std::string_view choice) {
    const auto is_space = [](Character character) { return class_of(character.code) == CharClass::Space; };
    if (choice.empty()) throw InputError("one of its choices is empty. Mend or remove the record.");
    const bool touches =
        !context.empty() && !is_space(last_character(context)) && !is_space(first_character(choice));
    const size_t boundary = context.find_last_not_of(' ') + 1;

    std::vector<Token> tokens;
    std::vector<ByteRange> offsets;
    encoder_->encode(fmt::format("{}{}{}", context, touches ? " " : "", choice), tokens, offsets);
    const int64_t scored =
        std::ranges::count_if(offsets, [&](ByteRange part) { return part.end > boundary; });
    if (scored == 0)
      throw InputError("its choice \"{}\" gives no token. Mend or remove the record.", excerpt(choice));
    rules_.add_begin(tokens);
    if (scored == std::ssize(tokens))
      tokens.insert(tokens.begin(), empty_context_.begin(), empty_context_.end());
    check_token(std::ranges::max(tokens), model_.vocab_size, "it");
    return {std::move(tokens), scored, std::ranges::count_if(choice, std::not_fn(is_continuation))};
  }

  // Drops the start of the context, but not a begin token, until the rest fits. Returns whether it had to.
  bool crop(Continuation& continuation) const {
    std::vector<Token>& tokens = continuation.tokens;
    const int64_t excess = std::ssize(tokens) - (model_.seq_length + 1);
    if (excess <= 0) return false;
    if (continuation.scored > model_.seq_length) {
      throw InputError(
          "one of its choices has {} tokens, and a sample has {}. Raise --seq-length, or remove the record.",
          continuation.scored, model_.seq_length);
    }
    const auto first = tokens.begin() + (tokens.front() == rules_.begin ? 1 : 0);
    tokens.erase(first, first + excess);
    return true;
  }

 private:
  const ModelConfig& model_;
  std::unique_ptr<Encoder> encoder_;
  DocumentRules rules_;
  std::vector<Token> empty_context_;
};

}  // namespace

ChoiceSet read_choices(const std::filesystem::path& file, const Config& config, const Tokenizer& tokenizer,
                       const Notify& notify) {
  const RecordFields fields{.only = kChoiceFields};
  JsonlParser parser([&](std::string_view name) { return is_record_field(name, fields); });
  ContinuationEncoder encoder(config, tokenizer);
  ChoiceSet set;
  int64_t cropped = 0;
  size_t longest = 0;
  const auto add_record = [&](std::string_view json) {
    const auto parsed = parser.parse(json);
    if (!parsed) return;
    const ChoiceRecord record(*parsed);
    const std::string_view context = record.context();
    const std::vector<std::string> choices = record.choices();
    set.questions.push_back({set.continuations.size(), choices.size(), record.label(choices.size())});
    bool is_cropped = false;
    for (const std::string& choice : choices) {
      Continuation& continuation = set.continuations.emplace_back(encoder.encode(context, choice));
      longest = std::max(longest, continuation.tokens.size());
      is_cropped |= encoder.crop(continuation);
    }
    cropped += is_cropped ? 1 : 0;
  };
  const auto add_chunk = [&](FileChunk chunk) {
    if (chunk.format != Format::Jsonl) {
      throw InputError("{} is not read as records. If it is JSONL or CSV, name it *.jsonl or *.csv. {}",
                       chunk.name, kChoiceRecordForm);
    }
    chunk.advice = {};  // It is about training.
    chunk.for_each_record(add_record);
  };
  const ChunkReader reader{.fields = fields,
                           .unreadable = Unreadable::Refuse,
                           .safe_cut = [](std::string_view text) { return text.size(); },
                           .emit = add_chunk,
                           .notify = notify,
                           .count = [](int64_t) {}};
  reader.read({file});
  if (set.questions.empty()) throw InputError("{} holds no record. {}", file.string(), kChoiceRecordForm);
  if (cropped > 0) {
    notify(fmt::format("the context is cropped to its end in {} of {}. To fit all, --seq-length must be {}.",
                       plural(cropped, "record"), file.string(), longest - 1));
  }
  return set;
}

ChoiceAccuracy choice_accuracy(const ChoiceSet& set, std::span<const double> log_likelihoods) {
  if (std::ranges::any_of(log_likelihoods, [](double value) { return std::isnan(value); })) return {NAN, NAN};
  const auto share_right = [&](std::span<const double> scores) {
    const auto right = std::ranges::count_if(set.questions, [&](const ChoiceSet::Question& question) {
      const std::span own = scores.subspan(question.first, question.choices);
      return std::ranges::max_element(own) == own.begin() + question.label;
    });
    return static_cast<double>(right) / static_cast<double>(set.questions.size());
  };
  std::vector<double> per_character(log_likelihoods.begin(), log_likelihoods.end());
  for (size_t i = 0; i < per_character.size(); ++i)
    per_character[i] /= static_cast<double>(set.continuations[i].characters);
  return {share_right(log_likelihoods), share_right(per_character)};
}

}  // namespace baton
