#include "base/printable.h"

#include <utf8proc.h>

#include <algorithm>
#include <bit>

namespace baton {

std::string printable(std::string_view text, bool keep_controls) {
  std::string result;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    const auto length = std::max<utf8proc_ssize_t>(1, utf8proc_iterate(bytes, std::ssize(text), &code));
    const bool is_control = code != '\n' && code != '\t' && utf8proc_category(code) == UTF8PROC_CATEGORY_CC;
    result += code >= 0 && (keep_controls || !is_control) ? text.substr(0, length) : "\uFFFD";
    text.remove_prefix(length);
  }
  return result;
}

size_t whole_characters(std::string_view text) {
  for (size_t tail = 1; tail <= std::min<size_t>(3, text.size()); ++tail) {
    // A first byte has as many leading ones as its character has bytes; the later ones have one.
    const auto length =
        static_cast<size_t>(std::countl_one(static_cast<unsigned char>(text[text.size() - tail])));
    if (length != 1) return length > tail ? text.size() - tail : text.size();
  }
  return text.size();
}

}  // namespace baton
