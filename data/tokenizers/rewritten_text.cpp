#include "data/tokenizers/rewritten_text.h"

#include <algorithm>
#include <functional>

#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

ByteRange character_around(std::string_view text, size_t at) {
  size_t begin = at;
  while (begin > 0 && at - begin < 3 && is_continuation(text[begin])) --begin;
  const size_t end = begin + first_character(text.substr(begin)).size;
  return end > at ? ByteRange{begin, end} : ByteRange{at, at + 1};
}

}  // namespace

void RewrittenText::start(std::string_view source) {
  source_ = source;
  text_.clear();
  edits_.clear();
}

void RewrittenText::replace(ByteRange replaced, std::string_view text, ByteRange origin) {
  const size_t copied = edits_.empty() ? 0 : edits_.back().resumes_at;
  text_.append(source_.substr(copied, replaced.begin - copied)).append(text);
  edits_.push_back({{text_.size() - text.size(), text_.size()}, origin, replaced.end});
}

void RewrittenText::replace_all(std::string_view pattern, std::string_view text) {
  const size_t last = last_character(pattern).size;
  for (size_t at = 0; (at = source_.find(pattern, at)) != std::string_view::npos; at += pattern.size()) {
    const size_t end = at + pattern.size();
    replace({at, end}, text, {end - last, end});
  }
}

void RewrittenText::prepend(std::string_view prefix) {
  replace({0, 0}, prefix, {0, first_character(source_).size});
}

std::string_view RewrittenText::finish() {
  return edits_.empty() ? source_ : std::string_view(text_.append(source_.substr(edits_.back().resumes_at)));
}

ByteRange RewrittenText::origin_of_byte(size_t at) const {
  const auto after =
      std::ranges::upper_bound(edits_, at, {}, [](const Edit& edit) { return edit.place.begin; });
  if (after != edits_.begin()) {
    const Edit& edit = after[-1];
    if (at < edit.place.end) return edit.origin;
    at = edit.resumes_at + (at - edit.place.end);
  }
  return {at, at + 1};
}

std::string_view RewrittenText::origin(std::string_view part) const {
  const std::less<> precedes;
  if (precedes(part.data(), text_.data()) || !precedes(part.data(), text_.data() + text_.size())) return part;
  const size_t at = part.data() - text_.data();
  const size_t begin = origin_of_byte(at).begin;
  return source_.substr(begin, std::max(origin_of_byte(at + part.size() - 1).end, begin + 1) - begin);
}

ByteRange character_range(std::string_view text, std::string_view part) {
  const size_t begin = part.data() - text.data();
  const size_t end = begin + part.size();
  return {is_continuation(text[begin]) ? character_around(text, begin).begin : begin,
          end < text.size() && is_continuation(text[end]) ? character_around(text, end - 1).end : end};
}

}  // namespace baton
