#pragma once

// Tracing a part of a normalised text back to the text that it was made from.

#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/tokenizer.h"

namespace baton {

// A copy of a text with some parts replaced, which remembers where each came from.
class RewrittenText {
 public:
  void start(std::string_view source);

  // Puts `text` in place of the bytes `replaced`, which follow those of the last call. `origin` is what it
  // then stands for.
  void replace(ByteRange replaced, std::string_view text, ByteRange origin);

  // Starts anew with `prefix` before `source`, which is not empty. It stands for the first character.
  void start_with_prefix(std::string_view prefix, std::string_view source);

  // The source itself if nothing was replaced. Otherwise it lasts until the next `start`.
  std::string_view finish();

  // The part of the source that `part` stands for, or `part` itself if it is no part of the copy.
  std::string_view origin(std::string_view part) const;

 private:
  struct Edit {
    ByteRange place;  // In the copy.
    ByteRange origin;
    size_t resumes_at;  // Where in the source the bytes after it come from.
  };

  ByteRange origin_of_byte(size_t at) const;

  std::string_view source_;
  std::string text_;
  std::vector<Edit> edits_;
};

// Where `part` lies in `text`, widened to whole characters.
ByteRange character_range(std::string_view text, std::string_view part);

}  // namespace baton
