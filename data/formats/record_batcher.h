#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "base/units.h"
#include "data/formats/chunks.h"

namespace baton {

// Gathers the records of a file that is not JSONL into chunks that are.
class RecordBatcher {
 public:
  // `empty` has what all the chunks share, such as the file's name.
  RecordBatcher(const ChunkReader& reader, FileChunk empty) : reader_(reader), empty_(std::move(empty)) {
    empty_.format = Format::Jsonl;
    pending_ = empty_;
  }

  // `json` holds no line feed.
  void add(std::string_view json, const RecordPlace& place) {
    check_size(json.size(), place);
    pending_.bytes.append(json) += '\n';
    pending_.places.push_back(place);
    if (pending_.bytes.size() >= kChunkBytes) emit();
  }

  void finish() {
    pending_.last = true;
    emit();
  }

  // For a record that is still being read, too.
  void check_size(size_t bytes, const RecordPlace& place) const {
    if (bytes > kMaxRecordBytes)
      refuse(place, fmt::format("it is longer than the limit of {}.", format_bytes(kMaxRecordBytes)));
  }

  [[noreturn]] void refuse(const RecordPlace& place, std::string_view cause) const {
    throw empty_.error_at(place, cause);
  }

 private:
  void emit() {
    empty_.first += std::ssize(pending_.places);
    pending_.bytes.reserve(pending_.bytes.size() + JsonlParser::kPadding);
    reader_.emit(std::exchange(pending_, empty_));
    reader_.count(0);
  }

  const ChunkReader& reader_;
  FileChunk empty_;
  FileChunk pending_;
};

}  // namespace baton
