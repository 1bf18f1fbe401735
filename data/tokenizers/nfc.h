#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/rewritten_text.h"

namespace baton {

// Whether NFC leaves this character, and all before it, alone unless what follows combines with it.
bool is_nfc_stable(char32_t code);

// Unicode normalisation form C as Hugging Face `tokenizers` has it: with the tables of Unicode 9.
class NfcNormalizer {
 public:
  // The result is `text` itself or lasts until the next call. Bytes that are not UTF-8 pass through.
  std::string_view normalize(std::string_view text);

  // The part of the last text that a part of its result stands for.
  std::string_view origin(std::string_view part) const { return result_.origin(part); }

 private:
  void replace_run(std::string_view text, ByteRange run);

  RewrittenText result_;
  std::vector<int32_t> codes_;
};

}  // namespace baton
