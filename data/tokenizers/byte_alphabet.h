#pragma once

// A byte-level tokenizer.json spells each byte as a printable character, such as "Ġ" for a space.

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "data/tokenizers/unicode.h"

namespace baton {

// Printable Latin-1 stands for itself; the other 68 bytes take the characters from U+0100 on.
inline constexpr auto kByteAlphabet = [] {
  std::array<char32_t, 256> alphabet{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < alphabet.size(); ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    alphabet[byte] = printable ? byte : spare++;
  }
  return alphabet;
}();

// Nothing if `spelling` has a character outside the alphabet.
inline std::optional<std::string> bytes_spelled_by(std::string_view spelling) {
  static constexpr auto kBytes = [] {
    std::array<int, 0x100 + 68> bytes{};
    bytes.fill(-1);
    for (int byte = 0; byte < 256; ++byte) bytes[kByteAlphabet[byte]] = byte;
    return bytes;
  }();
  std::string bytes;
  while (!spelling.empty()) {
    const Character next = first_character(spelling);
    if (next.code >= kBytes.size() || kBytes[next.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kBytes[next.code]);
    spelling.remove_prefix(next.size);
  }
  return bytes;
}

// A vocabulary of characters spells the bytes that it falls back on as "<0x0A>".
inline std::optional<unsigned char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  const size_t high = kDigits.find(spelling[3]);
  const size_t low = kDigits.find(spelling[4]);
  if (high == std::string_view::npos || low == std::string_view::npos) return std::nullopt;
  return high << 4 | low;
}

}  // namespace baton
