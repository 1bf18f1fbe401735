#include "data/formats/csv.h"

#include <simdjson.h>

#include <algorithm>
#include <set>

#include "base/wording.h"
#include "data/formats/csv_heading.h"
#include "data/formats/csv_row.h"
#include "data/formats/field_names.h"
#include "data/formats/json_string.h"
#include "data/formats/record_batcher.h"

namespace baton {
namespace {

constexpr std::string_view kNotATable =
    "To train on the file as plain text, give it a name that ends in .txt.";

class CsvReader {
 public:
  CsvReader(const ChunkReader& reader, const std::string& name, ByteStream& text)
      : reader_(reader),
        name_(name),
        text_(text),
        heading_(find_csv_heading(text.peek(ByteStream::kBlockBytes), reader.fields)),
        records_(reader, {.name = name, .from_table = true, .advice = kNotATable}),
        place_{"line", heading_.line} {}

  void read() {
    read_heading();
    while (next_row()) {
      if (row_.filled_cells() == 0) continue;
      if (!repeats_heading()) {
        add_record();
      } else if (!std::exchange(has_repeated_, true)) {
        reader_.notify(
            fmt::format("{} repeats its heading on line {}. Such rows are left out.", name_, place_.number));
      }
    }
    records_.finish();
  }

 private:
  void read_heading() {
    refill();
    at_ = heading_.offset;
    next_row();
    if (!heading_.title.empty()) {
      reader_.notify(fmt::format("{} has its heading on line {}. What is above it (\"{}\") is left out.",
                                 name_, heading_.line, excerpt(heading_.title)));
    }
    std::set<std::string> fields;
    for (const std::string& column : heading_.columns) {
      require_utf8(column);
      if (is_record_field(column, reader_.fields) && !fields.insert(plain_name(column)).second)
        refuse(fmt::format("two columns are named \"{}\". Rename one of them.", excerpt(column)));
      append_json_string(keys_.emplace_back(), column);
    }
  }

  void refill() {
    buffer_.erase(0, std::exchange(at_, 0));
    // Doubling keeps the search for the end of a long row linear.
    const size_t wanted = std::clamp(2 * buffer_.size(), ByteStream::kBlockBytes, kMaxRecordBytes + 1);
    while (!at_end_ && buffer_.size() < wanted) {
      const std::string_view block = text_.next();
      at_end_ = block.empty();
      buffer_ += block;
    }
  }

  // False after the last.
  bool next_row() {
    place_.number += row_.lines;
    for (;; refill()) {
      const std::string_view rest = std::string_view(buffer_).substr(at_);
      row_.parse(rest, heading_.separator);
      if (at_end_ || row_.bytes < rest.size()) break;
      if (row_.status == CsvRow::Status::OpenQuote && rest.size() > kMaxRecordBytes) break;
      records_.check_size(rest.size(), place_);
    }
    at_ += row_.bytes;
    if (row_.status == CsvRow::Status::OpenQuote)
      refuse(
          "a quote opens a cell and is never closed. Close it, or if the file is truncated, copy it again.");
    if (row_.status == CsvRow::Status::BadQuote)
      refuse(
          "more follows the closing quote of a cell. Put the whole cell in quotes, and double each quote "
          "inside it.");
    if (row_.status == CsvRow::Status::TooWide)
      refuse(fmt::format("it has more than {} cells.", CsvRow::kMaxCells));
    return row_.bytes > 0;
  }

  // As in files that have been joined, which also keep their byte-order marks.
  bool repeats_heading() const {
    const auto is_same = [](std::string_view cell, std::string_view column) {
      return cell == column || (cell.starts_with("\xEF\xBB\xBF") && cell.substr(3) == column);
    };
    return keys_.size() > 1 && std::ranges::equal(row_.cells, heading_.columns, is_same);
  }

  void add_record() {
    while (row_.cells.size() > keys_.size() && plain_name(row_.cells.back()).empty()) row_.cells.pop_back();
    if (row_.cells.size() != keys_.size()) refuse_ragged();
    json_.clear();
    for (size_t i = 0; i < keys_.size(); ++i) {
      std::string_view cell = row_.cells[i];
      if (i > 0 && heading_.has_spaces && !row_.is_quoted[i] && cell.starts_with(' ')) cell.remove_prefix(1);
      (json_ += i == 0 ? '{' : ',').append(keys_[i]) += ':';
      append_json_string(json_, cell);
    }
    require_utf8(json_ += '}');
    records_.add(json_, place_);
  }

  void require_utf8(std::string_view text) const {
    if (!simdjson::validate_utf8(text))
      refuse("it is not UTF-8. Save the file as UTF-8, which Excel calls \"CSV UTF-8\".");
  }

  [[noreturn]] void refuse_ragged() const {
    refuse(
        fmt::format("it has {}, but the heading on line {} names {}. Give each row a cell for each column, "
                    "and put quotes around a cell that holds {:?} or a line break.",
                    plural(std::ssize(row_.cells), "cell"), heading_.line,
                    plural(std::ssize(keys_), "column"), heading_.separator));
  }

  [[noreturn]] void refuse(std::string_view cause) const { records_.refuse(place_, cause); }

  const ChunkReader& reader_;
  const std::string& name_;
  ByteStream& text_;
  CsvHeading heading_;
  RecordBatcher records_;
  std::vector<std::string> keys_;  // The columns' names, as JSON.
  std::string buffer_;
  size_t at_ = 0;
  bool at_end_ = false;
  bool has_repeated_ = false;
  CsvRow row_;
  RecordPlace place_;
  std::string json_;
};

}  // namespace

void read_csv(const ChunkReader& reader, const std::string& name, ByteStream& text) {
  CsvReader(reader, name, text).read();
}

}  // namespace baton
