#include "base/files.h"

#include "tests/support/support.h"

namespace baton::testing {
namespace {

TEST(PosixWriter, WritesFilesThatEndOnEitherSideOfABlock) {
  const TempDir folder;
  constexpr size_t kBlock = size_t{8} << 20;
  std::string bytes(2 * kBlock + 1, '\0');
  for (size_t i = 0; i < bytes.size(); i += 997) bytes[i] = static_cast<char>(i);
  for (const size_t size : {kBlock - 1, kBlock, 2 * kBlock + 1}) {
    PosixWriter file(folder / "file");
    file.write(std::string_view(bytes).substr(0, 5));
    file.write(std::string_view(bytes).substr(5, size - 5));
    file.close();
    EXPECT_TRUE(read_file(folder / "file") == bytes.substr(0, size)) << size;
  }
}

TEST(OpenFile, KnowsWhenAnotherFileHasTakenItsName) {
  const TempDir folder;
  const OpenFile file(folder.write("a", "old"));
  EXPECT_TRUE(file.is_still_named());
  replace_file(file.path(), "new");
  EXPECT_FALSE(file.is_still_named());
  EXPECT_TRUE(refuses([&] { const OpenFile gone(folder / "b"); }, {"cannot read", "No such file"}));
}

}  // namespace
}  // namespace baton::testing
