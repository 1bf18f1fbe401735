#include "data/formats/chunks.h"

#include <algorithm>
#include <optional>

#include "base/printable.h"
#include "base/text_decoder.h"
#include "base/units.h"
#include "data/formats/csv.h"
#include "data/formats/csv_heading.h"
#include "data/formats/file_name.h"
#include "data/formats/gzip_stream.h"
#include "data/formats/json_values.h"
#include "data/formats/jsonl.h"
#include "data/formats/megatron_index.h"
#include "data/formats/table.h"
#include "data/formats/text_stream.h"
#include "data/formats/tfrecord.h"
#include "data/formats/unpack.h"

namespace baton {
namespace {

constexpr size_t kHeadBytes = 1 << 14;

RecordPlace place_of(const FileChunk& chunk, int64_t number) {
  if (!chunk.places.empty()) return chunk.places.at(number - chunk.first);
  return {chunk.format == Format::Jsonl ? "line" : "record", number};
}

InputError at_record(const FileChunk& chunk, int64_t number, std::string_view cause) {
  return chunk.error_at(place_of(chunk, number), cause);
}

// The size of the line or record that `bytes` begins with, or 0 if it is not all there.
size_t record_size(Format format, std::string_view bytes) {
  return format == Format::TfRecord ? tfrecord_size(bytes) : bytes.find('\n') + 1;
}

// Cuts one member into chunks.
class Splitter {
 public:
  Splitter(const ChunkReader& reader, Format format, const std::string& name)
      : reader_(reader), pending_{.format = format, .name = name} {}

  void split(ByteStream& stream) {
    size_t wanted = kChunkBytes;
    for (std::string_view block; !(block = stream.next()).empty();) {
      pending_.bytes += block;
      if (pending_.bytes.size() < wanted) continue;
      reader_.count(0);
      if (const Cut cut = find_cut(); cut.bytes > 0) emit(cut);
      if (pending_.bytes.size() > kMaxRecordBytes) refuse_length();
      // Doubling keeps the search for the end of a long record linear.
      wanted = std::clamp(2 * pending_.bytes.size(), kChunkBytes, kMaxRecordBytes + 1);
    }
    if (pending_.format == Format::TfRecord) {
      if (const Cut cut = find_cut(); cut.bytes < pending_.bytes.size()) {
        throw at_record(pending_, pending_.first + cut.records, "the file is truncated. Copy it again.");
      }
    }
    pending_.last = true;
    emit({.bytes = pending_.bytes.size()});
  }

 private:
  struct Cut {
    size_t bytes = 0;
    int64_t records = 0;
  };

  Cut find_cut() const {
    const std::string_view bytes = pending_.bytes;
    if (pending_.format == Format::Text) return {reader_.safe_cut(bytes), 1};
    Cut cut;
    try {
      while (const size_t size = record_size(pending_.format, bytes.substr(cut.bytes))) {
        cut = {cut.bytes + size, cut.records + 1};
      }
    } catch (const InputError& error) {
      throw at_record(pending_, pending_.first + cut.records, error.what());
    }
    return cut;
  }

  void emit(Cut cut) {
    FileChunk chunk{
        .format = pending_.format, .name = pending_.name, .first = pending_.first, .last = pending_.last};
    chunk.bytes.reserve(cut.bytes + JsonlParser::kPadding);
    chunk.bytes.append(pending_.bytes, 0, cut.bytes);
    pending_.bytes.erase(0, cut.bytes);
    pending_.first += cut.records;
    reader_.emit(std::move(chunk));
  }

  [[noreturn]] void refuse_length() const {
    const std::string limit = format_bytes(kMaxRecordBytes);
    if (pending_.format != Format::Text) {
      throw at_record(pending_, pending_.first, fmt::format("it is longer than the limit of {}.", limit));
    }
    throw InputError("{} runs for more than {} without a break between words.", pending_.name, limit);
  }

  const ChunkReader& reader_;
  FileChunk pending_;
};

// `head` may end inside a character.
bool starts_as_utf8(std::string_view head) {
  head = head.substr(0, whole_characters(head));
  return printable(head, /*keep_controls=*/true) == head;
}

// JSONL is never metadata, but a single line may be either.
bool holds_metadata(ByteStream& text, const std::string& name, const RecordFields& fields) {
  const std::string_view start = text.peek(kHeadBytes);
  const bool is_whole = start.size() < kHeadBytes;
  if (is_spread_json(start)) return is_json_metadata(start, is_whole, name, fields);
  const bool is_one_line = is_whole && first_line(start).size() + 1 >= start.size();
  return is_one_line && !has_record_field(start, fields) &&
         is_json_metadata(start, /*is_whole=*/false, name, fields);
}

// Returns false, and has read nothing, if `text` is plain text.
bool read_records(const ChunkReader& reader, const std::string& name, NameHint hint, ByteStream& text) {
  const std::string_view start = text.peek(kHeadBytes);
  const std::string_view line = first_line(start);
  const bool whole_line =
      start.size() < kHeadBytes || start.find('\n', line.data() - start.data()) != start.npos;
  const bool named_text = hint == NameHint::Text || hint == NameHint::Documentation;
  const bool named_json = hint == NameHint::Json || hint == NameHint::Jsonl;
  const bool looks_jsonl = line.starts_with("{\"") && (line.ends_with('}') || !whole_line);
  if (named_json && is_spread_json(start)) {
    read_spread_json(reader, name, text);
  } else if (named_json || (looks_jsonl && !named_text)) {
    Splitter(reader, Format::Jsonl, name).split(text);
  } else if (hint == NameHint::Csv || (!named_text && looks_like_csv(line, reader.fields))) {
    read_csv(reader, name, text);
  } else {
    if (looks_like_csv(line, reader.fields))
      reader.notify(
          name +
          " begins like a table, but is read as plain text. To read its rows, name it *.csv or *.tsv.");
    return false;
  }
  return true;
}

// Decides what a member is, and reads, skips or refuses it.
void read_member(const ChunkReader& reader, const Member& member, bool discovered) {
  const std::string& name = member.name;
  const auto skip = [&](std::string_view what) {
    reader.notify(skip_or_refuse(name, {.what = what, .is_data = false}, reader.unreadable));
  };
  const auto reject = [&](const ForeignFormat& format) {
    if (!discovered)
      throw InputError("{} is {}, which Baton does not read. {}.", name, format.what, format.advice);
    reader.notify(skip_or_refuse(name, format, reader.unreadable));
  };

  const NameHint hint = name_hint(name);
  const std::string_view head = member.bytes.peek(kHeadBytes);
  if (head.empty() && hint != NameHint::Table) return skip("empty");
  if (discovered && hint == NameHint::Documentation) return skip("documentation (list it by name to use it)");
  refuse_lfs_pointer(head, name);
  if (head.starts_with(kMegatronMagic)) {
    throw InputError(
        "{} is a Megatron index. To train on it, it must be unpacked, be named *.idx and lie beside its "
        ".bin.",
        name);
  }
  if (hint == NameHint::TfRecord || begins_with_tfrecord(head)) {
    return Splitter(reader, Format::TfRecord, name).split(member.bytes);
  }
  if (const auto format = table_format(head)) return read_table(reader, member, *format);
  if (const auto format = known_foreign_format(head, name)) return reject(*format);
  if (hint == NameHint::Table) refuse_damaged(name, "it does not begin as Parquet or Arrow does");

  const bool is_utf16 = has_utf16_mark(head);
  const bool has_controls = !is_utf16 && looks_binary(head);
  const bool is_utf8 = !is_utf16 && !has_controls && starts_as_utf8(head);
  const bool named_text = hint == NameHint::Text || hint == NameHint::Documentation;
  const bool named_records = hint == NameHint::Json || hint == NameHint::Jsonl || hint == NameHint::Csv;
  // Raw token ids can happen to begin with a byte-order mark, or to hold few control characters.
  const bool is_binary = has_controls || (name.ends_with(".bin") && !is_utf8);
  if (is_binary && !named_text && !named_records) return reject(binary_format(member.bytes, name));
  if (is_binary && named_text && discovered && reader.unreadable == Unreadable::Refuse)
    throw UnreadableData(name, {"a binary file"});
  // UTF-16 gives an ASCII character one zero byte.
  if ((named_records || has_controls) && std::ranges::count(head.substr(0, 2), '\0') == 1)
    throw InputError("{} is not UTF-8, and has no byte-order mark of UTF-16. Save it as UTF-8.", name);

  const auto text = text_stream(member.bytes, name);
  if (text->peek(1).empty()) return skip("empty");
  if (discovered && hint == NameHint::Json && holds_metadata(*text, name, reader.fields))
    return skip("JSON that holds no records");
  if (read_records(reader, name, hint, *text)) return;
  if (!is_utf8 && !is_utf16) {
    reader.notify(name +
                  " does not look like UTF-8 text; its bytes are tokenized as they are. If it is "
                  "text in another encoding, save it as UTF-8.");
  }
  Splitter(reader, Format::Text, name).split(*text);
}

}  // namespace

std::string RecordPlace::text() const {
  return element == 0 ? fmt::format("{} {}", unit, number)
                      : fmt::format("{} {}, record {}", unit, number, element);
}

InputError FileChunk::error_at(const RecordPlace& place, std::string_view cause) const {
  return InputError("{}, {}: {}{}{}", name, place.text(), cause, advice.empty() ? "" : " ", advice);
}

void FileChunk::for_each_record(const std::function<void(std::string_view)>& visit) const {
  for_each_record([&](std::string_view record, const RecordPlace&) { visit(record); });
}

void FileChunk::for_each_record(
    const std::function<void(std::string_view, const RecordPlace&)>& visit) const {
  int64_t number = first;
  try {
    for (std::string_view rest = bytes; !rest.empty(); ++number) {
      const size_t size = record_size(format, rest);
      const std::string_view record = size > 0 ? rest.substr(0, size) : rest;  // The last line needs no LF.
      rest.remove_prefix(record.size());
      visit(format == Format::Jsonl && size > 0 ? record.substr(0, size - 1) : record,
            place_of(*this, number));
    }
  } catch (const InputError& error) {
    throw at_record(*this, number, error.what());
  }
}

void ChunkReader::read(const InputFile& file) const {
  const auto visit = [&](const Member& member) {
    read_member(*this, member, file.discovered || member.in_archive);
  };
  const auto skip = [&](const std::string& name, const ForeignFormat& format) {
    notify(skip_or_refuse(name, format, unreadable));
  };
  unpack(file.path, {visit, skip, notify, count});
}

void refuse_lfs_pointer(std::string_view head, std::string_view name) {
  if (head.starts_with("version https://git-lfs.github.com/spec/")) {
    throw InputError("{} is a Git LFS pointer, not the data. Run \"git lfs pull\" in its repository.", name);
  }
}

}  // namespace baton
