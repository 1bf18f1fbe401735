#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/jsonl.h"

namespace baton {

// The row that names the columns of a CSV or TSV file, and what it shows about the rows below it.
struct CsvHeading {
  std::vector<std::string> columns;  // Without any unnamed ones at the end.
  size_t fields = 0;                 // How many of them are fields of a record.
  char separator = ',';
  bool has_spaces = false;  // A space follows each separator.
  std::string title;        // The first cell above the heading, if there is one.
  int64_t line = 1;
  size_t offset = 0;  // In bytes.
};

// Finds it near the start of a text. The separator is the one that Excel's "sep=" line gives, or else the one
// that yields the most fields, and then the most columns.
CsvHeading find_csv_heading(std::string_view head, const RecordFields& fields);

// Whether the first line of a file names several columns, with a field among them, and so is not prose.
bool looks_like_csv(std::string_view line, const RecordFields& fields);

}  // namespace baton
