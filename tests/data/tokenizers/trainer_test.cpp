#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "data/tokenizers/bpe_merges.h"
#include "data/tokenizers/bpe_trainer.h"
#include "data/tokenizers/word_counts.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using TokenPairs = std::vector<std::pair<Token, Token>>;

// The definition of BPE: count all pairs again for each merge.
TokenPairs merges_by_recounting(const TextMap<int64_t>& counts) {
  std::vector<std::pair<std::vector<Token>, int64_t>> words;
  for (const auto& [word, count] : counts) words.push_back({{word.begin(), word.end()}, count});
  for (TokenPairs merges;;) {
    std::map<std::pair<Token, Token>, int64_t> pairs;
    for (const auto& [tokens, count] : words) {
      for (size_t i = 1; i < tokens.size(); ++i) pairs[{tokens[i - 1], tokens[i]}] += count;
    }
    if (pairs.empty()) return merges;
    const auto best =
        std::ranges::max_element(pairs, {}, [](const auto& pair) { return pair.second; })->first;
    for (auto& [tokens, count] : words) {
      for (size_t i = 1; i < tokens.size(); ++i) {
        if (std::pair(tokens[i - 1], tokens[i]) != best) continue;
        tokens[i - 1] = static_cast<Token>(256 + merges.size());
        tokens.erase(tokens.begin() + i);
      }
    }
    merges.push_back(best);
  }
}

// Words of syllables that differ in frequency. Most of the long words occur only once.
std::string syllable_text(int words, unsigned seed) {
  std::mt19937 random(seed);
  std::string text;
  for (int word = 0; word < words; ++word) {
    text += random() % 16 == 0 ? ".\n" : " ";
    for (auto syllables = 1 + random() % 5; syllables > 0; --syllables) {
      const auto syllable = random() % (1 + random() % 60);
      text += {"bdfgklmnprst"[syllable % 12], "aeiou"[syllable % 5]};
    }
  }
  return text;
}

std::shared_ptr<const Tokenizer> trained(std::unique_ptr<TokenizerTrainer> trainer, std::string_view text,
                                         size_t part_bytes = SIZE_MAX) {
  while (text.size() > part_bytes) {
    const size_t cut = trainer->safe_cut(text.substr(0, part_bytes));
    trainer->add(text.substr(0, cut));
    text.remove_prefix(cut);
  }
  trainer->add(text);
  return trainer->finish([] {});
}

TEST(BpeTraining, GivesTheMergesOfTheDefinition) {
  std::array<Token, 256> byte_tokens{};
  std::iota(byte_tokens.begin(), byte_tokens.end(), 0);
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    TextMap<int64_t> counts;
    for (int i = 0; i < 25; ++i) {  // Few letters give runs such as "aaaa" and "abab", and many ties.
      std::string word(1 + random() % 12, ' ');
      for (char& letter : word) letter = static_cast<char>('a' + random() % (1 + seed % 3));
      counts[word] += static_cast<int64_t>(1 + random() % 3);
    }
    TokenPairs merges;
    for (const Merge& merge : learn_merges(counts, byte_tokens, 1000, [] {}))
      merges.emplace_back(merge.left, merge.right);
    ASSERT_EQ(merges, merges_by_recounting(counts)) << seed;
  }
}

TEST(BpeTraining, HasBytesThenMergesThenTheEndOfText) {
  const auto tokenizer = trained(bpe_trainer(259), "ab ab<|endoftext|><|endoftext|><|endoftext|>");
  EXPECT_EQ(tokenizer->vocab_size(), 259);
  EXPECT_EQ(tokenizer->end_of_text(), 258);
  EXPECT_EQ(tokenizer->encode("!ab ab<|endoftext|>"), (std::vector<Token>{0, 256, 257, 258}));
  EXPECT_EQ(tokenizer->decode(tokenizer->encode("\xFF\x01 é")), "\xFF\x01 é");
  EXPECT_TRUE(matches_learnt(*extend_tokenizer(*tokenizer, {{"<a>"}}), "bpe:259"));
  EXPECT_FALSE(matches_learnt(*tokenizer, "bpe:260"));
  EXPECT_FALSE(matches_learnt(*tokenizer, "words"));
}

TEST(BpeTraining, RefusesASizeThatCannotBe) {
  EXPECT_TRUE(refuses([] { trained(bpe_trainer(260), "ab ab"); }, {"too small", "Use \"bpe:259\" or less"}));
  for (const char* name :
       {"bpe:", "bpe:256", "bpe:-300", "bpe:32k", "bpe:1048577", "bpe:99999999999999999999"})
    EXPECT_TRUE(refuses([&] { tokenizer_trainer(name); }, {name, "from 257 to 1048576"}));
}

TEST(BpeTraining, NoTokenIsLongerThan256Bytes) {
  const std::string run(1 << 16, 'a');
  EXPECT_EQ(trained(bpe_trainer(265), run)->encode(run).size(), 256);
  EXPECT_TRUE(refuses([&] { trained(bpe_trainer(266), run); }, {"bpe:265"}));
}

TEST(BpeTraining, ASampleOfTheWordsCompressesAsWellAndIgnoresCuts) {
  const std::string text = syllable_text(100'000, 1);  // It has about 480,000 bytes of distinct words.
  const auto exact = trained(bpe_trainer(600), text);
  const auto sampled = trained(bpe_trainer(600, 100'000), text);
  EXPECT_NE(sampled->fingerprint(), exact->fingerprint());
  EXPECT_EQ(trained(bpe_trainer(600, 100'000), text, 1000)->files(), sampled->files());
  const std::string held_out = syllable_text(20'000, 2);
  EXPECT_LT(sampled->encode(held_out).size(), 1.01 * exact->encode(held_out).size());
}

TEST(WordCounts, StayInTheirRoomAndKeepTheirSum) {
  WordCounts counts(20'000);
  for (int i = 0; i < 200'000; ++i) {
    counts.add(std::to_string(i));
    if (i % 10 == 0) counts.add("frequent");
  }
  TextMap<int64_t> table = std::move(counts).take();
  EXPECT_EQ(table.extract("frequent").mapped(), 20'000);
  size_t bytes = 0;
  int64_t sum = 0;
  for (const auto& [word, count] : table) {
    bytes += word.size();
    sum += count;
  }
  EXPECT_LE(bytes, 20'000);
  EXPECT_NEAR(sum, 200'000, 10'000);
}

}  // namespace
}  // namespace baton::testing
