#include "data/token_stream.h"

#include <algorithm>

#include "configs/error.h"
#include "data/formats/chunks.h"
#include "data/formats/megatron_index.h"
#include "data/io/file.h"
#include "data/order.h"

namespace baton {
namespace {

class Concatenation final : public TokenStream {
 public:
  explicit Concatenation(std::vector<TokenStreamPtr> parts) : parts_(std::move(parts)) {
    for (const TokenStreamPtr& part : parts_) starts_.push_back(starts_.back() + part->size());
  }

  int64_t size() const override { return starts_.back(); }

  void read(int64_t first, std::span<int64_t> tokens) const override {
    for (size_t part = part_at(first); !tokens.empty(); ++part) {
      const int64_t count = std::min(std::ssize(tokens), starts_[part + 1] - first);
      parts_[part]->read(first - starts_[part], tokens.first(count));
      tokens = tokens.subspan(count);
      first += count;
    }
  }

  Document document_at(int64_t position) const override {
    const size_t part = part_at(position);
    const int64_t start = starts_[part];
    const Document local = parts_[part]->document_at(position - start);
    return {start + local.begin, start + local.counted_from, start + local.end};
  }

  TokenDigest digest() const override {
    TokenDigest digest;
    for (const TokenStreamPtr& part : parts_) digest.append(part->digest());
    return digest;
  }

 private:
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

  Document document_at(int64_t) const override { return {0, 0, size_}; }

  TokenDigest digest() const override {
    std::vector<int64_t> tokens(std::min<int64_t>(size_, 256));
    read(0, tokens);
    TokenDigest digest;
    for (const int64_t token : tokens) digest.add(token, true);
    return digest;
  }

 private:
  int64_t size_;
  int64_t vocab_size_;
  uint64_t seed_;
};

std::string_view real_bytes(const MappedFile& file, const std::filesystem::path& path) {
  refuse_lfs_pointer(file.bytes(), path.native());
  return file.bytes();
}

class MegatronStream final : public TokenStream {
 public:
  MegatronStream(const std::filesystem::path& idx, const std::filesystem::path& bin, int64_t vocab_size)
      : name_(bin.string()),
        vocab_size_(vocab_size),
        idx_(File(idx)),
        bin_(File(bin)),
        index_(real_bytes(idx_, idx), idx.native()),
        tokens_(index_.tokens(real_bytes(bin_, bin), name_)) {
    // Reading terabytes would take hours, and the windows cover a small file whole.
    constexpr int64_t kWindows = 32;
    constexpr int64_t kWindowTokens = 1 << 15;
    std::vector<int64_t> window;
    for (int64_t i = 0; i < kWindows; ++i) {
      const int64_t end = size() * (i + 1) / kWindows;
      window.resize(std::min(kWindowTokens, end - size() * i / kWindows));
      const int64_t first = i == 0 ? 0 : end - std::ssize(window);
      bin_.prefetch(first * tokens_.width, std::ssize(window) * tokens_.width);
      read(first, window);
      for (const int64_t token : window) digest_.add(token, true);
    }
  }

  int64_t size() const override { return tokens_.size(); }

  void read(int64_t first, std::span<int64_t> tokens) const override {
    tokens_.read(first, tokens);
    const auto bad =
        std::ranges::find_if(tokens, [&](int64_t token) { return token < 0 || token >= vocab_size_; });
    if (bad == tokens.end()) return;
    check_token(*bad, vocab_size_, fmt::format("{}, at position {},", name_, first + (bad - tokens.begin())));
  }

  Document document_at(int64_t position) const override {
    const auto start = [&](int64_t document) { return index_.document_start(document); };
    const int64_t next = places_up_to(position, index_.documents(), start);
    const int64_t begin = next > 0 ? start(next - 1) : 0;
    return {begin, begin, next < index_.documents() ? start(next) : size()};
  }

  TokenDigest digest() const override { return digest_; }

 private:
  std::string name_;
  int64_t vocab_size_;
  MappedFile idx_;
  MappedFile bin_;
  MegatronIndex index_;
  TokenArray tokens_;
  TokenDigest digest_;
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
