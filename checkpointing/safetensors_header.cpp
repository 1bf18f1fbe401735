#include "checkpointing/safetensors_header.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <tuple>

#include "base/files.h"
#include "base/units.h"
#include "checkpointing/json.h"

namespace baton {

namespace {

constexpr size_t kMaxDimensions = 16;
constexpr size_t kDataAlignment = 64;
constexpr const char* kMetadata = "__metadata__";

// 0 for a name that the format does not have.
int64_t bits_of(std::string_view dtype) {
  constexpr std::pair<std::string_view, int> kBits[] = {
      {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
      {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I16", 16},
      {"U16", 16},    {"F16", 16},    {"BF16", 16},   {"I32", 32},        {"U32", 32},        {"F32", 32},
      {"I64", 64},    {"U64", 64},    {"F64", 64},    {"C64", 64}};
  for (const auto& [name, bits] : kBits) {
    if (name == dtype) return bits;
  }
  return 0;
}

// The list of natural numbers under `key`, if that is what it is.
std::optional<std::vector<int64_t>> naturals(const Json& object, const char* key) {
  const auto list = object.find(key);
  if (list == object.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> numbers;
  for (const Json& number : *list) {
    if (!number.is_number_unsigned() || number.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      return std::nullopt;
    }
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

// The other sizes of an empty tensor must not overflow either, or counting its elements could.
std::optional<int64_t> count_bits(const TensorShape& shape, int64_t bits) {
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bits, std::max<int64_t>(size, 1), &bits)) return std::nullopt;
  }
  return count_elements(shape) == 0 ? 0 : bits;
}

TensorEntry parse_entry(const std::string& name, const Json& fields, const std::string& file) {
  const auto fault = [&](std::string_view why) {
    return DamagedFile("{}: the header's tensor {} {}: {}.", file, quote(name), why, quote(fields));
  };
  const auto dtype = fields.find("dtype");
  const int64_t bits = dtype != fields.end() && dtype->is_string() ? bits_of(dtype->get<std::string>()) : 0;
  if (bits == 0) throw fault("has no known dtype");
  const auto shape = naturals(fields, "shape");
  if (!shape) throw fault("has no valid shape");
  if (shape->size() > kMaxDimensions) throw fault(fmt::format("has more than {} dimensions", kMaxDimensions));
  const auto offsets = naturals(fields, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) {
    throw fault("has no valid data_offsets");
  }
  const std::optional<int64_t> total = count_bits(*shape, bits);
  if (!total) throw fault("is impossibly large");
  if (*total % 8 != 0 || *total / 8 != offsets->back() - offsets->front()) {
    throw fault("has data_offsets that do not fit its shape and dtype");
  }
  return {name, dtype->get<std::string>(), *shape, offsets->front(), offsets->back()};
}

void check_coverage(std::span<const TensorEntry> entries, int64_t data_bytes, const std::string& file) {
  int64_t covered = 0;
  for (const TensorEntry& entry : entries) {
    if (entry.begin != covered) {
      throw DamagedFile("{}: the header's tensor {} {}.", file, quote(entry.name),
                        entry.begin < covered ? "overlaps another" : "follows a gap in the data");
    }
    covered = entry.end;
  }
  if (covered != data_bytes) {
    throw DamagedFile("{} is {}: its header describes {} of tensors, and it holds {}.", file,
                      covered > data_bytes ? "truncated" : "too long", plural(covered, "byte"),
                      format_count(data_bytes));
  }
}

}  // namespace

std::vector<TensorEntry> parse_safetensors_header(std::string_view json, int64_t data_bytes,
                                                  const std::string& file) {
  const Json header = parse_json_object(json, file + ": the header");
  std::vector<TensorEntry> entries;
  for (const auto& [name, fields] : header.get_ref<const Json::object_t&>()) {
    if (name != kMetadata) {
      entries.push_back(parse_entry(name, fields, file));
    } else if (!fields.is_null() && !(fields.is_object() && std::ranges::all_of(fields, &Json::is_string))) {
      throw DamagedFile("{}: the header's {} does not map strings to strings.", file, kMetadata);
    }
  }
  std::ranges::sort(entries, {}, [](const TensorEntry& e) { return std::tie(e.begin, e.end, e.name); });
  check_coverage(entries, data_bytes, file);
  return entries;
}

void append_entry(std::vector<TensorEntry>& entries, const std::string& name, std::string_view dtype,
                  const TensorShape& shape) {
  const int64_t begin = entries.empty() ? 0 : entries.back().end;
  entries.push_back(
      {name, std::string(dtype), shape, begin, begin + count_elements(shape) * bits_of(dtype) / 8});
}

std::string encode_safetensors_header(std::span<const TensorEntry> entries) {
  Json header;
  header[kMetadata]["format"] = "pt";
  for (const TensorEntry& entry : entries) {
    if (header.contains(entry.name)) throw Error("two tensors of one file are named {}.", quote(entry.name));
    Json& fields = header[entry.name];
    fields["dtype"] = entry.dtype;
    fields["shape"] = entry.shape;
    fields["data_offsets"] = std::vector{entry.begin, entry.end};
  }
  std::string bytes = std::string(sizeof(uint64_t), '\0') + header.dump();
  bytes.resize((bytes.size() + kDataAlignment - 1) / kDataAlignment * kDataAlignment, ' ');
  const uint64_t length = bytes.size() - sizeof length;
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes;
}

}  // namespace baton
