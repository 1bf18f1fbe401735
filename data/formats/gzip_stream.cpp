#include "data/formats/gzip_stream.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "base/error.h"

namespace baton {
namespace {

class GzipStream final : public ByteStream {
 public:
  GzipStream(ByteStream& compressed, std::string name) : compressed_(compressed), name_(std::move(name)) {
    constexpr int kGzipFraming = 16;
    if (inflateInit2(&zlib_, MAX_WBITS + kGzipFraming) != Z_OK) throw std::bad_alloc();
  }
  ~GzipStream() override { inflateEnd(&zlib_); }

 private:
  std::string_view fetch() override {
    zlib_.next_out = reinterpret_cast<Bytef*>(buffer_.get());
    zlib_.avail_out = kBlockBytes;
    while (zlib_.avail_out > 0) {
      if (input_.empty()) input_ = compressed_.next();
      if (input_.empty() && !in_member_) break;
      if (!in_member_) input_.remove_prefix(std::min(input_.find_first_not_of('\0'), input_.size()));
      if (in_member_ || !input_.empty()) inflate_input();
    }
    return {buffer_.get(), kBlockBytes - zlib_.avail_out};
  }

  void inflate_input() {
    zlib_.next_in = reinterpret_cast<const Bytef*>(input_.data());
    zlib_.avail_in = input_.size();
    const int status = inflate(&zlib_, Z_NO_FLUSH);
    input_.remove_prefix(input_.size() - zlib_.avail_in);
    if (status == Z_BUF_ERROR) refuse_damaged(name_, "its gzip data ends early");
    if (status != Z_OK && status != Z_STREAM_END) {
      refuse_damaged(name_, fmt::format("gzip: {}", zlib_.msg != nullptr ? zlib_.msg : zError(status)));
    }
    in_member_ = status == Z_OK;
    if (!in_member_) inflateReset(&zlib_);
  }

  ByteStream& compressed_;
  std::string name_;
  z_stream zlib_{};
  std::string_view input_;
  bool in_member_ = true;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBlockBytes);
};

}  // namespace

void refuse_damaged(std::string_view name, std::string_view cause) {
  throw InputError("{} is truncated or damaged ({}). Copy or download it again.", name, cause);
}

std::unique_ptr<ByteStream> gzip_stream(ByteStream& compressed, std::string name) {
  return std::make_unique<GzipStream>(compressed, std::move(name));
}

}  // namespace baton
