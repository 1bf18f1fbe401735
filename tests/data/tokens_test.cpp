// Data that is already tokens: Megatron pairs and TFRecords.

#include <algorithm>

#include "data/formats/little_endian.h"
#include "data/formats/megatron_index.h"
#include "data/formats/tfrecord.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

using namespace std::string_literals;
using Starts = std::vector<int32_t>;
namespace fs = std::filesystem;

std::string packed(const Ids& values, size_t width) {
  std::string bytes;
  for (const int64_t& value : values) bytes += bytes_of(&value).substr(0, width);
  return bytes;
}

std::string index_of(const Ids& lengths, const Ids& boundaries, int dtype, int64_t width) {
  Ids offsets;
  int64_t end = 0;
  for (const int64_t length : lengths) offsets.push_back(std::exchange(end, end + length * width));
  return "MMIDIDX\0\0"s + packed({1}, 8) + packed({dtype}, 1) +
         packed({std::ssize(lengths), std::ssize(boundaries)}, 8) + packed(lengths, 4) + packed(offsets, 8) +
         packed(boundaries, 8);
}

class Megatron : public DataTest {
 protected:
  std::string write_pair(const std::string& index, const std::string& tokens) const {
    write("pair/set.v1.idx", index);
    write("pair/set.v1.bin", tokens);
    return dir / "pair/set.v1";
  }

  // Three documents, of which the first has two sequences and the second is empty.
  const Ids ids = {1, 2, 3, 4, 5, 6, 127};
  const std::string idx = index_of({2, 1, 4}, {0, 2, 2, 3}, 8, 2);
  const std::string bin = packed(ids, 2);
};

TEST_F(Megatron, IsReadInPlaceUnderAnyOfItsNames) {
  use_end_of_text(0);
  const std::string prefix = write_pair(idx, bin);
  const std::string upper = write({{"A B.IDX", idx + "\0\0\0"s}, {"A B.BIN", bin}}) + "/A B";
  for (const std::string& source : {prefix, prefix + ".idx", prefix + ".bin", prefix + ".*", upper}) {
    EXPECT_EQ(tokens_of(source), ids) << source;
  }
  EXPECT_EQ(tokens_of(dir / "pair"), ids);
  EXPECT_EQ(read_all(prefix).document_starts, (Starts{0, 0, 0, 3, 3, 3}));
  EXPECT_FALSE(fs::exists(config.data.cache_dir));
}

TEST_F(Megatron, TakesEveryIntegerTypeAndHasTheFingerprintOfItsTokens) {
  const std::string text = write("same.txt", packed(ids, 1));
  for (const auto& [dtype, width] : {std::pair{1, 1}, {2, 1}, {3, 2}, {4, 4}, {5, 8}, {8, 2}}) {
    const std::string prefix = write_pair(index_of({7}, {0, 1}, dtype, width), packed(ids, width));
    EXPECT_EQ(tokens_of(prefix), ids);
    EXPECT_EQ(open(prefix).train->fingerprint(), open(text).train->fingerprint());
  }
  config.model.vocab_size = 65536;
  EXPECT_EQ(tokens_of(write_pair(index_of({2}, {0, 1}, 8, 2), packed({65535, 40000}, 2))),
            (Ids{65535, 40000}));
}

TEST_F(Megatron, ReadsAPairThatMegatronWrote) {
  const auto file = sample("data/ag_news_prompt_targets_document.bin");
  if (!file) GTEST_SKIP() << kNoSamples;
  config.model.vocab_size = 1 << 18;
  EXPECT_EQ(packed(tokens_of(*file), 4), read_file(*file));
  Starts starts = read_all(*file).document_starts;
  EXPECT_EQ(std::unique(starts.begin(), starts.end()) - starts.begin(), 100);
}

TEST_F(Megatron, DamageIsRefusedWithItsCause) {
  for (size_t size = 0; size < idx.size(); ++size) {
    EXPECT_TRUE(refuses([&] { open(write_pair(idx.substr(0, size), bin)); }, {"set.v1.idx", "truncated"}))
        << size;
  }
  const auto with = [&](size_t at, const std::string& bytes) {
    return std::string(idx).replace(at, bytes.size(), bytes);
  };
  const struct {
    std::string idx, bin, cause;
  } cases[] = {
      {idx, bin.substr(2), "set.v1.bin is truncated"},
      {idx, bin + bin, "does not match"},
      {idx, "version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {idx, packed({1, 2, 3, 4, 5, 256, 7}, 2),
       "position 5, holds token id 256, which is beyond the vocabulary of 256"},
      {with(17, "\3"), packed({1, 2, 3, 4, 5, -1, 7}, 2), "token id -1"},
      {with(0, "TNTIDX"), bin, "lazy"},
      {with(0, "OTHER"), bin, "not a Megatron index"},
      {with(9, "\2"), bin, "version 2"},
      {with(17, "\6"), bin, "floating-point"},
      {with(17, "\77"), bin, "dtype"},
      {with(18, packed({int64_t{1} << 62}, 8)), bin, "truncated"},  // Twelve times this wraps to zero.
      {with(26, packed({int64_t{1} << 61}, 8)), bin, "truncated"},
      {with(34, packed({-2}, 4)), bin, "length -2"},
      {with(54, "\6"), bin, "does not begin where"},
      {index_of({2, 1, 4}, {0, 2, 1, 3}, 8, 2), bin, "document 2"},
      {index_of({2, 1, 4}, {0, 4}, 8, 2), bin, "document 1"},
      {idx + "x", bin, "follow"},
      {index_of({}, {0}, 8, 2), "", "0 tokens"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(refuses([&] { open(write_pair(bad.idx, bad.bin)); }, {"set.v1", bad.cause}));
  }
  fs::remove(dir / "pair/set.v1.bin");
  EXPECT_TRUE(refuses([&] { open(dir / "pair"); }, {"set.v1.bin is missing"}));
}

TEST_F(Megatron, AHugePairOpensWithoutBeingRead) {
  constexpr int64_t kLength = 1'000'000'000;
  const std::string prefix = write_pair(index_of(Ids(100, kLength), {0, 100}, 8, 2), "");
  write("pair/set.v1.bin", std::string(200'000, '\0') + packed({999}, 2));
  fs::resize_file(prefix + ".bin", 200 * kLength);  // Sparse.
  config.data.validation = {{prefix}};
  const Corpus corpus = open(prefix);
  EXPECT_EQ(corpus.train->size(), 25 * kLength - 1);
  EXPECT_EQ(read_sample(*corpus.validation, 25 * kLength - 2, 4).targets, Ids(4, 0));
  EXPECT_TRUE(
      refuses([&] { read_sample(*corpus.validation, 25'000, 4); }, {"position 100000", "token id 999"}));
}

TEST_F(Megatron, APairThatChangesInUseIsAnError) {
  const std::string long_idx = index_of({20'000}, {0, 1}, 8, 2);
  const std::string long_bin = packed(Ids(20'000, 7), 2);
  const auto error_after = [&](const std::function<void(const std::string& prefix)>& change) -> std::string {
    const std::string prefix = write_pair(long_idx, long_bin);
    for (const char* extension : {".idx", ".bin"}) fs::last_write_time(prefix + extension, {});
    const Corpus corpus = open(prefix);
    change(prefix);
    try {
      for (int64_t position = 0; position < 20; ++position)
        EXPECT_EQ(read_sample(*corpus.train, position, 4).inputs, Ids(4, 7));
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  const std::string other_bin = packed(Ids(20'000, 9), 2);
  for (const std::string& error :
       {error_after([&](auto&) { write("pair/set.v1.bin", other_bin); }),
        error_after([&](auto&) { write("pair/set.v1.idx", index_of({20'000}, {0, 0}, 8, 2)); }),
        error_after([](auto& prefix) { fs::resize_file(prefix + ".bin", 0); }),
        error_after([](auto& prefix) { fs::resize_file(prefix + ".bin", 39'998); }),
        error_after([](auto& prefix) { fs::resize_file(prefix + ".idx", 0); })}) {
    EXPECT_NE(error.find("overwritten or truncated"), std::string::npos) << error;
  }
  EXPECT_EQ(error_after(
                [](auto& prefix) { fs::last_write_time(prefix + ".bin", fs::file_time_type::clock::now()); }),
            "");
  EXPECT_EQ(error_after([&](auto& prefix) { fs::rename(write("other.bin", other_bin), prefix + ".bin"); }),
            "");
  EXPECT_EQ(error_after([](auto& prefix) { fs::remove(prefix + ".bin"); }), "");
}

TEST_F(Megatron, DamageThatSpotChecksMissStaysInsideTheFiles) {
  Ids boundaries(MegatronIndex::kCheckedWhole + 1, 0);
  boundaries[1] = -1;
  boundaries[2] = int64_t{1} << 40;
  const std::string bytes = index_of({7}, boundaries, 8, 2);
  const MegatronIndex index(bytes, "a.idx");
  EXPECT_EQ(index.document_start(1), 7);
  EXPECT_EQ(index.document_start(2), 7);
}

using TfRecords = DataTest;

std::string varint(uint64_t value) {
  return value < 128 ? std::string(1, value) : static_cast<char>(value | 128) + varint(value >> 7);
}

std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string example(const std::string& name, const std::string& feature) {
  return field(1, field(1, field(1, name) + field(2, feature)));
}

std::string framed(const std::string& payload) {
  const std::string length = packed({std::ssize(payload)}, 8);
  return length + packed({masked_crc32c(length)}, 4) + payload + packed({masked_crc32c(payload)}, 4);
}

std::string record(const Ids& tokens) {
  std::string list;
  for (const int64_t token : tokens) list += varint(token);
  return framed(example("text", field(3, field(1, list))));
}

TEST_F(TfRecords, TheChecksumIsMaskedCrc32c) {
  EXPECT_EQ(masked_crc32c("123456789"), std::rotr(0xE3069283U, 15) + 0xA282EAD8U);  // CRC-32C's check value.
}

TEST_F(TfRecords, GiveTheirTokensAndDocuments) {
  use_end_of_text(50256);
  const std::string unpacked =
      framed(example("id", field(1, "")) + example("text", field(3, "\x08\x07\x08\x08")));
  const std::string bytes = record({1, 50256, 300}) + record({}) + unpacked + record({9});
  for (const std::string& source :
       {write("a_4.tfrecords", bytes), write("b", bytes),
        write("c.tar.gz", compress("gzip", archive_of("pax", {{"a.tfrecords", bytes}})))}) {
    EXPECT_EQ(tokens_of(source), (Ids{1, 50256, 300, 7, 8, 9}));
    EXPECT_EQ(read_all(source).document_starts, (Starts{0, 0, 2, 3, 3}));
  }
}

TEST_F(TfRecords, MaySpanChunks) {
  config.model.vocab_size = 100'000;
  Ids all;
  std::string bytes;
  while (all.size() < 250'000) {
    Ids tokens(1025);
    for (int64_t& token : tokens) all.push_back(token = std::ssize(all) % 100'000);
    bytes += record(tokens);
  }
  EXPECT_TRUE(tokens_of(write("a.tfrecords", bytes)) == all);
  EXPECT_TRUE(refuses([&] { open(write("b.tfrecords", bytes + "x")); }, {"record 245", "truncated"}));
}

TEST_F(TfRecords, DamageIsRefusedWithItsPlace) {
  const std::string good = record({1, 2, 3, 4, 5});
  const auto refused = [&](const std::string& second, std::string_view cause) {
    return refuses([&] { open(write("a.tfrecords", good + second)); }, {"a.tfrecords, record 2: ", cause});
  };
  for (size_t at = 0; at < good.size(); ++at) {
    std::string flipped = good;
    flipped[at] ^= 4;
    EXPECT_TRUE(refused(flipped, "CRC")) << at;
    EXPECT_TRUE(at == 0 || refused(good.substr(0, at), "truncated")) << at;
  }
  const std::string endless = packed({-1}, 8);
  EXPECT_TRUE(refused(endless + packed({masked_crc32c(endless)}, 4) + good, "truncated"));
  EXPECT_TRUE(refused(record({256}), "token id 256"));
  EXPECT_TRUE(refused(record({int64_t{1} << 32}), "token id 4294967296"));
  EXPECT_TRUE(
      refused(framed(example("input_ids", field(3, ""))), "no feature \"text\"; it has \"input_ids\""));
  EXPECT_TRUE(refused(framed(example("text", field(1, field(1, "words")))), "not a list of int64"));
  EXPECT_TRUE(refused(framed("\x0A\x7F"), "not a tf.train.Example"));
  EXPECT_TRUE(refused(framed(std::string(11, '\xFF')), "not a tf.train.Example"));
}

}  // namespace
}  // namespace baton::testing
