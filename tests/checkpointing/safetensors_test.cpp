#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/checksum.h"
#include "checkpointing/floats.h"
#include "checkpointing/safetensors_header.h"
#include "checkpointing/safetensors_reader.h"
#include "tests/checkpointing/fixtures.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

using namespace std::string_literals;

float decode(FloatFormat format, uint16_t bits) {
  float value = 0;
  decode_floats(format, std::as_bytes(std::span(&bits, 1)), std::span(&value, 1));
  return value;
}

uint16_t encode(FloatFormat format, float value) {
  uint16_t bits = 0;
  encode_floats(format, std::span(&value, 1), std::as_writable_bytes(std::span(&bits, 1)));
  return bits;
}

// Every value against IEEE 754's formula, and the three floats around every midpoint.
TEST(Floats, NarrowFormatsDecodeExactlyAndRoundToNearestEven) {
  for (const auto& [format, digits, bias] :
       {std::tuple{FloatFormat::F16, 10, 15}, {FloatFormat::BF16, 7, 127}}) {
    const auto exact = [&](int bits) {
      const int exponent = bits >> digits;
      const int mantissa = bits % (1 << digits) + (exponent > 0 ? 1 << digits : 0);
      return std::ldexp(mantissa, std::max(exponent, 1) - bias - digits);
    };
    const int infinity = (2 * bias + 1) << digits;
    for (int bits = 0; bits < infinity; ++bits) {
      const auto middle = static_cast<float>((exact(bits) + exact(bits + 1)) / 2);
      ASSERT_EQ(decode(format, bits), exact(bits));
      ASSERT_EQ(encode(format, decode(format, bits | 0x8000)), bits | 0x8000);
      ASSERT_EQ(encode(format, std::nextafter(middle, 0.0F)), bits);
      ASSERT_EQ(encode(format, middle), bits + bits % 2);
      ASSERT_EQ(encode(format, std::nextafter(middle, INFINITY)), bits + 1);
    }
    EXPECT_EQ(decode(format, infinity), INFINITY);
    EXPECT_EQ(encode(format, INFINITY), infinity);
    EXPECT_EQ(encode(format, std::numeric_limits<float>::max()), infinity);
    EXPECT_TRUE(std::isnan(decode(format, encode(format, std::bit_cast<float>(0x7f800001)))));
  }
}

TEST(Safetensors, TheFileDoesNotDependOnHowTheValuesArrive) {
  const TempDir folder;
  const std::vector<float> values = counting(200'000);
  const WrittenFile whole = write_counting(folder / "whole", {{"w", {400, 500}}});
  const auto piece = [&](int64_t at) {
    return std::span(values).subspan(at, std::min(at + 1, std::ssize(values) - at));
  };
  int beats = 0;
  const WrittenFile cut = write_safetensors(folder / "cut", {{{"w", {400, 500}, piece}}}, [&] { ++beats; });

  const std::string bytes = read_file(cut.path);
  EXPECT_TRUE(bytes == read_file(whole.path));
  EXPECT_TRUE(bytes.ends_with({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
  EXPECT_NE(bytes.find(R"("w":{"data_offsets":[0,800000],"dtype":"F32","shape":[400,500]})"),
            std::string::npos);
  EXPECT_EQ(cut.record.bytes, std::ssize(bytes));
  EXPECT_EQ(cut.record.checksum, whole.record.checksum);
  EXPECT_EQ(cut.record.tensors[0].checksum, Checksum().add(std::as_bytes(std::span(values))).text());
  EXPECT_GT(beats, 0);
}

TEST(Safetensors, ReadsEveryFloatFormatAtAnyAlignment) {
  const TempDir folder;
  const PosixReader file(folder.write("f", safetensors_bytes(R"({"__metadata__": {"a": "b"},
      "mask": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]},
      "half": {"dtype": "F16", "shape": [2], "data_offsets": [1, 5]},
      "empty": {"dtype": "F32", "shape": [0, 3], "data_offsets": [5, 5]},
      "scalar": {"dtype": "BF16", "shape": [], "data_offsets": [5, 7]},
      "double": {"dtype": "F64", "shape": [1], "data_offsets": [7, 15]}}   )",
                                                             "\1\0\x3c\0\xc1\x40\x40\0\0\0\0\0\0\xe0\x3f"s)));
  const std::vector<StoredTensor> tensors = read_safetensors_header(file).tensors;
  const auto read = [&](size_t tensor, int64_t offset) {
    float value = 0;
    tensors.at(tensor).read(file, offset, std::span(&value, 1));
    return value;
  };
  EXPECT_EQ(read(1, 0), 1);
  EXPECT_EQ(read(1, 1), -2.5);
  EXPECT_EQ(read(3, 0), 3);
  EXPECT_EQ(read(4, 0), 0.5);
  EXPECT_TRUE(refuses([&] { read(0, 0); }, {"mask", "BOOL"}));
  EXPECT_THROW(read(1, 2), Error);

  std::filesystem::resize_file(file.path(), file.size() - 1);
  EXPECT_TRUE(refuses([&] { read(4, 0); }, {"truncated"}));
}

TEST(Safetensors, RefusesABadHeader) {
  const auto entry = [](const char* name, const char* shape, const char* offsets, const char* dtype = "F32") {
    return fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": {}}})", name, dtype, shape,
                       offsets);
  };
  const auto header = [](const std::string& first, const std::string& second = "") {
    return "{" + first + (second.empty() ? "" : ",") + second + "}";
  };
  const std::pair<std::string, const char*> cases[] = {
      {"", "is empty"},
      {"[]", "not a JSON object"},
      {"{\"a\"", "not valid JSON"},
      {"{\"\xff\": 1}", "not valid JSON"},
      {"{}\0"s, "zero byte"},
      {std::string(1'000'000, '['), "nests more than"},
      {R"({"a": 1})", "no known dtype"},
      {R"({"__metadata__": {"a": 1}})", "strings to strings"},
      {header(entry("a", "[2]", "[0, 8]", "F33")), "no known dtype"},
      {header(entry("a", "[-2]", "[0, 8]")), "no valid shape"},
      {header(entry("a", "[2.0]", "[0, 8]")), "no valid shape"},
      {header(entry("a", "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,2]", "[0, 8]")), "dimensions"},
      {header(entry("a", "[4611686018427387906]", "[0, 8]")), "impossibly large"},
      {header(entry("a", "[2]", "[8, 0]")), "no valid data_offsets"},
      {header(entry("a", "[2]", "[0, 18446744073709551615]")), "no valid data_offsets"},
      {header(entry("a", "[3]", "[0, 8]")), "do not fit"},
      {header(entry("a", "[3]", "[0, 12]")), "truncated"},
      {header(entry("a", "[1]", "[0, 4]")), "too long"},
      {header(entry("a", "[1]", "[4, 8]")), "gap"},
      {header(entry("a", "[2]", "[0, 8]"), entry("b", "[1]", "[4, 8]")), "overlaps"},
      {header(entry("a", "[2]", "[0, 8]"), entry("a", "[2]", "[0, 8]")), "\"a\" twice"},
  };
  for (const auto& [json, cause] : cases) {
    EXPECT_TRUE(refuses([&] { parse_safetensors_header(json, 8, "model.st"); }, {"model.st", cause}))
        << cause;
  }
}

TEST(Safetensors, RefusesAnAbsurdLength) {
  const TempDir folder;
  const std::pair<std::string, const char*> cases[] = {
      {"", "truncated"},
      {std::string(64, '\xff'), "header of 18446744073709551615 bytes"},
      {"\xff\xff\0\0\0\0\0\0{}"s, "ends inside its header"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
  };
  for (const auto& [bytes, cause] : cases) {
    const PosixReader file(folder.write("model.st", bytes));
    EXPECT_TRUE(refuses([&] { read_safetensors_header(file); }, {"model.st", cause}));
  }
}

}  // namespace
}  // namespace baton::testing
