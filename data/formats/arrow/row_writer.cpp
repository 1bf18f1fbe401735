#include "data/formats/arrow/row_writer.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "data/formats/json_string.h"

namespace baton {
namespace {

template <typename Array>
const Array& as(const arrow::Array& array) {
  return static_cast<const Array&>(array);
}

// Nothing unless the array holds strings or binary values.
std::optional<std::string_view> bytes_at(const arrow::Array& array, int64_t i) {
  const arrow::Type::type type = array.type_id();
  if (arrow::is_binary_like(type)) return as<arrow::BinaryArray>(array).GetView(i);
  if (arrow::is_large_binary_like(type)) return as<arrow::LargeBinaryArray>(array).GetView(i);
  if (arrow::is_binary_view_like(type)) return as<arrow::BinaryViewArray>(array).GetView(i);
  return std::nullopt;
}

std::string printed(const arrow::Array& array, int64_t i) {
  const auto scalar = array.GetScalar(i);
  return scalar.ok() ? (*scalar)->ToString() : "";
}

}  // namespace

void RowWriter::add_cell(std::string_view column, const arrow::Array* array, int64_t row) {
  write_key(column);
  if (array != nullptr) return write(*array, row);
  json_ += "null";
}

void RowWriter::write_key(std::string_view name) {
  if (json_.back() != '{') json_ += ',';
  append_json_string(json_, name);
  json_ += ':';
}

// Some programs store text as binary values. Those that are not text become an object, which no string field
// accepts.
void RowWriter::write_bytes(std::string_view bytes, const arrow::Array& array) {
  const bool is_string = arrow::is_string(array.type_id()) || array.type_id() == arrow::Type::STRING_VIEW;
  if (is_string || arrow::util::ValidateUTF8(bytes))
    return append_json_string(json_, bytes.substr(0, most_bytes_));
  json_ += R"({"binary":)" + std::to_string(bytes.size()) + '}';
}

// pandas writes NaN for a missing value. A whole number keeps its ".0", since a template may print it.
void RowWriter::write_real(double value) {
  if (!std::isfinite(value)) {
    json_ += std::isnan(value) ? "null" : value > 0 ? "Infinity" : "-Infinity";
    return;
  }
  char digits[32];
  const std::string_view text(digits, std::to_chars(digits, std::end(digits), value).ptr);
  json_.append(text).append(text.find_first_of(".e") == std::string_view::npos ? ".0" : "");
}

void RowWriter::write_list(const auto& list, int64_t i) {
  json_ += '[';
  for (int64_t item = 0; item < list.value_length(i) && has_room(); ++item) {
    if (item > 0) json_ += ',';
    write(*list.values(), list.value_offset(i) + item);
  }
  json_ += ']';
}

void RowWriter::write_struct(const arrow::StructArray& array, int64_t i) {
  json_ += '{';
  for (int field = 0; field < array.num_fields(); ++field)
    add_cell(array.type()->field(field)->name(), array.field(field).get(), i);
  json_ += '}';
}

void RowWriter::write_map(const arrow::MapArray& map, int64_t i) {
  json_ += '{';
  for (int64_t item = map.value_offset(i); item < map.value_offset(i + 1) && has_room(); ++item) {
    const std::optional<std::string_view> key = bytes_at(*map.keys(), item);
    add_cell(key ? std::string(*key) : printed(*map.keys(), item), map.items().get(), item);
  }
  json_ += '}';
}

// The Json feature of `datasets` is the type arrow.json, which stores each value as its JSON text.
void RowWriter::write_extension(const arrow::Array& array, int64_t i) {
  const auto& extension = as<arrow::ExtensionArray>(array);
  const std::optional<std::string_view> text = bytes_at(*extension.storage(), i);
  if (!text || text->empty() || extension.extension_type()->extension_name() != "arrow.json")
    return write(*extension.storage(), i);
  std::ranges::replace_copy(text->substr(0, most_bytes_), std::back_inserter(json_), '\n', '\t');
}

void RowWriter::write(const arrow::Array& array, int64_t i) {
  if (array.IsNull(i) || !has_room()) {
    json_ += "null";
    return;
  }
  if (const auto bytes = bytes_at(array, i)) return write_bytes(*bytes, array);
  switch (array.type_id()) {
    case arrow::Type::DOUBLE:
      return write_real(as<arrow::DoubleArray>(array).Value(i));
    case arrow::Type::FLOAT:
      return write_real(as<arrow::FloatArray>(array).Value(i));
    case arrow::Type::INT64:
      json_ += std::to_string(as<arrow::Int64Array>(array).Value(i));
      return;
    case arrow::Type::LIST:
      return write_list(as<arrow::ListArray>(array), i);
    case arrow::Type::LARGE_LIST:
      return write_list(as<arrow::LargeListArray>(array), i);
    case arrow::Type::LIST_VIEW:
      return write_list(as<arrow::ListViewArray>(array), i);
    case arrow::Type::LARGE_LIST_VIEW:
      return write_list(as<arrow::LargeListViewArray>(array), i);
    case arrow::Type::FIXED_SIZE_LIST:
      return write_list(as<arrow::FixedSizeListArray>(array), i);
    case arrow::Type::STRUCT:
      return write_struct(as<arrow::StructArray>(array), i);
    case arrow::Type::MAP:
      return write_map(as<arrow::MapArray>(array), i);
    case arrow::Type::DICTIONARY:
      return write(*as<arrow::DictionaryArray>(array).dictionary(),
                   as<arrow::DictionaryArray>(array).GetValueIndex(i));
    case arrow::Type::RUN_END_ENCODED: {
      const auto run = std::static_pointer_cast<arrow::RunEndEncodedArray>(array.Slice(i, 1));
      return write(*run->values(), run->FindPhysicalOffset());
    }
    case arrow::Type::EXTENSION:
      return write_extension(array, i);
    default:  // Dates, decimals and the like become strings.
      if (!arrow::is_integer(array.type_id()) && array.type_id() != arrow::Type::BOOL)
        return append_json_string(json_, printed(array, i));
      json_ += printed(array, i);
  }
}

}  // namespace baton
