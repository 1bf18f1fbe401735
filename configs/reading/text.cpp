// Config files as people save them.

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

void append_utf8(char32_t code, std::string& text) {
  const int extra = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>((extra == 0 ? 0 : 0xFF80 >> extra) | code >> 6 * extra);
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian, const std::string& origin) {
  if (bytes.size() % 2 != 0) throw InputError("{}: its UTF-16 text is cut short. Save it as UTF-8.", origin);
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<unsigned char>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<unsigned char>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 2 < bytes.size() && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(code, text);
  }
  return text;
}

// One past the end of the string or comment that starts at `at`; `at` itself if none does.
size_t end_of_span(std::string_view text, size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with('#') || rest.starts_with("//")) return std::min(text.find('\n', at), text.size());
  if (rest.starts_with("/*")) {
    const size_t close = text.find("*/", at + 2);
    return close == std::string_view::npos ? std::string_view::npos : close + 2;
  }
  if (!rest.starts_with('"')) return at;
  size_t end = at + 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

}  // namespace

std::string read_config_file(const std::string& path) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  std::string bytes(kLargestConfigBytes + 1, '\0');
  if (file) bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0) {
    const int code = errno;
    throw InputError("{}: cannot read this config: {}. {}", path, std::generic_category().message(code),
                     code == EISDIR ? "Name the config file inside it."
                                    : "Check the path; `baton init` writes a config to start from.");
  }
  return bytes;
}

std::string decode_config_text(std::string_view bytes, const std::string& origin) {
  if (bytes.size() > kLargestConfigBytes) {
    throw InputError("{}: a config can be at most {} MiB. Is this a data file?", origin,
                     kLargestConfigBytes >> 20);
  }
  const bool big_endian = bytes.starts_with("\xFE\xFF") || (bytes.size() > 1 && bytes[0] == 0);
  const bool little_endian = bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == 0);
  std::string raw = big_endian || little_endian ? from_utf16(bytes, big_endian, origin) : std::string(bytes);
  while (raw.starts_with("\xEF\xBB\xBF")) raw.erase(0, 3);
  if (raw.find('\0') != std::string::npos) {
    throw InputError("{}: this is not a text file. A config is JSON or YAML, in UTF-8 or UTF-16.", origin);
  }

  std::string text;
  for (size_t at = 0; at < raw.size(); ++at) {
    if (raw[at] != '\r' || raw[at + 1] != '\n') text += raw[at] == '\r' ? '\n' : raw[at];
  }
  return text;
}

std::string blank_json_extras(std::string text) {
  char previous = '[';               // The last character that was neither space nor comment.
  size_t comma = std::string::npos;  // Its position, if it was a comma after a value.
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    const size_t end = end_of_span(text, at);
    if (end == std::string::npos) break;  // An unclosed comment stays, to be reported as a syntax error.
    if (end > at && c != '"') {
      for (; at < end; ++at) text[at] = text[at] == '\n' ? '\n' : ' ';
      continue;
    }
    if (c != ' ' && c != '\t' && c != '\n') {
      if ((c == '}' || c == ']') && comma != std::string::npos) text[comma] = ' ';
      comma = c == ',' && previous != '[' && previous != '{' ? at : std::string::npos;
      previous = c;
    }
    at = std::max(end, at + 1);
  }
  return text;
}

}  // namespace baton
