#pragma once

// Tracing a part of a normalised text back to the text that it was made from.

#include <ranges>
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

  // Replaces each `pattern` in the source. `text` then stands for the last character of it.
  void replace_all(std::string_view pattern, std::string_view text);

  // Before any replacement, and only if the source is not empty. `prefix` stands for its first character.
  void prepend(std::string_view prefix);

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

// Follows `part` back through texts of which each was made from an earlier one.
inline std::string_view origin_through(const std::vector<RewrittenText>& texts, std::string_view part) {
  for (const RewrittenText& text : std::views::reverse(texts)) part = text.origin(part);
  return part;
}

// Where `part` lies in `text`, widened to whole characters.
ByteRange character_range(std::string_view text, std::string_view part);

}  // namespace baton
