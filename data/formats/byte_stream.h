#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "base/files.h"

namespace baton {

// Bytes that are read once, in order. A view that it returns lasts until the next call.
class ByteStream {
 public:
  static constexpr size_t kBlockBytes = 1 << 18;

  virtual ~ByteStream() = default;

  // The next block; empty only at the end.
  std::string_view next() {
    if (peeked_.empty()) return fetch();
    given_ = std::exchange(peeked_, {});
    return given_;
  }

  // The next `size` bytes, or all that are left, which stay in the stream.
  std::string_view peek(size_t size) {
    while (peeked_.size() < size) {
      const std::string_view block = fetch();
      if (block.empty()) break;
      peeked_ += block;
    }
    return std::string_view(peeked_).substr(0, size);
  }

 protected:
  // As `next`, and must go on returning nothing after the end.
  virtual std::string_view fetch() = 0;
  void forget_peeked() { peeked_.clear(); }

 private:
  std::string peeked_;
  std::string given_;
};

// Told the size of each block read from a file; 0 for work that read nothing more.
using ByteCounter = std::function<void(int64_t bytes)>;

class FileStream final : public ByteStream {
 public:
  FileStream(const std::filesystem::path& path, ByteCounter count) : file_(path), count_(std::move(count)) {}

  bool seekable() const { return S_ISREG(file_.status().st_mode); }

  int64_t seek(int64_t offset, int whence) {
    forget_peeked();
    return file_.seek(offset, whence);
  }

 private:
  std::string_view fetch() override {
    const std::string_view block = file_.read({buffer_.get(), kBlockBytes});
    count_(std::ssize(block));
    return block;
  }

  OpenFile file_;
  ByteCounter count_;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBlockBytes);
};

}  // namespace baton
