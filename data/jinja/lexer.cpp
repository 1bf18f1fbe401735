#include "data/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/wording.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace {

// Jinja reads any line end as a newline, and drops one at the very end.
std::string with_plain_newlines(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    check_encoding();
    while (!rest_.empty()) {
      const char tag = read_text(next_tag());
      if (tag == '#') {
        skip_comment();
      } else if (tag == '%' && opens_raw()) {
        read_raw();
      } else if (tag != 0) {
        read_tag(tag == '%' ? "{%" : "{{", tag == '%' ? "%}" : "}}");
      }
    }
    add(TokenType::End, "");
    return std::move(tokens_);
  }

 private:
  static constexpr size_t kNone = std::string_view::npos;

  void add(TokenType type, std::string_view text) { tokens_.push_back({type, std::string(text), line_}); }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view wanted) { return rest_.starts_with(wanted) && !take(wanted.size()).empty(); }
  char peek(size_t at = 0) const { return at < rest_.size() ? rest_[at] : '\0'; }

  void check_encoding() {
    for (size_t at = 0; at < rest_.size();) {
      const CodePoint next = first_code_point(rest_.substr(at));
      if (next.code == 0xFFFD && next.size == 1) {
        take(at);
        throw InputError("it is not UTF-8");
      }
      at += next.size;
    }
  }

  size_t next_tag() const {
    size_t at = rest_.find('{');
    while (at != kNone && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#') {
      at = rest_.find('{', at + 1);
    }
    return std::min(at, rest_.size());
  }

  // Reads the text before the tag at `end`, and the tag's opening. Returns its second character, or 0.
  char read_text(size_t end) {
    std::string_view text = rest_.substr(0, end);
    const char tag = peek(end + 1);
    const char sign = peek(end + 2);
    if (sign == '-') {
      text.remove_suffix(trailing_space(text));
    } else if (sign != '+' && (tag == '%' || tag == '#')) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || rest_.data() == source_.data() || rest_.data()[-1] == '\n';
      if (starts_line && trailing_space(text) >= text.size() - line_start) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(TokenType::Text, text);
    take(end + (sign == '-' || sign == '+' ? 3 : 2));
    return tag;
  }

  // Skips a tag's closing, if it comes next, with the white space that it removes.
  bool skip_closing(std::string_view closing) {
    const bool block = closing != "}}";
    const char sign = peek() == '-' || (block && peek() == '+') ? peek() : '\0';
    if (!rest_.substr(sign != 0 ? 1 : 0).starts_with(closing)) return false;
    take(sign != 0 ? 3 : 2);
    if (sign == '-') take(leading_space(rest_));
    if (sign == 0 && block) skip("\n");
    return true;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNone) throw InputError("a comment is never closed");
    take(end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+') ? end - 1 : end);
    skip_closing("#}");
  }

  // If a block holds only `word` from `at` on, gives the place of its closing.
  size_t closing_after(size_t at, std::string_view word) const {
    at += leading_space(rest_.substr(at));
    if (!rest_.substr(at).starts_with(word)) return kNone;
    at += word.size();
    at += leading_space(rest_.substr(at));
    return rest_.substr(at + (peek(at) == '-' || peek(at) == '+' ? 1 : 0)).starts_with("%}") ? at : kNone;
  }

  bool opens_raw() const { return closing_after(0, "raw") != kNone; }

  void read_raw() {
    take(closing_after(0, "raw"));
    if (!skip("%}")) skip_closing("%}");  // Jinja keeps the newline after this one tag.
    for (size_t at = rest_.find("{%"); at != kNone; at = rest_.find("{%", at + 2)) {
      if (closing_after(at + (peek(at + 2) == '-' || peek(at + 2) == '+' ? 3 : 2), "endraw") == kNone)
        continue;
      read_text(at);
      take(closing_after(0, "endraw"));
      skip_closing("%}");
      return;
    }
    throw InputError("'raw' is never closed");
  }

  void read_tag(std::string_view opening, std::string_view closing) {
    add(TokenType::Punctuation, opening);
    for (int open_braces = 0;;) {
      take(leading_space(rest_));
      if (rest_.empty()) throw InputError("'{}' is never closed", opening);
      if (const int line = line_; open_braces == 0 && skip_closing(closing)) {
        tokens_.push_back({TokenType::Punctuation, std::string(closing), line});
        return;
      }
      if (peek() == '{') ++open_braces;
      if (peek() == '}' && open_braces > 0) --open_braces;
      read_token();
    }
  }

  void read_token() {
    if (peek() == '"' || peek() == '\'') return read_string();
    if (is_ascii_digit(peek())) return read_number();
    size_t size = 0;
    while (size < rest_.size()) {
      const CodePoint next = first_code_point(rest_.substr(size));
      if (!is_letter(next.code) && !is_digit(next.code) && next.code != '_') break;
      size += next.size;
    }
    if (size > 0) return add(TokenType::Name, take(size));
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (skip(pair)) return add(TokenType::Punctuation, pair);
    }
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(peek()) == kNone) {
      throw InputError("the character '{}' is not expected",
                       excerpt(rest_.substr(0, first_code_point(rest_).size)));
    }
    add(TokenType::Punctuation, take(1));
  }

  void read_number() {
    const bool prefixed = peek() == '0' && std::string_view("xXoObB").find(peek(1)) != kNone;
    const auto digits_end = [&](size_t at) {
      return std::min(rest_.find_first_not_of(prefixed ? "0123456789_abcdefABCDEF" : "0123456789_", at),
                      rest_.size());
    };
    const size_t whole = digits_end(prefixed ? 2 : 0);
    size_t end = whole;
    if (!prefixed && rest_.data()[-1] != '.') {  // In `x.0.1` there is no float.
      if (peek(end) == '.' && is_ascii_digit(peek(end + 1))) end = digits_end(end + 1);
      const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
      if ((peek(end) == 'e' || peek(end) == 'E') && is_ascii_digit(peek(exponent)))
        end = digits_end(exponent);
    }
    add(end == whole ? TokenType::Integer : TokenType::Float, take(end));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    Token token{TokenType::String, "", line_};
    for (const std::string_view quote = take(1); !skip(quote);) {
      if (rest_.empty()) {
        line_ = token.line;
        throw InputError("a string is never closed");
      }
      token.text += skip("\\") ? read_escape() : std::string(take(1));
    }
    tokens_.push_back(std::move(token));
  }

  // Python's escapes. A backslash that starts none stands for itself.
  std::string read_escape() {
    if (skip("\n")) return "";
    if (const size_t at = std::string_view("\\'\"abfnrtv").find(peek()); at != kNone) {
      take(1);
      return {"\\'\"\a\b\f\n\r\t\v"[at]};
    }
    if (peek() == 'N') throw InputError("the escape \\N is not supported");
    const bool octal = peek() >= '0' && peek() <= '7';
    const size_t count = octal ? 3 : skip("x") ? 2 : skip("u") ? 4 : skip("U") ? 8 : 0;
    if (count == 0) return "\\";
    const std::string_view digits = rest_.substr(0, count);
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, octal ? 8 : 16).ptr;
    if ((take(end - digits.data()).size() != count && !octal) || code > 0x10FFFF ||
        (code >= 0xD800 && code < 0xE000)) {
      throw InputError("a string has an escape that gives no character");
    }
    return to_utf8(code);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  const std::string text = with_plain_newlines(source);
  return Lexer(text, line).run();
}

}  // namespace baton::jinja
