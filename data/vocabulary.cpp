#include "data/vocabulary.h"

#include <limits>

#include "base/checksum.h"
#include "data/cache/content.h"
#include "data/prepare.h"
#include "data/tokenizers/trainer.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_tokens(const DataConfig& data, std::string_view name) {
  throw InputError("data.tokenizer \"{}\" is built from text, and {} is already tokens.", data.tokenizer,
                   name);
}

std::vector<InputFile> text_files(const DataConfig& data, Cache& cache, const DataObserver& observer) {
  auto train = list_streams(data.train, Split::Train, Unreadable::Refuse, cache, observer);
  auto validation = list_streams(data.validation, Split::Validation, Unreadable::Refuse, cache, observer);
  separate(train, validation, observer);
  std::vector<InputFile> files;
  for (const StreamSources& stream : train) {
    for (const ListedSource& source : stream.sources) {
      if (source.path == kSynthetic) refuse_tokens(data, source.path);
      for (const SourceFile& file : source.files) {
        if (!file.bin.empty()) refuse_tokens(data, file.bin.native());
        files.push_back(file.input);
      }
    }
  }
  if (files.empty())
    throw InputError("data.tokenizer \"{}\" is built from data.train, which has no file.", data.tokenizer);
  return files;
}

void add_record(const Record& record, const DataConfig& data, TokenizerTrainer& trainer) {
  if (const auto* text = std::get_if<TextRecord>(&record.content)) return trainer.add(text->text);
  if (const auto* pair = std::get_if<PairRecord>(&record.content))
    return trainer.add(std::string(pair->prompt).append(pair->completion));
  if (data.tokenizer == "words")
    throw InputError("it is a conversation, whose template needs another data.tokenizer than \"words\".");
  // There is no tokenizer to render a template with yet, so only the messages' own strings are known.
  for (const auto& message : std::get<ChatRecord>(record.content).conversation.messages) {
    for (const auto& value : message) {
      if (value.is_string()) trainer.add(value.get_ref<const std::string&>());
    }
  }
}

// One thread reads the files in order, so the tokenizer cannot depend on the number of cores.
void add_files(const FileStamps& text, const DataConfig& data, const DataObserver& observer,
               TokenizerTrainer& trainer) {
  const RecordFields fields = record_fields(data);
  RecordParser parser(fields);
  const auto add = [&](const FileChunk& chunk) {
    if (chunk.format == Format::Text) return trainer.add(chunk.bytes);
    if (chunk.format == Format::TfRecord) refuse_tokens(data, chunk.name);
    chunk.for_each_record([&](std::string_view line) {
      if (const auto record = parser.parse(line, chunk.from_table)) add_record(*record, data, trainer);
    });
  };
  Meter meter(observer, "counting the words of " + text.label(), text.bytes());
  const ChunkReader reader{
      fields, Unreadable::Refuse, [&](std::string_view part) { return trainer.safe_cut(part); },
      add,    observer.notify,    [&](int64_t bytes) { meter.advance(bytes); }};
  for (const InputFile& file : text.files()) reader.read(file);
  text.check_unchanged();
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

std::shared_ptr<const Tokenizer> learn_tokenizer(const DataConfig& data, const DataObserver& observer) {
  const std::unique_ptr<TokenizerTrainer> trainer = tokenizer_trainer(data.tokenizer);
  // Opening the corpus gives the notices about these files.
  const DataObserver quiet{.progress = observer.progress};
  Cache cache(data.cache_dir, quiet.notify);
  const std::vector<InputFile> files = text_files(data, cache, quiet);
  const FileStamps text(files, std::numeric_limits<int64_t>::max());
  Checksum key = cache_key(text.content_hash(cache, quiet), record_fields(data));
  const std::string name = key.add_fields(data.tokenizer).text128() + ".tokenizer";
  if (auto stored = load_stored(cache, name)) return stored;

  add_files(text, data, quiet, *trainer);
  Meter meter(quiet, "learning the tokenizer", 0);
  auto tokenizer = trainer->finish([&] { meter.advance(0); });
  for (const auto& [file, contents] : tokenizer->files())
    cache.remember(fmt::format("{}/{}", name, file), contents);
  cache.remember(name + "/fingerprint", tokenizer->fingerprint());
  return tokenizer;
}

}  // namespace baton
