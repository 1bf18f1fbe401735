#pragma once

// Turns a text file, as an editor or a shell has saved it, into UTF-8 with plain line feeds.
//
// Only a byte-order mark chooses the encoding. A file that starts with the mark of UTF-16, in either byte
// order, is converted. Any other file is taken for UTF-8, and bytes that are not valid UTF-8 pass unchanged,
// because the byte tokenizer trains on them. The mark is dropped, and CRLF becomes LF.

#include <memory>
#include <string>
#include <string_view>

namespace baton {

bool has_utf16_mark(std::string_view bytes);

// Decodes a file block by block. The result does not depend on where the blocks are cut. A view that it
// returns lasts until the next call, and no longer than the block.
class TextDecoder {
 public:
  // `name` starts the message of an error.
  explicit TextDecoder(std::string name) : name_(std::move(name)) {}

  // May return nothing, if the block ends before a character is complete.
  std::string_view decode(std::string_view block);

  // Returns the text that was still held back. Throws InputError if UTF-16 ends inside a character.
  std::string_view finish();

 private:
  struct CloseConverter {
    void operator()(void* converter) const;
  };

  void read_mark();
  std::string_view convert_pending();
  std::string_view without_crlf(std::string_view text);

  std::string name_;
  std::unique_ptr<void, CloseConverter> from_utf16_;  // An iconv_t, or null for UTF-8.
  std::string pending_;                               // Bytes that have not been converted yet.
  std::string converted_;
  std::string text_;
  bool at_start_ = true;
  bool held_return_ = false;
};

// The same for a whole file.
std::string decode_text(std::string_view bytes, const std::string& name);

}  // namespace baton
