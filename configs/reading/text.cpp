// Prepares the bytes of a config for parsing: their encoding, and the comments and trailing commas of JSON.

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/text_decoder.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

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
  std::string text = decode_text(bytes, origin);
  while (text.starts_with("\uFEFF")) text.erase(0, 3);  // A tool that adds a mark may keep the one before.
  if (text.find('\0') != std::string::npos) {
    throw InputError(
        "{}: this is not a text file, or it is UTF-16 with no byte-order mark. Save the config as JSON or "
        "YAML in UTF-8.",
        origin);
  }
  std::ranges::replace(text, '\r', '\n');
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
