#include "data/formats/chunks.h"

#include <algorithm>
#include <optional>

#include "configs/reading/wording.h"
#include "configs/units.h"
#include "data/formats/file_name.h"
#include "data/formats/jsonl.h"
#include "data/formats/megatron_index.h"
#include "data/formats/text_stream.h"
#include "data/formats/tfrecord.h"
#include "data/formats/unpack.h"

namespace baton {
namespace {

using namespace std::string_view_literals;

constexpr size_t kChunkBytes = 1 << 18;
constexpr size_t kHeadBytes = 1 << 14;
constexpr std::string_view kSpace = " \t\r\n";

constexpr std::pair<std::string_view, std::string_view> kForeignFormats[] = {
    {"PAR1\x15", "a Parquet file"},
    {"ARROW1\0"sv, "an Arrow file"},
    {"\xFF\xFF\xFF\xFF", "an Arrow file"},
    {"%PDF-", "a PDF file"},
    {"SQLite format 3\0"sv, "an SQLite database"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x89HDF", "an HDF5 file"},
    {"\x89PNG", "an image"},
    {"\xFF\xD8\xFF", "an image"},
    {"\xD0\xCF\x11\xE0", "an Office document"},
    {"7z\xBC\xAF", "a 7z archive"},
    {"Rar!\x1A", "a RAR archive"},
    {"\xFF\xFE\0\0"sv, "UTF-32 text"},
    {"\0\0\xFE\xFF"sv, "UTF-32 text"},
};

// These are zip files or may begin like text, so only their names give them away.
constexpr std::pair<std::string_view, std::string_view> kForeignNames[] = {
    {".parquet", "a Parquet file"},   {".docx", "a Word document"}, {".xlsx", "an Excel workbook"},
    {".odt", "an OpenDocument file"}, {".epub", "an EPUB book"},    {".pptx", "a PowerPoint file"},
    {".npz", "a NumPy archive"},      {".pth", "a PyTorch file"},
};

std::optional<std::string_view> foreign_format(std::string_view head, std::string_view name) {
  for (const auto& [magic, what] : kForeignFormats) {
    if (head.starts_with(magic)) return what;
  }
  const std::string lower = lower_case(name);
  for (const auto& [extension, what] : kForeignNames) {
    if (lower.ends_with(extension)) return what;
  }
  return std::nullopt;
}

std::string_view first_line(std::string_view head) {
  head.remove_prefix(std::min(head.find_first_not_of(kSpace), head.size()));
  head = head.substr(0, head.find('\n'));
  return head.substr(0, head.find_last_not_of(kSpace) + 1);
}

InputError at_record(const FileChunk& chunk, int64_t number, std::string_view cause) {
  return InputError("{}, {} {}: {}", chunk.name, chunk.format == Format::Jsonl ? "line" : "record", number,
                    cause);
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

// Decides what a member is, and reads, skips or refuses it.
void read_member(const ChunkReader& reader, const Member& member, bool discovered) {
  const std::string& name = member.name;
  const auto skip = [&](std::string_view why) {
    reader.notify(fmt::format("{} is skipped: it is {}.", name, why));
  };
  const auto reject = [&](std::string_view what, std::string_view advice) {
    if (!discovered) throw InputError("{} is {}, which Baton does not read. {}", name, what, advice);
    skip(what);
  };
  constexpr std::string_view kConvert = "Save it as UTF-8 text or JSONL.";

  const NameHint hint = name_hint(name);
  const std::string_view head = member.bytes.peek(kHeadBytes);
  if (head.empty()) return skip("empty");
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
  if (const auto what = foreign_format(head, name)) return reject(*what, kConvert);

  const TextEncoding encoding = detect_encoding(head);
  const bool named_text = hint == NameHint::Text || hint == NameHint::Documentation;
  const bool named_json = hint == NameHint::Json || hint == NameHint::Jsonl;
  if (encoding == TextEncoding::Binary && !named_text && !named_json)
    return reject("a binary file", kConvert);

  const auto text = text_stream(member.bytes, encoding, name);
  const std::string_view start = text->peek(kHeadBytes);
  if (start.empty()) return skip("empty");
  const std::string_view line = first_line(start);
  if (hint == NameHint::Json && (line.starts_with('[') || line == "{")) {
    return line == "{" ? reject("JSON spread over several lines", "Put each record on one line: jq -c . FILE")
                       : reject("a JSON array", "Put each record on a line of its own: jq -c '.[]' FILE");
  }
  const bool whole_line =
      start.size() < kHeadBytes || start.find('\n', line.data() - start.data()) != start.npos;
  const bool looks_jsonl = line.starts_with("{\"") && (line.ends_with('}') || !whole_line);
  if (named_json || (looks_jsonl && !named_text)) return Splitter(reader, Format::Jsonl, name).split(*text);

  if (encoding == TextEncoding::Binary || encoding == TextEncoding::OtherBytes) {
    reader.notify(name + " does not look like UTF-8 text; its bytes are tokenized as they are.");
  }
  Splitter(reader, Format::Text, name).split(*text);
}

}  // namespace

void FileChunk::for_each_record(const std::function<void(std::string_view)>& visit) const {
  int64_t number = first;
  try {
    for (std::string_view rest = bytes; !rest.empty(); ++number) {
      const size_t size = record_size(format, rest);
      const std::string_view record = size > 0 ? rest.substr(0, size) : rest;  // The last line needs no LF.
      rest.remove_prefix(record.size());
      visit(format == Format::Jsonl && size > 0 ? record.substr(0, size - 1) : record);
    }
  } catch (const InputError& error) {
    throw at_record(*this, number, error.what());
  }
}

void ChunkReader::read(const InputFile& file) const {
  if (foreign_format({}, file.path.native())) {  // Not to be opened as a zip file.
    FileStream stream(file.path, count);
    return read_member(*this, {file.path.string(), stream, false}, file.discovered);
  }
  const auto visit = [&](const Member& member) {
    read_member(*this, member, file.discovered || member.in_archive);
  };
  unpack(file.path, {visit, notify, count});
}

void refuse_lfs_pointer(std::string_view head, std::string_view name) {
  if (head.starts_with("version https://git-lfs.github.com/spec/")) {
    throw InputError("{} is a Git LFS pointer, not the data. Run \"git lfs pull\" in its repository.", name);
  }
}

}  // namespace baton
