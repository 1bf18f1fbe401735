#pragma once

// Writes Arrow's values as the JSON that they would have been in a JSONL file.

#include <arrow/type_fwd.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace baton {

class RowWriter {
 public:
  // It leaves out the rest of a row once the text is longer than `most_bytes`.
  explicit RowWriter(size_t most_bytes) : most_bytes_(most_bytes) {}

  void begin_row() { json_ = "{"; }

  // Without an array, the cell is null.
  void add_cell(std::string_view column, const arrow::Array* array, int64_t row);

  // The text lasts until the next row begins.
  std::string_view end_row() { return json_ += '}'; }

 private:
  void write(const arrow::Array& array, int64_t i);
  void write_key(std::string_view name);
  void write_bytes(std::string_view bytes, const arrow::Array& array);
  void write_real(double value);
  void write_list(const auto& list, int64_t i);
  void write_struct(const arrow::StructArray& array, int64_t i);
  void write_map(const arrow::MapArray& map, int64_t i);
  void write_extension(const arrow::Array& array, int64_t i);
  bool has_room() const { return json_.size() <= most_bytes_; }

  size_t most_bytes_;
  std::string json_;
};

}  // namespace baton
