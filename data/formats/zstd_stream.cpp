#include "data/formats/zstd_stream.h"

#include <zstd.h>
#include <zstd_errors.h>

#include "data/formats/gzip_stream.h"
#include "data/formats/little_endian.h"

namespace baton {
namespace {

class ZstdStream final : public ByteStream {
 public:
  ZstdStream(ByteStream& compressed, std::string name) : compressed_(compressed), name_(std::move(name)) {
    if (!context_) throw std::bad_alloc();
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

 private:
  std::string_view fetch() override {
    ZSTD_outBuffer output{buffer_.get(), kBlockBytes, 0};
    while (output.pos < output.size) {
      if (input_.empty()) input_ = compressed_.next();
      if (input_.empty() && !in_frame_) break;
      decompress_input(output);
    }
    return {buffer_.get(), output.pos};
  }

  void decompress_input(ZSTD_outBuffer& output) {
    ZSTD_inBuffer input{input_.data(), input_.size(), 0};
    const size_t before = output.pos;
    const size_t status = ZSTD_decompressStream(context_.get(), &output, &input);
    if (ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation) throw std::bad_alloc();
    if (ZSTD_isError(status) != 0) refuse_damaged(name_, std::string("zstd: ") + ZSTD_getErrorName(status));
    in_frame_ = status != 0;
    if (in_frame_ && input_.empty() && output.pos == before)
      refuse_damaged(name_, "its zstd data ends early");
    input_.remove_prefix(input.pos);
  }

  ByteStream& compressed_;
  std::string name_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::string_view input_;
  bool in_frame_ = true;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBlockBytes);
};

}  // namespace

bool is_zstd(std::string_view head) {
  if (head.size() < sizeof(uint32_t)) return false;
  const auto magic = load_element<uint32_t>(head);
  return magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
}

std::unique_ptr<ByteStream> zstd_stream(ByteStream& compressed, std::string name) {
  return std::make_unique<ZstdStream>(compressed, std::move(name));
}

}  // namespace baton
