#include "data/corpus.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/printable.h"
#include "base/units.h"
#include "data/prepare.h"
#include "data/samples/order.h"
#include "data/samples/samples.h"

namespace baton {
namespace {

constexpr int64_t kSyntheticTrainSamples = 1 << 20;
constexpr int64_t kSyntheticValidationSamples = 256;

constexpr std::string_view kHeldOutPrefix = "the end of ";
constexpr size_t kLongestSourceName = 160;

// Each use of the run's seed gets random numbers of its own.
enum SeedUse : uint64_t { kEpochOrder, kSyntheticTrain, kSyntheticValidation };

// How many of `size` tokens remain when the given share is taken off the end.
int64_t tokens_before(int64_t size, double share) {
  // The margin allows for rounding: as a double, 0.1 is a little more than a tenth.
  const long double kept = size * (1.0L - share + 1e-15L);
  return std::clamp(static_cast<int64_t>(kept), int64_t{0}, size);
}

class CorpusOpener {
 public:
  CorpusOpener(const Config& config, const Tokenizer& tokenizer, Unreadable unreadable,
               const DataObserver& observer)
      : config_(config),
        observer_(observer),
        encoding_{tokenizer, record_fields(config.data), document_rules(config.data, tokenizer),
                  config.model.vocab_size > 0 ? config.model.vocab_size : tokenizer.vocab_size(), unreadable},
        cache_(config.data.cache_dir, observer.notify) {}

  Corpus open_corpus(std::string_view resumed) {
    const std::vector<StreamSources> listed = list(Split::Train);
    std::vector<StreamSources> train = listed;
    std::vector<StreamSources> validation;
    if (!config_.data.validation.empty()) validation = list(Split::Validation);
    const bool has_lost_files = separate(train, validation, observer_);
    Corpus corpus = make_corpus(train, validation);
    if (has_lost_files && !resumed.empty() && corpus.train->fingerprint() != resumed)
      corpus.former_fingerprint = make_corpus(listed, {}).train->fingerprint();
    if (!resumed.empty() && corpus.train->fingerprint() != resumed && corpus.former_fingerprint != resumed)
      notify_if_tables_were_text(listed, observer_.notify);
    return corpus;
  }

  std::vector<StreamSources> list(Split split) {
    const std::vector<DataSource>& sources =
        split == Split::Train ? config_.data.train : config_.data.validation;
    if (sources.empty())
      throw InputError("{} is not set. Give it a file, a folder or \"synthetic\".", config_key(split));
    return list_streams(sources, split, encoding_.unreadable, cache_, observer_);
  }

  std::vector<StreamSlice> open(const std::vector<StreamSources>& streams, Split split) {
    const std::vector<TokenStreamPtr> tokens =
        prepare_streams(streams, synthetic(split), encoding_, cache_, observer_);
    std::vector<StreamSlice> slices;
    slices.reserve(streams.size());
    for (size_t i = 0; i < streams.size(); ++i)
      slices.push_back(
          {stream_label(streams[i].sources), tokens[i], 0, tokens[i]->size(), streams[i].weight});
    return slices;
  }

  std::vector<StreamSlice> open_validation_files() {
    std::vector<StreamSources> validation = list(Split::Validation);
    std::vector<StreamSources> train;
    try {
      train = list(Split::Train);
    } catch (const InputError&) {  // Scoring needs no training data, so that may be gone.
      return open(validation, Split::Validation);
    }
    separate(train, validation, observer_);
    return open(validation, Split::Validation);
  }

  std::vector<StreamSlice> open_held_out_share(std::string_view trained_on) {
    std::vector<StreamSlice> train = open(list(Split::Train), Split::Train);
    std::vector<StreamSlice> held;
    held.reserve(train.size());
    for (StreamSlice& slice : train)
      held.push_back(hold_out(slice, config_.data.validation_fraction, config_.data.test_fraction));
    if (blend_fingerprint(train) != trained_on) {
      observer_.notify(
          "data.train gives other tokens than it did in the run, so the model may have trained on some of "
          "what is scored");
    }
    return held;
  }

  std::shared_ptr<const BlendedDataset> samples_to_score(const std::vector<StreamSlice>& slices) const {
    for (const StreamSlice& slice : slices) {
      if (slice.size() < 2)
        throw InputError("{} is too short: it has {}, and scoring needs 2.", slice.name,
                         plural(slice.size(), "token"));
    }
    return make_dataset(slices, config_, std::nullopt, observer_);
  }

 private:
  Corpus make_corpus(const std::vector<StreamSources>& train_files,
                     const std::vector<StreamSources>& validation_files) {
    const DataConfig& data = config_.data;
    std::vector<StreamSlice> train = open(train_files, Split::Train);
    std::vector<StreamSlice> validation;
    const double share = data.validation.empty() ? data.validation_fraction : 0;
    for (StreamSlice& slice : train) {
      StreamSlice held = hold_out(slice, share, data.test_fraction);
      if (share > 0) validation.push_back(std::move(held));
    }
    require_sample(train, "training", "Give more data, or lower model.seq_length.");
    if (!validation_files.empty()) validation = open(validation_files, Split::Validation);
    require_sample(validation, "validation",
                   share > 0 ? "Raise data.validation_fraction, or give data.validation."
                             : "Give more data, or lower model.seq_length.");

    Corpus corpus;
    for (const StreamSlice& slice : train) corpus.source.append(slice.stream->source());
    corpus.trains_on_examples = corpus.source.examples > 0;
    for (const StreamSlice& slice : validation) corpus.source.append(slice.stream->source());
    corpus.train = make_dataset(train, config_, mix(config_.seed, kEpochOrder), observer_);
    if (!validation.empty()) corpus.validation = make_dataset(validation, config_, std::nullopt, observer_);
    return corpus;
  }

  // Shortens `train` and returns the validation part of what it lost.
  StreamSlice hold_out(StreamSlice& train, double validation_share, double test_share) const {
    if (train.name == kSynthetic) {
      const TokenStreamPtr own = synthetic(Split::Validation);
      return {train.name, own, 0, own->size(), train.weight};
    }
    StreamSlice held = train;
    held.end = boundary_before(train, tokens_before(train.size(), test_share));
    held.begin = tokens_before(train.size(), validation_share + test_share);
    if (validation_share > 0 && keeps_examples_whole(train, config_.data))
      held.begin = std::min(held.begin, std::max<int64_t>(held.end - 1, 0));
    held.begin = train.end = boundary_before(train, held.begin);
    held.name = std::string(kHeldOutPrefix) + train.name;
    return held;
  }

  // `position` itself, or the start of the example that it would cut in two.
  int64_t boundary_before(const StreamSlice& slice, int64_t position) const {
    if (position == slice.stream->size() || !keeps_examples_whole(slice, config_.data)) return position;
    const bool is_example = config_.data.packing != Packing::Auto || slice.stream->example_at(position);
    return is_example ? slice.stream->document_at(position).begin : position;
  }

  void require_sample(const std::vector<StreamSlice>& slices, std::string_view use,
                      std::string_view advice) const {
    const int64_t length = config_.model.seq_length;
    for (const StreamSlice& slice : slices) {
      if (keeps_examples_whole(slice, config_.data)) {
        if (slice.size() > 0) continue;
        throw InputError("{} has no example left for {}. Give more examples, or hold out a smaller share.",
                         slice.name, use);
      }
      if (slice.size() > length) continue;
      throw InputError(
          "{} is too short: it has {} for {}, and one sample needs {} (model.seq_length {} + 1). {}",
          slice.name, plural(slice.size(), "token"), use, format_count(length + 1), length, advice);
    }
  }

  TokenStreamPtr synthetic(Split split) const {
    const bool train = split == Split::Train;
    const int64_t samples = train ? kSyntheticTrainSamples : kSyntheticValidationSamples;
    return synthetic_stream(samples * config_.model.seq_length + 1, encoding_.vocab_size,
                            mix(config_.seed, train ? kSyntheticTrain : kSyntheticValidation));
  }

  const Config& config_;
  const DataObserver& observer_;
  Encoding encoding_;
  Cache cache_;
};

}  // namespace

Corpus open_corpus(const Config& config, const Tokenizer& tokenizer, const DataObserver& observer,
                   std::string_view resumed) {
  std::set<std::string> said;  // A file may be opened more than once.
  const auto say_once = [&](const std::string& line) {
    if (said.insert(line).second) observer.notify(line);
  };
  const DataObserver once{say_once, observer.progress};
  try {
    return CorpusOpener(config, tokenizer, Unreadable::Refuse, once).open_corpus(resumed);
  } catch (const UnreadableData&) {
    if (resumed.empty()) throw;
    Corpus corpus = CorpusOpener(config, tokenizer, Unreadable::Skip, once).open_corpus(resumed);
    if (corpus.train->fingerprint() != resumed && corpus.former_fingerprint != resumed) throw;
    return corpus;
  }
}

std::shared_ptr<const BlendedDataset> open_evaluation_data(const Config& config, const Tokenizer& tokenizer,
                                                           const DataObserver& observer) {
  CorpusOpener opener(config, tokenizer, Unreadable::Refuse, observer);
  return opener.samples_to_score(opener.open(opener.list(Split::Validation), Split::Validation));
}

std::shared_ptr<const BlendedDataset> open_held_out_data(const Config& config, const Tokenizer& tokenizer,
                                                         const DataObserver& observer,
                                                         std::string_view trained_on) {
  CorpusOpener opener(config, tokenizer, Unreadable::Refuse, observer);
  return opener.samples_to_score(config.data.validation.empty() ? opener.open_held_out_share(trained_on)
                                                                : opener.open_validation_files());
}

std::vector<std::string> validation_source_names(const BlendedDataset& data) {
  std::vector<std::string> names;
  for (const BlendState::Source& source : data.state().sources) {
    std::string path =
        source.name.substr(source.name.starts_with(kHeldOutPrefix) ? kHeldOutPrefix.size() : 0);
    path.erase(path.find_last_not_of('/') + 1);
    if (path.size() > kLongestSourceName) path.replace(0, path.size() - kLongestSourceName, "...");
    path = printable(path);
    std::string name = path;
    for (int copy = 2; std::ranges::count(names, name) > 0; ++copy) name = fmt::format("{}-{}", path, copy);
    names.push_back(name);
  }
  return names;
}

DataSurvey survey_data(const Config& config, const Tokenizer& tokenizer, const DataObserver& observer) {
  CorpusOpener opener(config, tokenizer, Unreadable::Refuse, observer);
  DataSurvey survey;
  for (const StreamSlice& slice : opener.open(opener.list(Split::Train), Split::Train)) {
    survey.tokens += slice.size();
    survey.source.append(slice.stream->source());
    for (int64_t at = 0; at < slice.end && slice.stream->source().examples > 0;) {
      const TokenSpan document = slice.document_at(at);
      if (slice.stream->example_at(at))
        survey.longest_example = std::max(survey.longest_example, document.size());
      at = document.end;
    }
  }
  return survey;
}

void tokenize_file(const std::filesystem::path& file, const Tokenizer& tokenizer,
                   const DataObserver& observer, const std::function<void(std::span<const Token>)>& emit) {
  std::error_code unknown;
  const auto bytes = static_cast<int64_t>(std::filesystem::file_size(file, unknown));
  Meter meter(observer, "tokenizing " + file.string(), unknown ? 0 : bytes);
  const InputFile input{file};
  encode_files(
      {&input, 1}, {tokenizer, record_fields({}), {}, std::numeric_limits<Token>::max()}, meter,
      [&](const EncodedChunk& chunk) { emit(chunk.tokens); },
      [&](const FileNote& note) { observer.notify(file.string() + note.text); });
}

}  // namespace baton
