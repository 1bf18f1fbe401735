#include "checkpointing/gguf/header.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "base/files.h"

namespace baton::gguf {
namespace {

constexpr std::string_view kMagicAndVersion{"GGUF\3\0\0\0", 8};

enum class ValueType : uint32_t { Uint32 = 4, Int32 = 5, Float32 = 6, Bool = 7, String = 8, Array = 9 };

ValueType type_of(uint32_t) { return ValueType::Uint32; }
ValueType type_of(int32_t) { return ValueType::Int32; }
ValueType type_of(float) { return ValueType::Float32; }
ValueType type_of(bool) { return ValueType::Bool; }
ValueType type_of(const std::string&) { return ValueType::String; }
template <typename Element>
ValueType type_of(const std::vector<Element>&) {
  return ValueType::Array;
}

template <typename Number>
void put(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put(std::string& out, const std::string& text) {
  put(out, uint64_t{text.size()});
  out += text;
}

template <typename Element>
void put(std::string& out, const std::vector<Element>& elements) {
  put(out, type_of(Element{}));
  put(out, uint64_t{elements.size()});
  for (const Element& element : elements) put(out, element);
}

// These two consume the start of `rest`, and return nothing if it is too short.
template <typename Number>
std::optional<Number> take_number(std::string_view& rest) {
  Number number{};
  if (rest.size() < sizeof number) return std::nullopt;
  rest.copy(reinterpret_cast<char*>(&number), sizeof number);
  rest.remove_prefix(sizeof number);
  return number;
}

std::optional<std::string> take_string(std::string_view& rest) {
  const auto size = take_number<uint64_t>(rest);
  if (!size || *size > rest.size()) return std::nullopt;
  std::string text(rest.substr(0, *size));
  rest.remove_prefix(*size);
  return text;
}

}  // namespace

std::string encode_header(const Metadata& metadata, const std::vector<TensorInfo>& tensors) {
  std::string out(kMagicAndVersion);
  put(out, uint64_t{tensors.size()});
  put(out, uint64_t{metadata.size()});
  const auto put_typed = [&](const auto& value) {
    put(out, type_of(value));
    put(out, value);
  };
  for (const auto& [key, value] : metadata) {
    put(out, key);
    std::visit(put_typed, value);
  }
  int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    put(out, tensor.name);
    put(out, static_cast<uint32_t>(tensor.shape.size()));
    for (const int64_t size : tensor.shape | std::views::reverse) put(out, size);
    put(out, tensor.type);
    put(out, offset);
    offset += padded(tensor.bytes());
  }
  out.resize(padded(std::ssize(out)));
  return out;
}

std::map<std::string, std::string> read_leading_strings(const std::filesystem::path& file) {
  const PosixReader reader(file);
  const std::string start = reader.read_text(0, std::min<int64_t>(reader.size(), 4096));
  if (!start.starts_with(kMagicAndVersion)) return {};
  std::string_view rest = std::string_view(start).substr(kMagicAndVersion.size());
  take_number<uint64_t>(rest);  // The number of tensors.
  std::map<std::string, std::string> strings;
  for (uint64_t left = take_number<uint64_t>(rest).value_or(0); left > 0; --left) {
    const auto key = take_string(rest);
    const auto value = take_number<uint32_t>(rest) == static_cast<uint32_t>(ValueType::String)
                           ? take_string(rest)
                           : std::nullopt;
    if (!key || !value) break;
    strings.emplace(*key, *value);
  }
  return strings;
}

}  // namespace baton::gguf
