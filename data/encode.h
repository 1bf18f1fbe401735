#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/cache/token_digest.h"
#include "data/formats/chunks.h"
#include "data/formats/jsonl.h"
#include "data/io/meter.h"
#include "data/token_stream.h"
#include "data/tokenizers/tokenizer.h"

namespace baton {

// The tokens of one chunk of a file. Any tokens before its first document start belong to the last document
// of the previous chunk.
struct EncodedChunk {
  std::vector<Token> tokens;
  std::vector<int64_t> document_starts;
  std::vector<TokenSpan> masked;  // The tokens that do not count in the loss, in order and without overlap.
  TokenDigest digest;
  Token largest = 0;
  int64_t file = 0;
  bool is_text = true;  // False if its file holds ids.
};

struct Encoding {
  const Tokenizer& tokenizer;
  RecordFields fields;
  std::optional<Token> end_of_text;  // Goes after each document that is not already tokens.
  int64_t vocab_size = 0;            // Any token beyond it is refused.
  Unreadable unreadable = Unreadable::Refuse;
};

// A notice about one input file, such as that a part of it was skipped. The text omits the file's path, which
// the reader puts back in front.
struct FileNote {
  int64_t file = 0;
  std::string text;
};

// Reads on the calling thread and encodes on every core that the process may use. The callbacks run on the
// calling thread, in the files' order, and may throw. Memory does not grow with the files.
void encode_files(std::span<const InputFile> files, const Encoding& encoding, Meter& meter,
                  const std::function<void(const EncodedChunk&)>& emit,
                  const std::function<void(FileNote)>& note);

}  // namespace baton
