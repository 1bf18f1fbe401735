// Text and JSONL as people save them: the clean file's tokens, or an error with the cause.

#include <algorithm>

#include "data/formats/byte_stream.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

using namespace std::string_literals;
using Formats = DataTest;

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char& c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

std::string repeated(const std::string& text, size_t times) {
  std::string result;
  while (times-- > 0) result += text;
  return result;
}

TEST_F(Formats, EveryWayOfSavingGivesTheCleanFilesTokens) {
  use_end_of_text('$');
  const std::string first = R"({"id": 1, "text": "caf\u00e9\n\"one\""})"s + "\n";
  const std::string second =
      R"({"meta": {"text": [NaN, null, -1e3, {}], "b": "c"}, "text": "two 😀"})"s + "\n";
  const std::string both = first + second;
  const std::u16string wide = u"{\"text\": \"café\\n\\\"one\\\"\"}\r\n{\"text\": \"two 😀\"}\r\n";
  const Files members = {{"./d/", ""},
                         {"./d/1.jsonl.zst", compress("zstd", first)},
                         {"./d/._1.jsonl", "\0\5"s},
                         {"__MACOSX/d/2.jsonl", "junk"},
                         {"./d/2.jsonl", second}};
  const Files files = {
      {"clean.jsonl", both},
      {"no last newline.jsonl", both.substr(0, both.size() - 1)},
      {"UPPER.JSONL", both},
      {"marks.jsonl", "\xEF\xBB\xBF" + first + "\xEF\xBB\xBF" + second},
      {"crlf.ndjson", replaced(both, '\n', "\r\n")},
      {"blank.json", "\n" + first + " \t\r\n\n" + second + "\n"},
      {"no extension", both},
      {"le mark.jsonl", utf16(u"\uFEFF" + wide, false)},
      {"be mark.jsonl.gz", compress("gzip", utf16(u"\uFEFF" + wide, true))},
      {"A.JSONL.GZ", compress("gzip", both)},
      {"joined.jsonl.gz", compress("gzip", both.substr(0, 9)) + compress("gzip", both.substr(9)) + "\0\0\0"s},
      {"joined.jsonl.zst", compress("zstd", first) + compress("zstd", second)},
      {"a.jsonl.xz", compress("xz", both)},
      {"a.jsonl.bz2", compress("bzip2", both)},
      {"a.jsonl.lz4", compress("lz4", both)},
      {"compressed in secret.jsonl", compress("gzip", both)},
      {"a.tar", archive_of("pax", members)},
      {"old.tar", archive_of("v7tar", members)},
      {"joined.tar", archive_of("pax", {{"1.jsonl", first}}) + archive_of("pax", {{"2.jsonl", second}})},
      {"a.tgz", compress("gzip", archive_of("pax", members))},
      {"a.zip", archive_of("zip", members)},
      {"zip in.tar.zst", compress("zstd", archive_of("pax", {{"a.zip", archive_of("zip", members)}}))},
  };
  const std::string fingerprint = open(write("reference.jsonl", both)).train->fingerprint();
  for (const auto& [name, bytes] : files) {
    SCOPED_TRACE(name);
    EXPECT_EQ(text_of(write(name, bytes)), "café\n\"one\"$two 😀$");
    EXPECT_EQ(open(dir / name).train->fingerprint(), fingerprint);
  }
  EXPECT_EQ(notices, std::vector<std::string>{});
}

TEST_F(Formats, LineEndsAndSurrogatePairsMaySpanBlocks) {
  const std::string start(ByteStream::kBlockBytes - 1, 'a');
  EXPECT_TRUE(text_of(write("a.txt", start + "\r\nb\r\r\nc\r")) == start + "\nb\r\nc\r");
  const std::u16string half(ByteStream::kBlockBytes / 2 - 2, u'a');
  EXPECT_TRUE(text_of(write("b.txt", utf16(u"\uFEFF" + half + u"😀b", false))) ==
              start.substr(0, half.size()) + "😀b");
}

TEST_F(Formats, Utf16WithoutAMarkIsNotGuessedAt) {
  for (const bool big_endian : {false, true}) {
    const std::string bytes = utf16(u"{\"text\": \"Привет, мир\"}", big_endian);
    EXPECT_TRUE(refuses([&] { open(write("a.jsonl", bytes)); }, {"a.jsonl", "Save it as UTF-8"}));
    EXPECT_TRUE(refuses([&] { open(write({{"a.txt", bytes}})); }, {"a.txt", "Save it as UTF-8"}));
    EXPECT_TRUE(refuses([&] { open(write("named.txt", bytes)); }, {"named.txt", "Save it as UTF-8"}));
  }
}

TEST_F(Formats, ABlockOfZerosIsNotATarFile) {
  const std::string bytes = std::string(1024, '\0') + "and then text";
  EXPECT_EQ(text_of(write("a.txt", bytes)), bytes);
}

TEST_F(Formats, BytesThatAreNotUtf8AreKept) {
  const std::string stray_zero = repeated("plain text ", 20) + "\0 more"s;
  EXPECT_EQ(text_of(write("zero", stray_zero)), stray_zero);
  EXPECT_EQ(noticed("UTF-8"), 0);
  EXPECT_EQ(text_of(write("latin", "caf\xE9 au lait \xFF")), "caf\xE9 au lait \xFF");
  EXPECT_EQ(noticed("latin does not look like UTF-8"), 1);
}

TEST_F(Formats, HalfASurrogatePairInJsonIsReplaced) {
  EXPECT_EQ(text_of(write("a.jsonl", R"({"text": "a\ud83d b"})")), "a\uFFFD b");
}

TEST_F(Formats, LongFilesComeOutInOrder) {
  use_end_of_text('\n');
  const std::string text = random_text(1'500'000, 1);
  EXPECT_TRUE(text_of(write("a.txt", text)) == text + "\n");
  const std::string jsonl = R"({"text":")" + replaced(text, '\n', "\"}\n{\"text\":\"") + "\"}";
  EXPECT_EQ(open(write("a.jsonl", jsonl)).train->fingerprint(), open(dir / "a.txt").train->fingerprint());

  const int64_t line = std::ranges::count(jsonl, '\n') + 2;
  EXPECT_TRUE(
      refuses([&] { open(write("b.jsonl", jsonl + "\n{")); }, {fmt::format("b.jsonl, line {}:", line)}));
}

TEST_F(Formats, CuttingALineFreeTextDoesNotChangeItsTokens) {
  const auto file = sample("data/neox-20B-tokenizer.json");
  if (!file) GTEST_SKIP() << kNoSamples;
  tokenizer = load_tokenizer(*file);
  const std::string text = replaced(random_text(900'000, 2), '\n', "    ");
  std::vector<Token> tokens;
  tokenize_file(write("a.txt", text), *tokenizer, observer, [&](std::span<const Token> piece) {
    tokens.insert(tokens.end(), piece.begin(), piece.end());
  });
  EXPECT_TRUE(tokens == tokenizer->encode(text));
  tokens.push_back(*tokenizer->end_of_text());
  EXPECT_TRUE(tokens_of(dir / "a.txt") == Ids(tokens.begin(), tokens.end()));
}

TEST_F(Formats, BrokenLinesAreNamed) {
  const std::pair<std::string, std::string> lines[] = {
      {R"({"text": "cut off)", "not valid JSON"},
      {R"({"text": "a", "n": 1)", "not valid JSON"},
      {R"({"text": "a"} {"text": "b"})", "more follows"},
      {R"({"text": "a" "n": 1})", "not valid JSON"},
      {R"({"text": "a",})", "not valid JSON"},
      {R"({"text": "a", "n": tru})", "not valid JSON"},
      {R"({"text": "a", "n": [1 2]})", "not valid JSON"},
      {R"({"text": "a", "n": "b": 1}})", "not valid JSON"},
      {R"({"text": "a\x"})", "bad escape"},
      {R"({'text': 'a'})", "not valid JSON"},
      {"{\"text\": \"a\tb\"}", "control character"},
      {"{\"text\": \"caf\xE9\"}", "not UTF-8"},
      {"plain words", "not a JSON object"},
      {R"({"text": null})", "\"text\" is not a string"},
      {R"({"prompt": "a", "completion": 7})", "\"completion\" is not a string"},
      {R"({"content": "a", "id\n": 2})", R"(nor both "instruction" and "output"; it has "content", "id\n")"},
      {"{}", "it has none"},
      {R"({"text": "a", "n": )" + repeated("[", 100'000) + repeated("]", 100'000) + "}",
       "nests more than 256"},
  };
  for (const auto& [line, cause] : lines) {
    const std::string bytes = "{\"text\": \"fine\"}\n\n" + line + "\n{\"text\": \"fine\"}\n";
    EXPECT_TRUE(refuses([&] { open(write("a.jsonl", bytes)); }, {"a.jsonl, line 3: ", cause}))
        << line.substr(0, 40);
  }
  const std::string tar = archive_of("pax", {{"part/b.jsonl.gz", compress("gzip", "\n{")}});
  EXPECT_TRUE(refuses([&] { open(write("a.tar", tar)); }, {"a.tar/part/b.jsonl.gz, line 2: "}));
}

TEST_F(Formats, WhatIsNotDataIsRefusedWithItsCause) {
  std::string onion = "some text";
  for (int layer = 0; layer < 9; ++layer) onion = compress("gzip", onion);
  const struct {
    std::string name, bytes, cause;
  } cases[] = {
      {"a.parquet", "<html>Sign in</html>", "download it again"},
      {"empty.arrow", "", "download it again"},
      {"paper.txt", "%PDF-1.7\nplain enough", "PDF"},
      {"report.docx", archive_of("zip", {{"word/document.xml", "<w>some text</w>"}}), "Word"},
      {"program",
       "\x7F"
       "ELF\2\1\1"s +
           std::string(99, '\0'),
       "binary"},
      {"wide.txt", "\xFF\xFE\0\0a\0\0\0"s, "UTF-32"},
      {"odd.txt",
       "\xFF\xFE"
       "a\0b"s,
       "truncated"},
      {"a.jsonl.zst", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
      {"login.txt.gz", "<!DOCTYPE html>\n<html>Sign in</html>", "web page"},
      {"empty.txt", "", "empty"},
      {"mark.txt", "\xEF\xBB\xBF", "empty"},
      {"blank.jsonl", "\n\n", "0 tokens"},
      {"nothing.txt.zst", compress("zstd", ""), "empty"},
      {"nothing.tar", archive_of("pax", {}), "0 tokens"},
      {"short.txt", "four", "it has 4 tokens for training, and one sample needs 5"},
      {"onion.gz", onion, "more than 8 layers"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(refuses([&] { open(write(bad.name, bad.bytes)); }, {bad.name, bad.cause})) << bad.name;
  }
}

TEST_F(Formats, NoTruncatedContainerPassesForAShorterOne) {
  const Files members = {{"1.txt", random_text(700, 3)}, {"2.txt", random_text(600, 4)}};
  const std::string tar = archive_of("v7tar", members);
  const Files files = {
      {"a.gz", compress("gzip", members[0].second)}, {"a.zst", compress("zstd", members[0].second)},
      {"a.xz", compress("xz", members[0].second)},   {"a.bz2", compress("bzip2", members[0].second)},
      {"a.lz4", compress("lz4", members[0].second)}, {"a.zip", archive_of("zip", members)},
      {"a.tar.gz", compress("gzip", tar)},           {"a.tar", tar.substr(0, tar.size() - 512)}};
  for (const auto& [name, bytes] : files) {
    for (size_t size = 1; size < bytes.size(); size += size < 16 || size + 40 > bytes.size() ? 1 : 16) {
      const std::string cut = write(name, bytes.substr(0, size));
      EXPECT_TRUE(
          refuses([&] { tokenize_file(cut, *tokenizer, observer, [](auto) {}); }, {name, "truncated"}))
          << name << " cut to " << size << " of " << bytes.size();
    }
  }
}

TEST_F(Formats, ZstdMayHaveTheLargestWindow) {
  // printf 'long window' | zstd --long=31
  const std::string frame =
      "\x28\xB5\x2F\xFD\x04\xA8\x59\x00\x00\x6C\x6F\x6E\x67\x20\x77\x69\x6E\x64\x6F\x77\x88\xE3\x7F\xAD"s;
  EXPECT_EQ(text_of(write("a.zst", frame + frame)), "long windowlong window");
}

TEST_F(Formats, GzipChecksumsAreChecked) {
  std::string bytes = compress("gzip", archive_of("pax", {{"a.txt", random_text(500, 5)}}));
  bytes[bytes.size() - 6] ^= 1;
  EXPECT_TRUE(refuses([&] { open(write("a.tar.gz", bytes)); }, {"a.tar.gz", "damaged"}));
}

}  // namespace
}  // namespace baton::testing
