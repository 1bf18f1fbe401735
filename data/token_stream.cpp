#include "data/token_stream.h"

#include <algorithm>
#include <optional>

#include "base/checksum.h"
#include "base/error.h"
#include "data/formats/chunks.h"
#include "data/formats/megatron_index.h"
#include "data/io/mapped_file.h"
#include "data/order.h"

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

class Concatenation final : public TokenStream {
 public:
  explicit Concatenation(std::vector<TokenStreamPtr> parts) : parts_(std::move(parts)) {
    for (const TokenStreamPtr& part : parts_) starts_.push_back(starts_.back() + part->size());
  }

  int64_t size() const override { return starts_.back(); }

  void read(int64_t first, std::span<int64_t> tokens) const override {
    read_parts(&TokenStream::read, first, tokens);
  }

  void read_loss_mask(int64_t first, std::span<uint8_t> mask) const override {
    read_parts(&TokenStream::read_loss_mask, first, mask);
  }

  TokenSpan document_at(int64_t position) const override {
    const size_t part = part_at(position);
    return parts_[part]->document_at(position - starts_[part]).shifted(starts_[part]);
  }

  TokenDigest digest() const override {
    TokenDigest digest;
    for (const TokenStreamPtr& part : parts_) digest.append(part->digest());
    return digest;
  }

  TokenSource source() const override {
    TokenSource source;
    for (const TokenStreamPtr& part : parts_) source.append(part->source());
    return source;
  }

 private:
  template <typename T>
  void read_parts(void (TokenStream::*read_part)(int64_t, std::span<T>) const, int64_t first,
                  std::span<T> values) const {
    for (size_t part = part_at(first); !values.empty(); ++part) {
      const int64_t count = std::min(std::ssize(values), starts_[part + 1] - first);
      (*parts_[part].*read_part)(first - starts_[part], values.first(count));
      values = values.subspan(count);
      first += count;
    }
  }

  size_t part_at(int64_t position) const {
    return std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
  }

  std::vector<TokenStreamPtr> parts_;
  std::vector<int64_t> starts_{0};
};

class SyntheticStream final : public TokenStream {
 public:
  SyntheticStream(int64_t size, int64_t vocab_size, uint64_t seed)
      : size_(size), vocab_size_(vocab_size), seed_(seed) {}

  int64_t size() const override { return size_; }

  void read(int64_t first, std::span<int64_t> tokens) const override {
    for (int64_t& token : tokens) {
      token = static_cast<int64_t>(static_cast<__uint128_t>(mix(seed_, first++)) * vocab_size_ >> 64);
    }
  }

  TokenSpan document_at(int64_t) const override { return {0, size_}; }

  TokenDigest digest() const override {
    std::vector<int64_t> tokens(std::min<int64_t>(size_, 256));
    read(0, tokens);
    TokenDigest digest;
    for (const int64_t token : tokens) digest.add(token, true);
    return digest;
  }

  TokenSource source() const override { return {}; }

 private:
  int64_t size_;
  int64_t vocab_size_;
  uint64_t seed_;
};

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

TokenStreamPtr concatenate(std::vector<TokenStreamPtr> parts) {
  if (parts.size() == 1) return parts.front();
  return std::make_shared<Concatenation>(std::move(parts));
}

TokenStreamPtr synthetic_stream(int64_t size, int64_t vocab_size, uint64_t seed) {
  return std::make_shared<SyntheticStream>(size, vocab_size, seed);
}

TokenStreamPtr megatron_stream(const std::filesystem::path& idx, const std::filesystem::path& bin,
                               int64_t vocab_size) {
  return std::make_shared<MegatronStream>(idx, bin, vocab_size);
}

void check_token(int64_t token, int64_t vocab_size, std::string_view where) {
  if (token >= 0 && token < vocab_size) return;
  throw InputError(
      "{} holds token id {}, which is beyond the vocabulary of {}. Set data.tokenizer to the one that suits "
      "the data, or raise model.vocab_size.",
      where, token, vocab_size);
}

}  // namespace baton
