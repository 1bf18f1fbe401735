#include "data/formats/csv_row.h"

#include <algorithm>

namespace baton {
namespace {

// Appends the content of the quotes that open at `at`. Returns the position after them, or npos.
size_t read_quoted(std::string_view text, size_t at, std::string& cell) {
  for (++at;; ++at) {
    const size_t quote = text.find('"', at);
    if (quote == std::string_view::npos) return quote;
    cell += text.substr(at, quote - at);
    at = quote + 1;
    if (!text.substr(at).starts_with('"')) return at;
    cell += '"';
  }
}

size_t after_spaces(std::string_view text, size_t at) {
  return std::min(text.find_first_not_of(' ', at), text.size());
}

}  // namespace

void CsvRow::parse(std::string_view text, char separator) {
  const auto ends_line = [&](size_t at) { return at == text.size() || text[at] == '\n' || text[at] == '\r'; };
  const auto ends_cell = [&](size_t at) { return ends_line(at) || text[at] == separator; };
  status = Status::Whole;
  cells.clear();
  is_quoted.clear();
  size_t at = 0;
  for (;; ++at) {
    std::string& cell = cells.emplace_back();
    const size_t start = at;
    const size_t quote = separator == '\t' ? start : after_spaces(text, start);
    bool in_quotes = text.substr(quote).starts_with('"');
    if (in_quotes) {
      at = read_quoted(text, quote, cell);
      if (at == std::string_view::npos) status = Status::OpenQuote;
      at = after_spaces(text, std::min(at, text.size()));
      in_quotes = ends_cell(at);
      // Much TSV is written with no quoting at all, so there a cell may simply begin with a quotation.
      if (!in_quotes && quote == start && separator != '\t') status = Status::BadQuote;
    }
    if (!in_quotes) {
      for (at = start; !ends_cell(at);) ++at;
      cell = text.substr(start, at - start);
    }
    is_quoted.push_back(in_quotes);
    if (cells.size() > kMaxCells) status = Status::TooWide;
    if (ends_line(at) || status == Status::TooWide) break;
  }
  const std::string_view end = text.substr(at, text.substr(at).starts_with("\r\n") ? 2 : 1);
  bytes = at + end.size();
  if (end == "\r") {  // The file has the line ends of the old Mac OS, and so have its cells.
    for (std::string& cell : cells) std::ranges::replace(cell, '\r', '\n');
  }
  lines = 1;
  for (const std::string& cell : cells) lines += std::ranges::count(cell, '\n');
}

size_t CsvRow::filled_cells() const {
  return std::ranges::count_if(
      cells, [](const std::string& cell) { return cell.find_first_not_of(" \t") != cell.npos; });
}

}  // namespace baton
