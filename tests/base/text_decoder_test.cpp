#include "base/text_decoder.h"

#include "tests/support/support.h"

namespace baton::testing {
namespace {

TEST(TextDecoder, GivesTheSameTextWhereverTheBlocksAreCut) {
  const std::u16string wide = u"\uFEFFé\r\n😀\r\r\n天\r";
  const std::string expected = "é\n😀\r\n天\r";
  for (const std::string& bytes :
       {std::string("\uFEFFé\r\n😀\r\r\n天\r"), utf16(wide, false), utf16(wide, true)}) {
    for (size_t size = 1; size <= bytes.size(); ++size) {
      TextDecoder decoder("a.txt");
      std::string text;
      for (size_t at = 0; at < bytes.size(); at += size)
        text += decoder.decode(std::string_view(bytes).substr(at, size));
      text += decoder.finish();
      EXPECT_EQ(text, expected) << size;
      EXPECT_EQ(decoder.finish(), "");
    }
  }
}

TEST(TextDecoder, BytesWithoutAMarkPassUnchanged) {
  for (const std::string& bytes : {std::string(), std::string("a\r"), std::string("\xEF\xBB"),
                                   std::string("caf\xE9 \xFF\xFE"), utf16(u"ab", false)})
    EXPECT_EQ(decode_text(bytes, "a.txt"), bytes);
}

TEST(TextDecoder, HalfASurrogatePairIsReplacedUnlessItEndsTheFile) {
  const std::u16string text{0xFEFF, 0xD83D, u'a', 0xDE00, u'b'};
  EXPECT_EQ(decode_text(utf16(text, false), "a.txt"), "\uFFFDa\uFFFDb");
  EXPECT_TRUE(refuses([&] { decode_text(utf16(text.substr(0, 2), true), "a.txt"); }, {"a.txt is truncated"}));
}

}  // namespace
}  // namespace baton::testing
