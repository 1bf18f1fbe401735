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
  // Makes its changes to `text` in `result`, which has started with it. Bytes that are not UTF-8 pass
  // through.
  void normalize(std::string_view text, RewrittenText& result);

 private:
  std::vector<int32_t> codes_;
};

}  // namespace baton
