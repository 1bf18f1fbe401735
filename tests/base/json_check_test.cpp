#include "base/json_check.h"

#include "base/json_text.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using Kind = JsonFault::Kind;

TEST(JsonCheck, FindsEachKindOfFault) {
  const JsonLimits limits{.depth = 3, .values = 6, .keys_per_object = 2};
  EXPECT_FALSE(find_json_fault(R"({"a": [{"a": 1}], "b": 2})", limits));
  EXPECT_EQ(find_json_fault("[[[[]]]]", limits)->kind, Kind::TooDeep);
  EXPECT_EQ(find_json_fault("[1, 2, 3, 4, 5, 6]", limits)->kind, Kind::TooManyValues);
  EXPECT_EQ(find_json_fault(R"({"a": 1, "b": 2, "c": 3})", limits)->kind, Kind::TooManyKeys);
  EXPECT_EQ(find_json_fault(R"({"a": [{"b": 1, "b": 2}]})", limits)->keys,
            (std::vector<std::string>{"a", "b"}));
  EXPECT_EQ(find_json_fault("[1 x]", limits)->bytes_read, 4U);
}

TEST(JsonText, TakesAnyBytesAndCannotEndAScriptElement) {
  EXPECT_EQ(json_text("\"é\n\xFF</script>"), "\"\\\"é\\n\uFFFD\\u003c/script>\"");
}

}  // namespace
}  // namespace baton::testing
