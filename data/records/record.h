#pragma once

// What a record holds. Its fields tell its kind:
//
//   prompt, completion            a pair of strings, or a conversation if either is a list of messages
//   messages, or conversations    a conversation, in OpenAI's or in ShareGPT's spelling
//   instruction, output           a conversation, in Alpaca's spelling
//   text                          a text
//
// Of several kinds, a record is the first that it has content for.

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "data/formats/jsonl.h"
#include "data/records/messages.h"

namespace baton {

struct TextRecord {
  std::string_view text;
};

struct PairRecord {
  std::string_view prompt;
  std::string_view completion;
};

struct Record {
  std::variant<TextRecord, PairRecord, ChatRecord> content;
  // Fields that may belong to the example, but are no part of `content`.
  std::vector<std::string_view> unused;

  std::string describe_unused() const;  // For a notice. Empty if there are none.
};

// Records that a model is to answer need no completion, and no output.
enum class Answers { Required, Optional };

// One for each thread.
class RecordParser {
 public:
  explicit RecordParser(RecordFields fields, Answers answers = Answers::Required);

  // Nothing for a blank line. The result lasts until the next call. Throws an InputError that says what is
  // wrong; the caller knows where. `json` must be padded as for JsonlParser.
  std::optional<Record> parse(std::string_view json, bool from_table);

 private:
  RecordFields fields_;
  Answers answers_;
  JsonlParser parser_;
};

}  // namespace baton
