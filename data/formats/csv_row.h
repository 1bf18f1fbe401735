#pragma once

// One row of CSV or TSV, by RFC 4180: a cell in double quotes may hold separators and line breaks, and a
// quote inside it is doubled.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

struct CsvRow {
  enum class Status {
    Whole,
    OpenQuote,  // The text ends inside quotes.
    BadQuote,   // More follows a closing quote in the same cell.
    TooWide,
  };
  static constexpr size_t kMaxCells = 1 << 16;

  // Parses the row that `text` begins with. It ends at LF, CR or the end of `text`. A table of one column has
  // LF for its separator.
  void parse(std::string_view text, char separator);

  size_t filled_cells() const;  // Those that are not blank.

  Status status = Status::Whole;
  std::vector<std::string> cells;
  std::vector<bool> is_quoted;
  size_t bytes = 0;   // With its line end.
  int64_t lines = 0;  // How many line ends it has.
};

}  // namespace baton
