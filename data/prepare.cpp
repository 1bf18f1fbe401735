#include "data/prepare.h"

#include "configs/units.h"
#include "data/cache/content.h"
#include "data/token_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// Raise it whenever the same files would give another entry.
constexpr int64_t kCacheVersion = 1;

// Small files share an entry up to this size, so that a million of them open at once, while a changed shard
// or an interruption costs only its own entry.
constexpr int64_t kEntryBytes = 256 << 20;

void write_entry(const fs::path& entry, const FileStamps& group, const Encoding& encoding,
                 const DataObserver& observer) {
  Meter meter(observer, "tokenizing " + group.label(), group.bytes());
  TokenFileWriter writer(entry, token_width(encoding.vocab_size));
  const auto add = [&](const auto& item) { writer.add(item); };
  encode_files(group.files(), encoding, meter, add, add);
  group.check_unchanged();
  writer.commit(meter);
  meter.report();
}

std::shared_ptr<const TokenFile> open_entry(const FileStamps& group, const Encoding& encoding, Cache& cache,
                                            const DataObserver& observer) {
  Hasher key = cache_key(group.content_hash(cache, observer), encoding.fields);
  key.add(encoding.tokenizer.fingerprint()).add(token_width(encoding.vocab_size));
  const std::string name = key.hex() + ".tokens";
  for (const fs::path& entry : cache.find(name)) {
    if (auto file = TokenFile::open(entry, observer)) return file;
    observer.notify(
        fmt::format("the cache entry {} is damaged or unreadable, and is not used.", entry.string()));
  }
  const fs::path entry = cache.writable() / name;
  const EntryLock lock(entry, observer);
  if (auto file = TokenFile::open(entry, lock.observer())) return file;
  write_entry(entry, group, encoding, lock.observer());
  if (auto file = TokenFile::open(entry, observer)) return file;
  throw Error("{} does not read back as it was written. Check its disk.", entry.string());
}

}  // namespace

// The first few notices about a source's files, and a count of the rest.
class Preparer::Notes {
 public:
  void add(const std::string& line) {
    if (count_++ < kNotesKept) lines_.push_back(line);
  }

  void add(const TokenFile& entry, std::span<const InputFile> files) {
    const std::vector<FileNote> kept = entry.notes();
    for (const FileNote& note : kept) add(files[note.file % files.size()].path.string() + note.text);
    count_ += entry.footer().notes - std::ssize(kept);
  }

  std::vector<std::string> lines(const std::string& source) const {
    std::vector<std::string> lines = lines_;
    if (count_ > kNotesKept) {
      lines.push_back(fmt::format("{} has {} like these.", source, plural(count_ - kNotesKept, "more file")));
    }
    return lines;
  }

 private:
  std::vector<std::string> lines_;
  int64_t count_ = 0;
};

RecordFields record_fields(const DataConfig& data) {
  return {data.text_field, data.prompt_field, data.completion_field,
          data.text_field != DataConfig().text_field};
}

Hasher cache_key(const std::string& content_hash, const RecordFields& fields) {
  Hasher key;
  key.add(kCacheVersion).add(content_hash);
  key.add(fields.text).add(fields.prompt).add(fields.completion).add(fields.prefer_text);
  return key;
}

Preparer::Preparer(const DataConfig& data, const Tokenizer& tokenizer, int64_t vocab_size,
                   const DataObserver& observer)
    : encoding_{tokenizer, record_fields(data), tokenizer.end_of_text(), vocab_size},
      observer_(observer),
      cache_(data.cache_dir, observer.notify) {}

TokenStreamPtr Preparer::open(const std::string& source, Split split) {
  Notes notes;
  const DataObserver noting{[&](const std::string& line) { notes.add(line); }, observer_.progress};
  std::vector<TokenStreamPtr> parts;
  std::vector<InputFile> pending;
  for (SourceFile& file : list_source(source, split, cache_, noting)) {
    if (file.bin.empty()) {
      pending.push_back(std::move(file.input));
      continue;
    }
    open_files(std::exchange(pending, {}), parts, notes);
    parts.push_back(megatron_stream(file.input.path, file.bin, encoding_.vocab_size));
    observer_.progress("opening " + file.bin.string(), 0, 0);
  }
  open_files(pending, parts, notes);

  TokenStreamPtr stream = concatenate(std::move(parts));
  const std::string label = source_label(source);
  const std::vector<std::string> lines = notes.lines(label);
  if (stream->size() == 0) {
    throw InputError("the data {} is empty: it gives 0 tokens.{}", label,
                     lines.empty() ? "" : " " + lines.front());
  }
  for (const std::string& line : lines) observer_.notify(line);
  return stream;
}

void Preparer::open_files(std::span<const InputFile> files, std::vector<TokenStreamPtr>& parts,
                          Notes& notes) {
  while (!files.empty()) {
    const FileStamps group(files, kEntryBytes);
    const auto entry = open_entry(group, encoding_, cache_, observer_);
    check_token(entry->footer().largest_token, encoding_.vocab_size, group.label());
    notes.add(*entry, group.files());
    parts.push_back(entry);
    files = files.subspan(group.files().size());
  }
}

}  // namespace baton
