#include "data/formats/csv_heading.h"

#include <algorithm>
#include <tuple>

#include "data/formats/csv_row.h"
#include "data/formats/field_names.h"

namespace baton {
namespace {

constexpr int kMostTitleRows = 10;

// The first row with a field, if all those above it are narrower, as a title is. Otherwise the first row.
CsvHeading heading_with(char separator, std::string_view head, CsvHeading start, const RecordFields& fields) {
  start.separator = separator;
  CsvHeading first = start;
  CsvHeading heading = start;
  CsvRow row;
  size_t widest = 0;
  for (int titles = 0; heading.offset < head.size() && titles <= kMostTitleRows;) {
    row.parse(head.substr(heading.offset), separator);
    if (const size_t width = row.filled_cells(); width > 0) {
      heading.columns = row.cells;
      while (plain_name(heading.columns.back()).empty()) heading.columns.pop_back();
      heading.fields = std::ranges::count_if(
          row.cells, [&](const std::string& cell) { return is_record_field(cell, fields); });
      if (heading.fields > 0 && (widest < width || widest == 1)) return heading;
      if (titles++ == 0) {
        first = heading;
        heading.title = heading.columns.back();
      }
      widest = std::max(widest, width);
    }
    heading.offset += row.bytes;
    heading.line += row.lines;
  }
  return first;
}

}  // namespace

CsvHeading find_csv_heading(std::string_view head, const RecordFields& fields) {
  CsvHeading start;
  std::string_view separators = "\t,;|";
  CsvRow first;
  first.parse(head, '\n');
  const std::string_view declaration = first.cells.front();
  const bool is_declared = declaration.size() > 4 && plain_name(declaration.substr(0, 4)) == "sep=";
  if (is_declared) {
    separators = declaration.substr(4, 1);
    start = {.line = 2, .offset = first.bytes};
  }

  // Under a title, a line that is one field to one separator may be a row of data to another.
  const auto merit = [](const CsvHeading& heading) {
    return std::tuple(heading.fields > 0, -heading.line, heading.fields, heading.columns.size());
  };
  CsvHeading best = heading_with(separators.front(), head, start, fields);
  for (const char separator : separators.substr(1)) {
    CsvHeading other = heading_with(separator, head, start, fields);
    if (merit(other) > merit(best)) best = std::move(other);
  }

  const auto has_space = [](const std::string& column) { return column.starts_with(' '); };
  best.has_spaces =
      best.columns.size() > 1 && std::all_of(best.columns.begin() + 1, best.columns.end(), has_space);
  // One column shows no separator, so the program that saved it may have left any of them unquoted.
  first.parse(head.substr(best.offset), best.separator);
  if (first.cells.size() == 1 && !is_declared) best.separator = '\n';
  return best;
}

bool looks_like_csv(std::string_view line, const RecordFields& fields) {
  const CsvHeading heading = find_csv_heading(line, fields);
  const auto is_name = [](const std::string& column) {
    return !column.starts_with(' ') && column.size() <= 64;
  };
  const auto is_text = [&](const std::string& column) {
    return plain_name(column) == plain_name(fields.text);
  };
  return heading.columns.size() > 1 && std::ranges::all_of(heading.columns, is_name) &&
         (heading.fields > 1 || std::ranges::any_of(heading.columns, is_text));
}

}  // namespace baton
