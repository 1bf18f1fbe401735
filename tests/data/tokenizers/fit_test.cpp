#include "data/tokenizers/fit.h"

#include "tests/data/tokenizers/examples.h"

namespace baton::testing {
namespace {

std::shared_ptr<const Tokenizer> with_tokens(const char* first, const char* second) {
  return Example{.more_vocab = fmt::format(R"(, "{}": 256, "{}": 257)", first, second)}.load();
}

TEST(Fit, OnlySpecialTokensMayDiffer) {
  const auto own = with_tokens("ab", "<|reserved|>");
  EXPECT_EQ(vocabulary_conflict(*own, *with_tokens("ab", "<|user|>")), std::nullopt);
  EXPECT_EQ(vocabulary_conflict(*own, *Example{.more_vocab = R"(, "ab": 256)"}.load()), std::nullopt);
  EXPECT_EQ(vocabulary_conflict(*own, *with_tokens("ba", "<|reserved|>")),
            R"(its id 256 is "ba", which the model has learnt as "ab")");
  EXPECT_EQ(vocabulary_conflict(*own, *byte_tokenizer()),
            R"(it lacks id 256, which the model has learnt as "ab")");
}

TEST(Fit, AModelHasLittleMoreThanItsTokenizersIds) {
  EXPECT_TRUE(could_fill(*no_tokenizer(50'277), 50'688));  // Pythia 12B
  EXPECT_TRUE(could_fill(*byte_tokenizer(), 384));
  EXPECT_FALSE(could_fill(*byte_tokenizer(), 512));
  EXPECT_FALSE(could_fill(*no_tokenizer(32'000), 50'304));
}

}  // namespace
}  // namespace baton::testing
