#pragma once

// What Baton asks of its module for Parquet and Arrow IPC files. The module is the only part that links
// Arrow, which takes long to load, so it is a shared object that is opened when the first such file is met.

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

namespace baton {

enum class TableFormat { Parquet, ArrowFile, ArrowStream };

struct TableRequest {
  int descriptor = -1;  // Of a regular file, at its start. It stays open.
  TableFormat format = TableFormat::Parquet;

  // Any other column is null in each row, and is not read, if it holds binary values or only lists of
  // numbers.
  std::function<bool(std::string_view column)> is_field;

  // Gets each row as a JSON object on one line. A row of more than `row_bytes` is cut short somewhere past
  // that.
  std::function<void(std::string_view json)> add_row;
  size_t row_bytes = 0;

  std::function<void(double share)> progress;
};

struct TableFailure {
  enum class Kind { None, Damaged, Unsupported, OutOfMemory };
  Kind kind = Kind::None;
  std::string cause;
};

}  // namespace baton

// Passes on whatever a callback throws. Raise the number whenever this header changes.
extern "C" [[gnu::visibility("default")]] void baton_read_table_1(const baton::TableRequest& request,
                                                                  baton::TableFailure& failure);
