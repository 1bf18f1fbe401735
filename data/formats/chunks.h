#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "data/formats/byte_stream.h"
#include "data/formats/foreign.h"

namespace baton {

inline constexpr size_t kChunkBytes = 1 << 18;  // A chunk ends at the first chance after this many.

// The longest record, or run of text that the tokenizer cannot cut.
inline constexpr size_t kMaxRecordBytes = size_t{256} << 20;

struct InputFile {
  std::filesystem::path path;
  bool discovered = false;  // Found in a folder or by a glob, and so skipped, not refused, if it is not data.
};

enum class Format { Text, Jsonl, TfRecord };

// Where a record lies in its file.
struct RecordPlace {
  std::string_view unit;  // "line", "row" or "record". It is a literal, so a place may outlive its chunk.
  int64_t number = 0;
  int64_t element = 0;  // In a JSON array, whose records may all share a line, which of them it is.

  std::string text() const;  // "line 7", or "line 1, record 40"
};

// A piece of a file that can be worked on by itself: whole lines, whole records, or a part of one text.
struct FileChunk {
  Format format = Format::Text;
  std::string name;
  std::string bytes;
  int64_t first = 1;  // The number of its first line or record; for a text, of the part.
  bool last = false;

  // Every container of records is read as Format::Jsonl. Unless it was JSONL to begin with, `places` says
  // where the record on each line of `bytes` came from.
  std::vector<RecordPlace> places;
  bool from_table = false;  // From CSV, TSV, Parquet or Arrow, where a null or empty cell is an absent field.
  std::string_view advice;  // A literal that ends the message of any error in this file.

  InputError error_at(const RecordPlace& place, std::string_view cause) const;

  // Passes each line or framed record to `visit`, and adds the place to any InputError that it throws.
  // `JsonlParser::kPadding` readable bytes follow each.
  void for_each_record(const std::function<void(std::string_view, const RecordPlace&)>& visit) const;
  void for_each_record(const std::function<void(std::string_view)>& visit) const;
};

struct ChunkReader {
  const RecordFields& fields;
  Unreadable unreadable;
  std::function<size_t(std::string_view)> safe_cut;  // As `Tokenizer::safe_cut`.
  std::function<void(FileChunk)> emit;
  Notify notify;  // Each line begins with the file's path.
  ByteCounter count;

  // Holds little more than one chunk, whatever the size of the file. Throws InputError for bad data.
  void read(const InputFile& file) const;
};

// Throws InputError if `head` is the start of what Git LFS leaves in place of a file.
void refuse_lfs_pointer(std::string_view head, std::string_view name);

}  // namespace baton
