#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "data/formats/byte_stream.h"
#include "data/formats/foreign.h"

namespace baton {

// The longest JSONL line, TFRecord, or run of text that the tokenizer cannot cut.
inline constexpr size_t kMaxRecordBytes = size_t{256} << 20;

struct InputFile {
  std::filesystem::path path;
  bool discovered = false;  // Found in a folder or by a glob, and so skipped, not refused, if it is not data.
};

enum class Format { Text, Jsonl, TfRecord };

// A piece of a file that can be worked on by itself: whole lines, whole records, or a part of one text.
struct FileChunk {
  Format format = Format::Text;
  std::string name;
  std::string bytes;
  int64_t first = 1;  // The number of its first line or record; for a text, of the part.
  bool last = false;

  // Passes each line or framed record to `visit`, and adds the place to any InputError that it throws.
  // `JsonlParser::kPadding` readable bytes follow each.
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
