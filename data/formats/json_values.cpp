// Only the strings and brackets are followed here, to find where each record ends. The records themselves are
// parsed later, in parallel.

#include "data/formats/json_values.h"

#include "data/formats/json_string.h"
#include "data/formats/record_batcher.h"

namespace baton {
namespace {

// Follows one object, array or string through any number of pieces of text.
class ValueScanner {
 public:
  // Returns how much of `text` it has taken. It stops after the value, or before a line feed.
  size_t scan(std::string_view text) {
    for (size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if (c == '\n') return i;
      if (in_string_) {
        in_string_ = c != '"' || escaped_;
        escaped_ = c == '\\' && !escaped_;
      } else {
        in_string_ = c == '"';
        depth_ += (c == '{' || c == '[') - (c == '}' || c == ']');
      }
      if (!is_open()) return i + 1;
    }
    return text.size();
  }

  bool is_open() const { return in_string_ || depth_ > 0; }
  bool in_string() const { return in_string_; }

 private:
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

class SpreadJsonReader {
 public:
  SpreadJsonReader(const ChunkReader& reader, const std::string& name, ByteStream& text)
      : fields_(reader.fields), text_(text), records_(reader, {.name = name}) {}

  void read() {
    if (next_token() == '[') {
      read_array();
    } else {
      while (next_token()) read_record({"line", line_});
    }
    records_.finish();
  }

 private:
  void read_array() {
    rest_.remove_prefix(1);
    for (int64_t element = 1; next_in_array() != ']'; ++element) {
      if (element > 1) {
        if (rest_.front() != ',') refuse("a comma is missing after the record before it.");
        rest_.remove_prefix(1);
        if (next_in_array() == ']') break;  // Editing by hand leaves a last comma, which loses nothing.
      }
      read_record({"line", line_, element});
    }
    rest_.remove_prefix(1);
    if (next_token())
      refuse("more follows the end of the array. A file holds one array, or an object on each line.");
  }

  char next_in_array() {
    const std::optional<char> token = next_token();
    if (!token) refuse("the file is truncated: its array has no closing bracket. Copy it again.");
    return *token;
  }

  void read_record(const RecordPlace& place) {
    const bool is_text = rest_.front() == '"' && place.element > 0;
    if (!is_text && rest_.front() != '{') {
      records_.refuse(place,
                      fmt::format("it is not a JSON object: it begins with {:?}.", rest_.substr(0, 24)));
    }
    record_.clear();
    if (is_text) {
      append_json_string(record_ += '{', fields_.text);
      record_ += ':';
    }
    read_value(place);
    if (is_text) record_ += '}';
    records_.add(record_, place);
  }

  void read_value(const RecordPlace& place) {
    for (ValueScanner scanner;;) {
      const size_t size = scanner.scan(rest_);
      record_ += rest_.substr(0, size);
      rest_.remove_prefix(size);
      if (!scanner.is_open()) return;
      records_.check_size(record_.size(), place);
      if (rest_.starts_with('\n')) {
        if (scanner.in_string()) refuse("it is not valid JSON: a string is not closed on its line.");
        record_ += ' ';
        next_token();
      }
      if (!has_more())
        records_.refuse(place, "it is not valid JSON: the file is truncated, or a bracket is not closed.");
    }
  }

  bool has_more() {
    if (rest_.empty()) rest_ = text_.next();
    return !rest_.empty();
  }

  // Skips white space. Returns the character after it, which stays in `rest_`.
  std::optional<char> next_token() {
    for (; has_more(); rest_.remove_prefix(1)) {
      const char c = rest_.front();
      if (c != ' ' && c != '\t' && c != '\r' && c != '\n') return c;
      line_ += c == '\n';
    }
    return std::nullopt;
  }

  [[noreturn]] void refuse(std::string_view cause) const { records_.refuse({"line", line_}, cause); }

  const RecordFields& fields_;
  ByteStream& text_;
  RecordBatcher records_;
  std::string_view rest_;  // Of the present block.
  int64_t line_ = 1;
  std::string record_;
};

}  // namespace

bool is_spread_json(std::string_view head) {
  head.remove_prefix(std::min(head.find_first_not_of(" \t\r\n"), head.size()));
  if (!head.starts_with('{')) return head.starts_with('[');
  ValueScanner scanner;
  return scanner.scan(head) < head.size() && scanner.is_open() && !scanner.in_string();
}

void read_spread_json(const ChunkReader& reader, const std::string& name, ByteStream& text) {
  SpreadJsonReader(reader, name, text).read();
}

}  // namespace baton
