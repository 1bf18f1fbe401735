// What a tokenizer's folder says besides tokenizer.json, what can be added to it, and streamed text.

#include "data/tokenizers/fit.h"
#include "data/tokenizers/pre_tokenizer.h"
#include "tests/data/tokenizers/examples.h"

namespace baton::testing {
namespace {

using Ids = std::vector<Token>;
using Texts = std::map<std::string, std::string>;

const Example kChat{.added_tokens =
                        R"({"content": "<go>", "special": true}, {"content": "<end>", "special": true},
                                       {"content": "<turn>", "special": true}, {"content": "plain"})"};

void expect_same_when_saved(const Tokenizer& tokenizer) {
  const TempDir dir;
  for (const auto& [name, text] : tokenizer.files()) dir.write(name, text);
  const auto loaded = load_tokenizer(dir.path());
  EXPECT_EQ(loaded->fingerprint(), tokenizer.fingerprint());
  EXPECT_EQ(loaded->settings(), tokenizer.settings());
  EXPECT_TRUE(loaded->files() == tokenizer.files());
}

TEST(Settings, EndTokensComeFromThreeFilesAndAreNoPartOfTheFingerprint) {
  const TempDir dir;
  dir.write("tokenizer_config.json", R"({"eos_token": "<end>", "bos_token": "<go>"})");
  const std::string fingerprint = kChat.load(dir)->fingerprint();
  dir.write("generation_config.json", R"({"eos_token_id": [258, 257, 258, 50256]})");
  dir.write("config.json", R"({"eos_token_id": 10})");
  dir.write("chat_template.jinja", "text");
  const auto tokenizer = kChat.load(dir);
  EXPECT_EQ(tokenizer->settings().end_tokens, (Ids{257, 258, 10}));
  EXPECT_EQ(tokenizer->settings().begin_token, 256);
  EXPECT_EQ(tokenizer->begin_of_text(), std::nullopt);
  EXPECT_EQ(tokenizer->settings().special_texts, (std::vector<std::string>{"<go>", "<end>", "<turn>"}));
  EXPECT_EQ(tokenizer->fingerprint(), fingerprint);
  expect_same_when_saved(*tokenizer);
}

TEST(Settings, TemplatesInFilesTakeThePlaceOfTheConfigs) {
  const TempDir dir;
  const auto templates = [&] { return kChat.load(dir)->settings().chat_templates; };
  dir.write("chat_template.json", R"({"chat_template": "processor"})");
  EXPECT_EQ(templates(), (Texts{{"default", "processor"}}));
  dir.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "listed"}]})");
  EXPECT_EQ(templates(), (Texts{{"rag", "listed"}}));
  dir.write("chat_template.jinja", "file");
  std::filesystem::create_directory(dir / "additional_chat_templates");
  dir.write("additional_chat_templates/tool_use.jinja", "tools");
  EXPECT_EQ(templates(), (Texts{{"default", "file"}, {"tool_use", "tools"}}));
  expect_same_when_saved(*kChat.load(dir));
}

TEST(Settings, AddedTokensMayBeInOtherFiles) {
  const TempDir dir;
  dir.write("added_tokens.json", R"({"<b>": 260, "<a>": 261})");
  EXPECT_EQ(kChat.load(dir)->encode("<a><b>"), (Ids{261, 260}));
  dir.write("tokenizer_config.json",
            R"({"added_tokens_decoder": {"260": {"content": "<a>", "lstrip": true}}})");
  EXPECT_EQ(kChat.load(dir)->encode(" <a><b>"), (Ids{260, '<', 'b', '>'}));
  expect_same_when_saved(*kChat.load(dir));
}

TEST(Settings, BadFilesAreRefusedByName) {
  const std::array<const char*, 3> cases[] = {
      {"generation_config.json", "{", "generation_config.json is cut short"},
      {"generation_config.json", R"({"eos_token_id": "<end>"})", "eos_token_id"},
      {"tokenizer_config.json", R"({"chat_template": [7]})", "chat_template"},
      {"tokenizer_config.json", R"({"additional_special_tokens": [7]})", "additional_special_tokens"},
      {"tokenizer_config.json", R"({"added_tokens_decoder": {"7": {}}})", "added_tokens_decoder"},
      {"chat_template.jinja", "\xFF", "UTF-8"}};
  for (const auto& [name, text, cause] : cases) {
    const TempDir dir;
    dir.write(name, text);
    EXPECT_TRUE(refuses([&] { kChat.load(dir); }, {cause}));
  }
}

// Checkpoints hold these, as the first release computed them.
TEST(Settings, FingerprintsAreThoseOfTheFirstRelease) {
  Example example = kChat;
  example.normalizer = R"({"type": "NFC"})";
  EXPECT_EQ(example.load()->fingerprint(), "bf6cb66504991123327d69d176653a80");
  example.pre_tokenizer = fmt::format(R"({{"type": "Sequence", "pretokenizers": [
      {{"type": "Split", "pattern": {{"Regex": {:?}}}, "behavior": "Isolated"}},
      {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}})",
                                      kQwenPattern);
  EXPECT_EQ(example.load()->fingerprint(), "aa095ddac3106bf7a7091b6c0a31799f");
}

TEST(Extend, AddsTokensATemplateAndAnEndTokenOnce) {
  const TempDir dir;
  dir.write("tokenizer_config.json", R"({"eos_token": "<end>", "chat_template": [
      {"name": "default", "template": "old"}, {"name": "tool_use", "template": "tools"}]})");
  const TokenizerExtension extension{{"<new>", "<turn>", "<new>"}, "new", "<stop>"};
  const auto extended = extend_tokenizer(*kChat.load(dir), extension);
  EXPECT_EQ(extended->encode("<new><turn><stop>"), (Ids{260, 258, 261}));
  EXPECT_EQ(extended->end_of_text(), 257);
  EXPECT_EQ(extended->settings().end_tokens, (Ids{257, 261}));
  EXPECT_EQ(extended->settings().chat_templates, (Texts{{"default", "new"}, {"original_tool_use", "tools"}}));
  EXPECT_TRUE(extend_tokenizer(*extended, extension)->files() == extended->files());
  expect_same_when_saved(*extended);
}

TEST(Extend, BytesTakeTokensAndWordsOnlyATemplate) {
  const auto bytes = extend_tokenizer(*byte_tokenizer(), {.end_token = "<stop>"});
  EXPECT_EQ(bytes->encode("a\xFF<stop>"), (Ids{'a', 255, 256}));
  EXPECT_EQ(bytes->end_of_text(), 256);
  EXPECT_EQ(bytes->safe_cut("abc<st"), 3);
  expect_same_when_saved(*bytes);
  EXPECT_EQ(extend_tokenizer(*byte_tokenizer(), {.chat_template = "new"})->fingerprint(), "bytes");
  EXPECT_TRUE(refuses([&] { extend_tokenizer(*bytes, {{""}}); }, {"not empty"}));
  EXPECT_TRUE(refuses([&] { extend_tokenizer(*no_tokenizer(9), {{"<a>"}}); }, {"data.tokenizer"}));

  const auto words = WordCounter().tokenizer();
  expect_same_when_saved(*extend_tokenizer(*words, {.chat_template = "new"}));
  EXPECT_TRUE(refuses([&] { extend_tokenizer(*words, {{"<a>"}}); }, {"<a>", "words"}));
}

TEST(Decoder, GivesWholeCharacters) {
  const auto bytes = byte_tokenizer();
  Decoder decoder = bytes->decoder(Ids{'a', 0xE6});
  const std::pair<Token, const char*> steps[] = {{0x97, ""}, {300, ""},        {0xA5, "\u65E5"}, {0xF0, ""},
                                                 {0x9F, ""}, {'b', "\uFFFDb"}, {0x80, "\uFFFD"}, {0xED, ""}};
  for (const auto& [token, text] : steps) EXPECT_EQ(decoder.push(token), text);
  EXPECT_EQ(decoder.finish(), "\uFFFD");
  EXPECT_EQ(decoder.finish(), "");
}

TEST(Decoder, KeepsTheSpaceAfterAPrompt) {
  const TempDir dir;
  const auto tokenizer = load_tokenizer(dir.write("tokenizer.json", R"({
      "model": {"vocab": {"_a": 0}, "merges": []}, "decoder": {"type": "Metaspace", "replacement": "_"}})"));
  EXPECT_EQ(tokenizer->decoder().push(0), "a");
  EXPECT_EQ(tokenizer->decoder(Ids{0}).push(0), " a");
}

}  // namespace
}  // namespace baton::testing
