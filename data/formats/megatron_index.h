#pragma once

#include <cstdint>
#include <string_view>

#include "data/formats/token_array.h"

namespace baton {

inline constexpr std::string_view kMegatronMagic{"MMIDIDX\0\0", 9};

// A view of the bytes of a Megatron .idx file. The .bin file beside it holds the tokens of all sequences, end
// to end. The index gives their integer type, each sequence's length and offset, and the sequence at which
// each document begins.
class MegatronIndex {
 public:
  // Throws InputError, which begins with `name`. To stay quick, it checks an index of more than
  // `kCheckedWhole` entries at evenly spaced places only; damage elsewhere can misplace a document's
  // boundary, but never leads outside the files.
  MegatronIndex(std::string_view bytes, std::string_view name);
  static constexpr int64_t kCheckedWhole = 1 << 18;

  // Throws InputError unless `bin` has just the size that this index describes.
  TokenArray tokens(std::string_view bin, std::string_view bin_name) const;

  int64_t documents() const { return std::ssize(boundaries_) / 8; }

  // In [0, the number of tokens].
  int64_t document_start(int64_t document) const;

 private:
  void check_sequences(std::string_view lengths, std::string_view name);
  void check_documents(std::string_view name) const;
  int64_t sequences() const { return std::ssize(offsets_) / 8; }

  TokenArray type_;
  std::string_view offsets_;     // i64 [sequences], in bytes
  std::string_view boundaries_;  // i64 [documents], in sequences
  int64_t bin_bytes_ = 0;
};

}  // namespace baton
