#pragma once

// Tokenizes an example as one text, and finds the tokens that count in the loss: those that overlap an
// answer.

#include <baton/config.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/records/chat_format.h"
#include "data/records/record.h"

namespace baton {

// The special tokens that go around a document, and what counts in it.
struct DocumentRules {
  std::optional<Token> begin;         // Goes first, unless the document starts with it.
  bool begins_conversations = false;  // By default a conversation has only what its template writes.
  std::optional<Token> end;           // Follows a text, and a completion that has no end token yet.
  TrainOn train_on = TrainOn::Assistant;
  std::string template_name;  // For messages: what data.chat_template calls the default template.

  // Gives the tokens from `first` on a begin token if they need one. Returns whether it has added one.
  bool add_begin(std::vector<Token>& tokens, size_t first = 0) const;
};

// Throws InputError if `data.add_bos` asks for a token that the tokenizer lacks.
DocumentRules document_rules(const DataConfig& data, const Tokenizer& tokenizer);

struct EncodedExample {
  std::vector<Token> tokens;
  std::vector<uint8_t> counted;      // For each token. Nothing predicts the first, so it never counts.
  std::vector<std::string> remarks;  // For notices, such as what the chat template left out.
};

// One for each thread. A result lasts until the next call.
class ExampleEncoder {
 public:
  ExampleEncoder(const Tokenizer& tokenizer, Encoder& encoder, const DocumentRules& rules)
      : tokenizer_(tokenizer), encoder_(encoder), rules_(rules), format_(tokenizer, rules.template_name) {}

  const EncodedExample& encode(const PairRecord& pair);
  const EncodedExample& encode(const ChatRecord& chat);

 private:
  void tokenize(std::string_view text, const std::vector<ByteRange>& answers, bool may_add_begin);
  bool counts_special_token();

  const Tokenizer& tokenizer_;
  Encoder& encoder_;
  DocumentRules rules_;
  ChatFormat format_;
  std::vector<Token> special_tokens_;  // Sorted, once a conversation has needed them.
  std::vector<ByteRange> offsets_;
  EncodedExample example_;
};

}  // namespace baton
