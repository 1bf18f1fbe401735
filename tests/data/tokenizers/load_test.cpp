#include <set>

#include "tests/data/tokenizers/examples.h"

namespace baton::testing {
namespace {

const Example kWithSpecials{.added_tokens =
                                R"({"content": "<|endoftext|>"}, {"content": "<end>"}, {"content": "<go>"})"};

TEST(Load, EveryKindSurvivesBeingSaved) {
  WordCounter counter;
  counter.add("some \\ words \x01 that need \xFF escapes é");
  const TempDir original;
  original.write("tokenizer_config.json", R"({"eos_token": "<end>", "chat_template": "{{ text }}"})");
  const auto bpe = kWithSpecials.load(original);
  EXPECT_EQ(bpe->settings().chat_templates.at("default"), "{{ text }}");

  for (const auto& tokenizer : {byte_tokenizer(), counter.tokenizer(), bpe}) {
    const TempDir dir;
    for (const auto& [name, text] : tokenizer->files()) dir.write(name, "\xEF\xBB\xBF" + text);
    const auto loaded = load_tokenizer(dir.path());
    EXPECT_EQ(loaded->kind(), tokenizer->kind());
    EXPECT_EQ(loaded->fingerprint(), tokenizer->fingerprint());
    EXPECT_EQ(loaded->files(), tokenizer->files());
    EXPECT_EQ(loaded->settings(), tokenizer->settings());
    EXPECT_EQ(loaded->encode("need \\ é<end>"), tokenizer->encode("need \\ é<end>"));
  }
  EXPECT_EQ(byte_tokenizer()->encode("a\xFF"), (std::vector<Token>{97, 255}));
}

TEST(Load, Gpt2sTwoFilesAreTheSameTokenizerAsItsOne) {
  const Example whole{.added_tokens = R"({"content": "<|endoftext|>", "special": true})",
                      .more_vocab = R"(, "ab": 256, "#a": 257, "<|endoftext|>": 258)",
                      .merges = R"("a b", "# a")"};
  const std::string json = whole.json();
  const size_t start = json.find('{', json.find("\"vocab\""));
  const TempDir dir;
  const auto vocab = dir.write("vocab.json", json.substr(start, json.find(", \"merges\"") - start));
  const auto merges = dir.write("merges.txt", "#version: 0.2\r\na b\r\n# a\r\n");
  EXPECT_EQ(load_tokenizer(vocab, merges)->fingerprint(), whole.load()->fingerprint());
  EXPECT_TRUE(refuses([&] { load_tokenizer(vocab, dir / "gone.txt"); }, {"gone.txt"}));
}

TEST(Load, FingerprintFollowsMeaningAndNotSpelling) {
  const Example base{.more_vocab = R"(, "ab": 256, "bc": 257)", .merges = R"("a b", "b c")"};
  const auto with = [&](std::string Example::* member, const char* json) {
    Example changed = base;
    changed.*member = json;
    return changed.load()->fingerprint();
  };
  EXPECT_EQ(with(&Example::merges, R"(["a", "b"], ["b", "c"])"), base.load()->fingerprint());
  const std::set<std::string> distinct{
      base.load()->fingerprint(),
      with(&Example::merges, R"("b c", "a b")"),
      with(&Example::more_vocab, R"(, "ab": 257, "bc": 256)"),
      with(&Example::more_model, R"(, "ignore_merges": true)"),
      with(&Example::normalizer, R"({"type": "NFC"})"),
      with(&Example::pre_tokenizer, R"({"type": "ByteLevel", "add_prefix_space": true})"),
      with(&Example::added_tokens, R"({"content": "ab"})"),
      with(&Example::added_tokens, R"({"content": "ab", "lstrip": true})")};
  EXPECT_EQ(distinct.size(), 8);
}

TEST(Load, FindsTheSpecialTokens) {
  const TempDir dir;
  EXPECT_EQ(Example{}.load(dir)->end_of_text(), std::nullopt);
  EXPECT_EQ(kWithSpecials.load(dir)->end_of_text(), 256);
  dir.write("special_tokens_map.json", R"({"eos_token": {"content": "<go>"}, "bos_token": "<go>"})");
  EXPECT_EQ(kWithSpecials.load(dir)->end_of_text(), 258);
  dir.write("tokenizer_config.json", R"({"eos_token": "<end>"})");
  EXPECT_EQ(kWithSpecials.load(dir)->end_of_text(), 257);
  EXPECT_EQ(kWithSpecials.load(dir)->begin_of_text(), std::nullopt);
  EXPECT_TRUE(refuses([&] { Example{}.load(dir); }, {"tokenizer_config.json", "<end>"}));

  Example llama = kWithSpecials;
  llama.post_processor =
      R"({"type": "Sequence", "processors": [{"type": "ByteLevel"}, {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<go>"}}, {"Sequence": {"id": "A"}}], "special_tokens": {"<go>": {"ids": [258]}}}]})";
  EXPECT_EQ(llama.load()->begin_of_text(), 258);
  EXPECT_EQ(llama.load()->encode("a"), std::vector<Token>{'a'});
}

TEST(Load, RefusesByName) {
  const auto split = [](const char* pattern, const char* behavior) {
    return Example{.pre_tokenizer =
                       fmt::format(R"({{"type": "Split", "pattern": {{"Regex": {:?}}}, "behavior": "{}"}})",
                                   pattern, behavior)}
        .json();
  };
  const std::pair<std::string, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}})", "\"Unigram\" is not supported"},
      {R"({"model": {"type": "WordLevel", "vocab": {"a": 0}}})", "\"WordLevel\" is not supported"},
      {Example{.normalizer = R"({"type": "Sequence", "normalizers": [{"type": "NFKC"}]})"}.json(), "NFKC"},
      {Example{.pre_tokenizer = R"({"type": "Whitespace"})"}.json(), "Whitespace"},
      {Example{.pre_tokenizer = R"({"type": "Metaspace", "replacement": "ab"})"}.json(), "replacement"},
      {Example{.pre_tokenizer = R"({"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"})"}
           .json(),
       "last"},
      {Example{.pre_tokenizer = R"({"type": "Split", "pattern": {"String": " "}, "behavior": "Removed"})"}
           .json(),
       "Removed"},
      {Example{.normalizer = R"({"type": "Replace", "pattern": {"Regex": " +"}, "content": " "})"}.json(),
       "Regex"},
      {Example{.normalizer = R"({"type": "Replace", "pattern": {"String": ""}, "content": " "})"}.json(),
       "pattern"},
      {Example{.normalizer = fmt::format(
                   R"({{"type": "Replace", "pattern": {{"String": "a"}}, "content": "{:a<2000}"}})", "")}
           .json(),
       "times as long"},
      {R"({"model": {"vocab": {"a": 0}, "merges": []}, "decoder": {"type": "CTC"}})", "CTC"},
      {split("a", "MergedWithNext"), "MergedWithNext"},
      {split("(a", "Isolated"), "malformed"},
      {split(R"(\pL+)", "Isolated"), R"("\pL")"},
      {split("(?im:a.)", "Isolated"), "\"(?im\""},
      {split("a{2}?b", "Isolated"), "\"}?\""},
      {split("[a&&b]", "Isolated"), "\"&&\""},
      {split(R"(\p{L}+|\p{N}{1,3}+)", "Isolated"), "\"}+\""},
      {Example{.more_model = R"(, "dropout": 0.1)"}.json(), "dropout"},

      {Example{.merges = R"("a b")"}.json(), "needs \"ab\""},
      {Example{.merges = R"("ab")"}.json(), "not a pair"},
      {Example{.merges = "7"}.json(), "damaged"},
      {Example{.more_vocab = R"(, "ab": 7)"}.json(), "share the id 7"},
      {Example{.more_vocab = R"(, "ab": 4000000000)"}.json(), "4000000000"},
      {Example{.more_vocab = R"(, "ab": -1)"}.json(), "-1"},
      {Example{.normalizer = std::string(100'000, '[') + std::string(100'000, ']')}.json(), "nested"},
      {Example{}.json().substr(0, 500), "cut short"},
      {R"({"a": 0})", "not a tokenizer.json"},
      {"#version: 0.2", "not valid JSON"},
      {"\xFF\xFE{", "UTF-16"},
      {"version https://git-lfs.github.com/spec/v1", "Git LFS"},
  };
  const TempDir dir;
  EXPECT_TRUE(refuses([&] { load_tokenizer(dir.path()); }, {"has no tokenizer.json"}));
  dir.write("tokenizer.model", "");
  EXPECT_TRUE(refuses([&] { load_tokenizer(dir.path()); }, {"SentencePiece", "save_pretrained"}));
  EXPECT_TRUE(refuses([&] { load_tokenizer(dir / "mine.json"); }, {"mine.json", "No such file"}));
  for (const auto& [json, cause] : cases) {
    const auto file = dir.write("mine.json", json);
    EXPECT_TRUE(refuses([&] { load_tokenizer(file); }, {file.native(), cause}));
  }
}

TEST(Load, RealTokenizers) {
  const auto folder = sample("data");
  if (!folder) GTEST_SKIP() << kNoSamples;
  const auto gpt2 = load_tokenizer(*folder / "gpt2-tokenizer.json");
  EXPECT_EQ(gpt2->vocab_size(), 50257);
  EXPECT_EQ(gpt2->end_of_text(), 50256);
  const auto neox = load_tokenizer(*folder / "neox-20B-tokenizer.json");
  EXPECT_EQ(neox->vocab_size(), 50277);
  EXPECT_EQ(neox->end_of_text(), 0);
  EXPECT_EQ(neox->decode(neox->encode("if x:\n    é<|endoftext|>")), "if x:\n    é<|endoftext|>");
}

}  // namespace
}  // namespace baton::testing
