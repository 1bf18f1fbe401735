#include "data/formats/text_stream.h"

#include "base/text_decoder.h"

namespace baton {
namespace {

class TextStream final : public ByteStream {
 public:
  TextStream(ByteStream& source, std::string name) : source_(source), decoder_(std::move(name)) {}

 private:
  std::string_view fetch() override {
    for (std::string_view block; !(block = source_.next()).empty();) {
      if (const std::string_view text = decoder_.decode(block); !text.empty()) return text;
    }
    return decoder_.finish();
  }

  ByteStream& source_;
  TextDecoder decoder_;
};

}  // namespace

std::unique_ptr<ByteStream> text_stream(ByteStream& source, std::string name) {
  return std::make_unique<TextStream>(source, std::move(name));
}

}  // namespace baton
