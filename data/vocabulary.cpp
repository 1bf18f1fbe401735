// The "words" tokenizer of a corpus, kept in the cache as a folder that `load_tokenizer` reads.

#include <limits>

#include "base/checksum.h"
#include "data/cache/content.h"
#include "data/corpus.h"
#include "data/prepare.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_tokens(std::string_view name) {
  throw InputError("data.tokenizer \"words\" is built from text, and {} is already tokens.", name);
}

std::vector<InputFile> text_files(const DataConfig& data, Cache& cache, const DataObserver& observer) {
  auto train = list_streams(data.train, Split::Train, Unreadable::Refuse, cache, observer);
  auto validation = list_streams(data.validation, Split::Validation, Unreadable::Refuse, cache, observer);
  separate(train, validation, observer);
  std::vector<InputFile> files;
  for (const StreamSources& stream : train) {
    for (const ListedSource& source : stream.sources) {
      if (source.path == kSynthetic) refuse_tokens(source.path);
      for (const SourceFile& file : source.files) {
        if (!file.bin.empty()) refuse_tokens(file.bin.native());
        files.push_back(file.input);
      }
    }
  }
  if (files.empty())
    throw InputError("data.tokenizer \"words\" is built from data.train, which has no file.");
  return files;
}

void count_record(const Record& record, WordCounter& counter) {
  if (const auto* text = std::get_if<TextRecord>(&record.content)) return counter.add(text->text);
  if (const auto* pair = std::get_if<PairRecord>(&record.content))
    return counter.add(std::string(pair->prompt).append(pair->completion));
  throw InputError("it is a conversation, whose template needs another data.tokenizer than \"words\".");
}

std::shared_ptr<const Tokenizer> count_words(const FileStamps& text, const RecordFields& fields,
                                             const DataObserver& observer) {
  WordCounter counter;
  RecordParser parser(fields);
  const auto add = [&](const FileChunk& chunk) {
    if (chunk.format == Format::Text) return counter.add(chunk.bytes);
    if (chunk.format == Format::TfRecord) refuse_tokens(chunk.name);
    chunk.for_each_record([&](std::string_view line) {
      if (const auto record = parser.parse(line, chunk.from_table)) count_record(*record, counter);
    });
  };
  const auto splitter = WordCounter().tokenizer();
  Meter meter(observer, "counting the words of " + text.label(), text.bytes());
  const ChunkReader reader{
      fields, Unreadable::Refuse, [&](std::string_view part) { return splitter->safe_cut(part); },
      add,    observer.notify,    [&](int64_t bytes) { meter.advance(bytes); }};
  for (const InputFile& file : text.files()) reader.read(file);
  text.check_unchanged();
  return counter.tokenizer();
}

// The fingerprint is stored last, so a copy that matches it is complete.
std::shared_ptr<const Tokenizer> load_stored(const Cache& cache, const std::string& name) {
  for (const fs::path& folder : cache.find(name)) {
    try {
      auto tokenizer = load_tokenizer(folder);
      for (const std::string& fingerprint : cache.recall(name + "/fingerprint")) {
        if (fingerprint == tokenizer->fingerprint()) return tokenizer;
      }
    } catch (const InputError&) {
      continue;
    }
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<const Tokenizer> build_word_tokenizer(const DataConfig& data, const DataObserver& observer) {
  // Opening the corpus gives the notices about these files.
  const DataObserver quiet{.progress = observer.progress};
  Cache cache(data.cache_dir, quiet.notify);
  const std::vector<InputFile> files = text_files(data, cache, quiet);
  const FileStamps text(files, std::numeric_limits<int64_t>::max());
  const RecordFields fields = record_fields(data);
  const std::string name = cache_key(text.content_hash(cache, quiet), fields).text128() + ".words";
  if (auto stored = load_stored(cache, name)) return stored;

  auto tokenizer = count_words(text, fields, quiet);
  for (const auto& [file, contents] : tokenizer->files())
    cache.remember(fmt::format("{}/{}", name, file), contents);
  cache.remember(name + "/fingerprint", tokenizer->fingerprint());
  return tokenizer;
}

}  // namespace baton
