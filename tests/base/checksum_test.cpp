#include "base/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "tests/support/support.h"

namespace baton::testing {
namespace {

// The hashes of no bytes, from xxHash's own test vectors.
TEST(Checksum, IsXxHash3InBothWidths) {
  EXPECT_EQ(Checksum().text(), "2d06800538d394c2");
  EXPECT_EQ(Checksum().text128(), "99aa06d3014798d86001c324468d497f");
}

TEST(Checksum, DependsOnHowFieldsAreCutButNotOnHowBytesAre) {
  EXPECT_EQ(Checksum().add("ab").add("c").value(), Checksum().add("a").add("bc").value());
  EXPECT_NE(Checksum().add_fields("ab", "c").value(), Checksum().add_fields("a", "bc").value());
}

TEST(Checksum, GivesTheLibrarysOwnHashesOfLongInput) {
  const std::string bytes(5000, 'x');
  const XXH128_hash_t wide = XXH3_128bits(bytes.data(), bytes.size());
  EXPECT_EQ(Checksum().add(bytes).text128(), fmt::format("{:016x}{:016x}", wide.high64, wide.low64));
  EXPECT_EQ(Checksum().add(bytes).value(), XXH3_64bits(bytes.data(), bytes.size()));
}

}  // namespace
}  // namespace baton::testing
