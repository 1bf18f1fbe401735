#include "data/mapped_tokens.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "data/formats/megatron_index.h"
#include "data/io/mapped_file.h"

namespace baton {
namespace {

constexpr int64_t kWindows = 32;

// Visits kWindows ranges of at most `most` elements each. They are spread evenly over [0, size), and include
// both of its ends.
void for_each_window(int64_t size, int64_t most,
                     const std::function<void(int64_t first, int64_t count)>& visit) {
  for (int64_t i = 0; i < kWindows; ++i) {
    const int64_t end = size * (i + 1) / kWindows;
    const int64_t count = std::min(most, end - size * i / kWindows);
    visit(i == 0 ? 0 : end - count, count);
  }
}

// One file of a Megatron pair. The format has no checksum, so a small file is hashed whole to notice changes.
// Hashing terabytes would take hours, so a large file must keep its mtime and the hash of a few windows.
class MegatronFile : public MappedFile {
 public:
  explicit MegatronFile(const std::filesystem::path& path) : MappedFile(OpenFile(path)) {
    read([&] {
      refuse_lfs_pointer(bytes(), path.native());
      hash_ = hash_windows();
    });
  }

  void require_unchanged() const {
    MappedFile::require_unchanged(
        [&](bool was_written) { return (!was_written || is_small()) && hash_windows() == hash_; });
  }

 private:
  static constexpr int64_t kWindowBytes = 1 << 16;
  static constexpr int64_t kSmallBytes = 16 << 20;

  bool is_small() const { return std::ssize(bytes()) <= kSmallBytes; }

  uint64_t hash_windows() const {
    Checksum checksum;
    for_each_window(std::ssize(bytes()), is_small() ? kSmallBytes : kWindowBytes,
                    [&](int64_t first, int64_t count) {
                      prefetch(first, count);
                      checksum.add(bytes().substr(first, count));
                    });
    return checksum.value();
  }

  uint64_t hash_ = 0;
};

// Calls `parse` on the bytes of a file.
auto parsed(const MappedFile& file, const auto& parse) {
  std::optional<decltype(parse(file.bytes()))> result;
  file.read([&] { result = parse(file.bytes()); });
  return std::move(result).value();
}

class MegatronStream final : public TokenStream {
 public:
  MegatronStream(const std::filesystem::path& idx, const std::filesystem::path& bin, int64_t vocab_size)
      : vocab_size_(vocab_size),
        idx_(idx),
        bin_(bin),
        index_(parsed(idx_, [&](std::string_view bytes) { return MegatronIndex(bytes, idx.native()); })),
        tokens_(index_.tokens(bin_.bytes(), bin.native())) {
    constexpr int64_t kWindowTokens = 1 << 15;
    std::vector<int64_t> window;
    for_each_window(size(), kWindowTokens, [&](int64_t first, int64_t count) {
      window.resize(count);
      bin_.prefetch(first * tokens_.width, count * tokens_.width);
      read(first, window);
      for (const int64_t token : window) {
        digest_.add(token, true);
        source_.append({.largest_given_id = token});
      }
    });
  }

  int64_t size() const override { return tokens_.size(); }

  void read(int64_t first, std::span<int64_t> tokens) const override {
    bin_.read([&] { tokens_.read(first, tokens); });
    bin_.require_unchanged();
    idx_.require_unchanged();
    const auto bad =
        std::ranges::find_if(tokens, [&](int64_t token) { return token < 0 || token >= vocab_size_; });
    if (bad == tokens.end()) return;
    check_token(*bad, vocab_size_,
                fmt::format("{}, at position {},", bin_.path().string(), first + (bad - tokens.begin())));
  }

  TokenSpan document_at(int64_t position) const override {
    const auto start = [&](int64_t document) { return index_.document_start(document); };
    TokenSpan document;
    idx_.read([&] { document = find_document(position, index_.documents(), size(), start); });
    return document;
  }

  TokenDigest digest() const override { return digest_; }
  TokenSource source() const override { return source_; }

 private:
  int64_t vocab_size_;
  MegatronFile idx_;
  MegatronFile bin_;
  MegatronIndex index_;
  TokenArray tokens_;
  TokenDigest digest_;
  TokenSource source_;
};

}  // namespace

TokenStreamPtr map_tokens(const SourceFile& file, int64_t vocab_size,
                          std::optional<int64_t> /*end_of_text*/) {
  return std::make_shared<MegatronStream>(file.input.path, file.bin, vocab_size);
}

}  // namespace baton
