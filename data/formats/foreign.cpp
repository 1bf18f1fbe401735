#include "data/formats/foreign.h"

#include <algorithm>

#include "base/wording.h"
#include "data/formats/token_shard.h"

namespace baton {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kSpace = " \t\r\n";
constexpr bool kNotData = false;

constexpr std::pair<std::string_view, ForeignFormat> kByMagic[] = {
    {"FEA1\0"sv, {"a Feather file of version 1", true, "Save it again with pyarrow"}},
    {"Obj\1", {"an Avro file"}},
    {"%PDF-", {"a PDF file"}},
    {"SQLite format 3\0"sv, {"an SQLite database"}},
    {"\x93NUMPY", {"a NumPy array"}},
    {"\x89HDF", {"an HDF5 file"}},
    {"\xD0\xCF\x11\xE0", {"an Office document"}},
    {"7z\xBC\xAF", {"a 7z archive"}},
    {"Rar!\x1A", {"a RAR archive"}},
    {"\x1F\x9D", {"a file packed by compress"}},
    {"\xFF\xFE\0\0"sv, {"UTF-32 text"}},
    {"\0\0\xFE\xFF"sv, {"UTF-32 text"}},
    {"\x89PNG", {"an image", kNotData}},
    {"\xFF\xD8\xFF", {"an image", kNotData}},
};

// These are zip files or may begin like text, so only their names give them away.
constexpr std::pair<std::string_view, ForeignFormat> kByExtension[] = {
    {".ods", {"an OpenDocument file"}},
    {".docx", {"a Word document"}},
    {".xlsx", {"an Excel workbook", true, "Save it as \"CSV UTF-8\""}},
    {".odt", {"an OpenDocument file"}},
    {".epub", {"an EPUB book"}},
    {".pptx", {"a PowerPoint file"}},
    {".npz", {"a NumPy archive"}},
    {".pth", {"a PyTorch file"}},
    {".pt", {"a PyTorch file"}},
    {".br", {"a Brotli file"}},
    {".lzma", {"an LZMA file"}},
};

// Megatron and GPT-NeoX keep the order of their samples beside the tokens.
constexpr std::string_view kMegatronCaches[] = {"_doc_idx.npy",      "_sample_idx.npy",
                                                "_shuffle_idx.npy",  "-document_index.npy",
                                                "-sample_index.npy", "-shuffle_index.npy"};

constexpr std::string_view kDataExtensions[] = {
    "arrow",    "avro",      "bin",     "bz2",    "csv", "feather", "gz",      "json",
    "jsonl",    "jsonlines", "lz",      "lz4",    "lzo", "mds",     "msgpack", "ndjson",
    "npy",      "orc",       "parquet", "pickle", "pkl", "snappy",  "sz",      "tar",
    "tfrecord", "tfrecords", "tgz",     "tsv",    "txt", "xz",      "zip",     "zst"};

// Programs, media and weights may be large without being data.
constexpr std::string_view kOtherExtensions[] = {
    "a", "avi", "bmp", "dll",         "dylib", "exe", "flac", "gif", "mkv", "mov",  "mp3", "mp4",
    "o", "ogg", "otf", "safetensors", "so",    "tif", "tiff", "ttf", "wav", "webm", "webp"};

// Words in the names of JSON files that describe a data set, a tokenizer or a model.
constexpr std::string_view kMetadataWords[] = {"config",   "dataset_dict", "index",     "info",
                                               "manifest", "meta",         "package",   "schema",
                                               "state",    "stats",        "tokenizer", "vocab"};

std::string file_name(std::string_view path) { return lower_case(path.substr(path.rfind('/') + 1)); }

bool has_extension(std::string_view path, std::span<const std::string_view> extensions) {
  const std::string name = file_name(path);
  const std::string_view dotted = std::string_view(name).substr(std::min(name.find('.'), name.size()));
  const std::vector<std::string_view> own = split_at(dotted, '.');
  return std::ranges::find_first_of(own, extensions) != own.end();
}

std::string_view after_any(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// Whether some key is the name of a field, and has a value that begins with one of `openings`.
bool has_field(std::string_view json, const auto& is_field, std::string_view openings) {
  for (size_t colon = 0; (colon = json.find(':', colon + 1)) != std::string_view::npos;) {
    const size_t close = json.find_last_not_of(kSpace, colon - 1);
    if (close == 0 || close == std::string_view::npos || json[close] != '"') continue;
    const size_t start = json.rfind('"', close - 1) + 1;
    if (is_field(json.substr(start, close - start)) &&
        after_any(json.substr(colon + 1), kSpace).find_first_of(openings) == 0)
      return true;
  }
  return false;
}

// Whether an array holds records or sentences, and not labels or file names.
bool holds_documents(std::string_view array) {
  const std::string_view first = after_any(array, "[ \t\r\n");
  if (first.starts_with('{')) return true;
  return first.starts_with('"') && first.substr(0, first.find('"', 1)).find(' ') != std::string_view::npos;
}

}  // namespace

std::string skip_or_refuse(std::string_view name, const ForeignFormat& format, Unreadable unreadable) {
  if (format.is_data && unreadable == Unreadable::Refuse) throw UnreadableData(name, format);
  return fmt::format("{} is skipped: it is {}.", name, format.what);
}

std::optional<ForeignFormat> known_foreign_format(std::string_view head, std::string_view name) {
  const std::string lower = file_name(name);
  if (std::ranges::any_of(kMegatronCaches, [&](std::string_view end) { return lower.ends_with(end); }))
    return ForeignFormat{"a sample index of Megatron", kNotData};
  if (is_llmc_shard(head))
    return ForeignFormat{"a packed or renamed shard of llm.c", true,
                         "Make it a plain file whose name ends in .bin"};
  for (const auto& [magic, format] : kByMagic) {
    if (head.starts_with(magic)) return format;
  }
  for (const auto& [extension, format] : kByExtension) {
    if (lower.ends_with(extension)) return format;
  }
  return std::nullopt;
}

bool looks_binary(std::string_view head) {
  const auto is_control = [](unsigned char c) { return c < '\a' || (c > '\r' && c < ' ' && c != '\x1B'); };
  return std::ranges::count_if(head, is_control) * 100 > std::ssize(head);
}

ForeignFormat binary_format(ByteStream& bytes, std::string_view name) {
  constexpr size_t kLarge = 1 << 20;
  if (file_name(name).ends_with(".bin"))
    return {
        .what = "a .bin file with no Megatron index",
        .advice = "Put its .idx beside it or, if it has bare uint16 ids as nanoGPT's have, list it by name"};
  const bool is_other = has_extension(name, kOtherExtensions) || bytes.peek(4) == "\177ELF";
  return {"a binary file", !is_other && (named_as_data(name) || bytes.peek(kLarge).size() == kLarge)};
}

// Settings have keys such as "input" and "system" too, so those do not count.
bool has_record_field(std::string_view json, const RecordFields& fields) {
  const auto is_main = [&](std::string_view key) {
    return key == fields.text || key == fields.completion || key == "messages" || key == "conversations" ||
           key == "instruction";
  };
  return has_field(json, is_main, "\"[");
}

bool is_json_metadata(std::string_view head, bool is_whole, std::string_view name,
                      const RecordFields& fields) {
  const auto is_text = [&](std::string_view key) { return key == fields.text || key == fields.completion; };
  const bool is_array = first_line(head).starts_with('[');
  const bool has_records = has_record_field(head, fields);
  if (has_field(head, is_text, "\"") || (is_array && has_records)) return false;
  // The description of a data set may well mention its fields.
  const std::string lower = file_name(name);
  if (std::ranges::any_of(kMetadataWords,
                          [&](std::string_view word) { return lower.find(word) != lower.npos; }))
    return true;
  return is_whole && !has_records && !(is_array && holds_documents(head));
}

bool named_as_data(std::string_view name) { return has_extension(name, kDataExtensions); }

std::string_view first_line(std::string_view head) {
  head = after_any(head, kSpace);
  head = head.substr(0, head.find('\n'));
  return head.substr(0, head.find_last_not_of(kSpace) + 1);
}

}  // namespace baton
