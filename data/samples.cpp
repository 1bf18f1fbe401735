#include "data/samples.h"

#include <algorithm>
#include <cmath>

#include "base/checksum.h"
#include "base/units.h"
#include "data/order.h"

namespace baton {
namespace {

// Fills the rows from the `length` + 1 tokens at `first`, and pads the rest.
void read_sample(const TokenStream& stream, int64_t first, int64_t length, const SampleRows& rows) {
  stream.read(first, rows.inputs.first(length));
  stream.read(first + 1, rows.targets.first(length));
  std::ranges::fill(rows.inputs.subspan(length), 0);
  std::ranges::fill(rows.targets.subspan(length), kIgnoredTarget);

  // Token `at` of the sample is input `at` and target `at - 1`.
  for (int64_t at = 0; at <= length;) {
    const Document document = stream.document_at(first + at);
    const int64_t end = std::min(document.end - first, length + 1);
    for (int64_t i = std::max<int64_t>(at, 1); i < std::min(document.counted_from - first, end); ++i) {
      rows.targets[i - 1] = kIgnoredTarget;
    }
    if (!rows.document_starts.empty()) {
      const auto stop = end > length ? rows.document_starts.end() : rows.document_starts.begin() + end;
      std::fill(rows.document_starts.begin() + at, stop, static_cast<int32_t>(at));
    }
    at = end;
  }
}

class Samples final : public BlendedDataset {
 public:
  Samples(std::vector<StreamSlice> slices, BlendState state, int64_t seq_length, std::optional<uint64_t> seed)
      : slices_(std::move(slices)), state_(std::move(state)), seq_length_(seq_length), seed_(seed) {}

  int64_t size() const override { return size_; }
  const BlendState& state() const override { return state_; }

  std::shared_ptr<const BlendedDataset> with_state(BlendState state) const override {
    return std::make_shared<Samples>(slices_, std::move(state), seq_length_, seed_);
  }

  // Training never goes back before the blend's start. A position there still gives some sample, for trials.
  void read(int64_t position, const SampleRows& rows) const override {
    const Blend::Pick pick = blend_.pick(position < state_.start ? position : position - state_.start);
    const StreamSlice& slice = slices_[pick.source];
    const BlendState::Source& source = state_.sources[pick.source];
    const int64_t consumed = source.consumed + pick.position;
    int64_t sample = consumed % source.samples;
    if (seed_)
      sample = permute(sample, source.samples, mix(mix(*seed_, source.shuffle), consumed / source.samples));
    read_sample(*slice.stream, slice.begin + sample * seq_length_, std::min(seq_length_, slice.size() - 1),
                rows);
  }

  std::string describe() const override {
    constexpr size_t kShown = 4;
    std::string names;
    int64_t tokens = 0;
    for (size_t i = 0; i < slices_.size(); ++i) {
      tokens += slices_[i].size();
      if (i < kShown) names += (i == 0 ? "" : ", ") + slices_[i].name;
      if (i < kShown && slices_.size() > 1) names += fmt::format(" ({:.3g}%)", 100 * blend_.share(i));
    }
    if (slices_.size() > kShown) names += fmt::format(" and {} more", slices_.size() - kShown);
    return fmt::format("{}: {}, {}", names, plural(tokens, "token"), plural(size_, "sample"));
  }

  std::string fingerprint() const override {
    Checksum checksum;
    for (size_t i = 0; i < slices_.size(); ++i) {
      checksum.add_fields(static_cast<int64_t>(slices_[i].stream->digest().value()));
      checksum.add_fields(slices_[i].begin, slices_[i].end, std::llround(blend_.share(i) * 1e9));
    }
    return checksum.text128();
  }

 private:
  std::vector<StreamSlice> slices_;
  BlendState state_;
  Blend blend_{state_.weights()};
  int64_t size_ = state_.epoch();
  int64_t seq_length_;
  std::optional<uint64_t> seed_;
};

}  // namespace

std::shared_ptr<const BlendedDataset> make_dataset(std::vector<StreamSlice> slices, int64_t seq_length,
                                                   std::optional<uint64_t> seed) {
  BlendState state{.seq_length = seq_length};
  for (const StreamSlice& slice : slices) {
    Checksum digest;
    digest.add_fields(static_cast<int64_t>(slice.stream->digest().value()), slice.begin, slice.end);
    state.sources.push_back({.name = slice.name,
                             .digest = digest.text128(),
                             .samples = std::max<int64_t>(1, (slice.size() - 1) / seq_length),
                             .weight = slice.weight,
                             .shuffle = state.sources.size()});
  }
  return std::make_shared<Samples>(std::move(slices), std::move(state), seq_length, seed);
}

}  // namespace baton
