// Token ids with no index: llm.c's shards and nanoGPT's bare files.

#include "data/mapped_tokens.h"
#include "tests/data/fixture.h"
#include "tests/data/net/loopback_server.h"

namespace baton::testing {
namespace {

class Shards : public DataTest {
 protected:
  Shards() { config.model.vocab_size = 200'000; }

  static std::string bare(const Ids& ids, int width = 2) {
    std::string bytes;
    for (const int64_t id : ids) {
      for (int i = 0; i < width; ++i) bytes += static_cast<char>(id >> (8 * i));
    }
    return bytes;
  }

  static std::string llmc(const Ids& ids, int width = 2) {
    std::string header = bare({width == 2 ? 20240520 : 20240801, width == 2 ? 1 : 7, std::ssize(ids)}, 4);
    header.resize(1024);
    return header + bare(ids, width);
  }

  const Ids ids{50256, 11, 65535, 0, 50256, 7};
};

TEST_F(Shards, AreReadInPlace) {
  EXPECT_EQ(tokens_of(write("narrow.bin", llmc(ids))), ids);
  EXPECT_EQ(tokens_of(write("wide.bin", llmc({128'000, 5, 70'000}, 4))), Ids({128'000, 5, 70'000}));
  EXPECT_EQ(notices, std::vector<std::string>{});
  EXPECT_EQ(tokens_of(write("bare.bin", bare(ids))), ids);
  EXPECT_GT(noticed("If Megatron wrote it, put bare.idx beside it"), 0);
  EXPECT_EQ(open(dir / "bare.bin").train->fingerprint(), open(dir / "narrow.bin").train->fingerprint());
  EXPECT_EQ(reported("tokenizing"), 0);
}

TEST_F(Shards, AFolderOfThemGivesEachKeyItsSplit) {
  const Ids held{1, 2, 3, 4, 5};
  for (const std::string& folder : {write({{"web_train_01.bin", llmc(ids)}, {"web_val_00.bin", llmc(held)}}),
                                    write({{"train.bin", bare(ids)}, {"val.bin", bare(held)}})}) {
    EXPECT_EQ(tokens_of(folder), held);
    EXPECT_EQ(open(folder).train->fingerprint(), open(write("alone.bin", llmc(ids))).train->fingerprint());
  }
  EXPECT_EQ(tokens_of(write({{"0.bin", bare({1, 2})}, {"1.bin", bare({3, 4})}}) + "/*.bin"),
            Ids({1, 2, 3, 4}));
}

TEST_F(Shards, OtherBinFilesAreNotTakenForThem) {
  const std::string whole = llmc(ids);
  const struct {
    std::string name, bytes, cause;
  } cases[] = {{"pile_text_document.bin", bare(ids), "pile_text_document.idx is missing"},
               {"int32.bin", bare(Ids(20, 70'000), 4), "wider than 16 bits"},
               {"pytorch_model.bin", archive_of("zip", {{"data.pkl", "x"}}), "PyTorch"},
               {"gpt2_124M.bin", bare({20240326, 3}, 4), "other files"},
               {"words.bin", "just some text", "it is text"},
               {"odd.bin", bare(ids) + "x", "odd number"},
               {"cut.bin", whole.substr(0, whole.size() - 2), "truncated"},
               {"header.bin", whole.substr(0, 100), "truncated"},
               {"long.bin", whole + "xx", "damaged"},
               {"version.bin", std::string(whole).replace(4, 1, "\2"), "version 2"},
               {"large.bin", llmc({1, 200'000}, 4), "beyond the vocabulary"},
               {"packed.bin.gz", compress("gzip", whole), "a plain file"}};
  for (const auto& bad : cases)
    EXPECT_TRUE(refuses([&] { open(write(bad.name, bad.bytes)); }, {bad.name, bad.cause}));

  write("prefix.bin", bare(ids));
  EXPECT_TRUE(refuses([&] { open(dir / "prefix"); }, {"prefix.idx is missing"}));
  for (const char* name : {"pytorch_model.bin", "corpus.bin"})
    EXPECT_TRUE(refuses([&] { open(write({{name, bare(ids)}})); }, {name, "no Megatron index"}));
}

TEST_F(Shards, AnEndOfTextTokenOrABlockWithoutOneEndsADocument) {
  constexpr int64_t kBlock = 1 << 20;
  Ids tokens(3 * kBlock + 9, 1);
  for (const int64_t at : {int64_t{0}, int64_t{4}, kBlock - 2, kBlock + 2}) tokens[at] = 9;
  const std::string file = write("a.bin", bare(tokens));
  const TokenStreamPtr stream = map_tokens({{file}, file}, 10, 9);
  const Ids starts{0, 1, 5, kBlock - 1, kBlock + 3, 3 * kBlock, 3 * kBlock + 9};
  for (size_t i = 0; i + 1 < starts.size(); ++i) {
    for (const int64_t position : {starts[i], (starts[i] + starts[i + 1]) / 2, starts[i + 1] - 1}) {
      const TokenSpan document = stream->document_at(position);
      EXPECT_EQ(Ids({document.begin, document.end}), Ids({starts[i], starts[i + 1]})) << position;
    }
  }
}

TEST_F(Shards, AUrlNeedsNoIndex) {
  const LoopbackServer server([&](const LoopbackServer::Request& request) {
    return request.target == "/a.bin" ? LoopbackServer::Reply{200, llmc(ids)} : LoopbackServer::Reply{404};
  });
  const ScopedVariable no_proxy("no_proxy", "*");
  EXPECT_EQ(tokens_of(server.url("/a.bin")), ids);
  EXPECT_EQ(server.requests().size(), 2U);
  EXPECT_TRUE(refuses([&] { open(server.url("/a.idx")); }, {"a.idx", "404"}));
}

}  // namespace
}  // namespace baton::testing
