// Cuts token streams into samples for next-token prediction, as GPT-2 and Megatron do. With a sequence length
// of S, sample j is the S + 1 tokens from position jS: the first S are the inputs, and the last S the
// targets. Samples run across the ends of documents, so none needs padding unless its whole source is too
// short.

#include "data/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checksum.h"
#include "base/units.h"
#include "data/order.h"

namespace baton {
namespace {

// Fills `document_starts` and `positions`, if they are wanted. Padding belongs to the last token's document.
void mark_documents(const TokenStream& stream, int64_t first, int64_t length, const SampleRows& rows) {
  for (int64_t begin = 0; begin < std::ssize(rows.inputs);) {
    int64_t end = stream.document_at(first + begin).end - first;
    if (end > length) end = std::ssize(rows.inputs);
    if (!rows.document_starts.empty())
      std::ranges::fill(rows.document_starts.subspan(begin, end - begin), static_cast<int32_t>(begin));
    if (!rows.positions.empty()) std::iota(rows.positions.begin() + begin, rows.positions.begin() + end, 0);
    begin = end;
  }
}

// Fills the rows from the `length` + 1 tokens at `first`, and pads the rest. Target i is the token after
// input i.
void read_sample(const TokenStream& stream, int64_t first, int64_t length, const SampleRows& rows) {
  stream.read(first, rows.inputs.first(length));
  stream.read(first + 1, rows.targets.first(length));
  std::ranges::fill(rows.inputs.subspan(length), 0);

  std::vector<uint8_t> loss_mask(rows.targets.size(), 0);
  stream.read_loss_mask(first + 1, std::span(loss_mask).first(length));
  for (size_t i = 0; i < loss_mask.size(); ++i) {
    if (loss_mask[i] == 0) rows.targets[i] = kIgnoredTarget;
  }
  if (!rows.document_starts.empty() || !rows.positions.empty()) mark_documents(stream, first, length, rows);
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

  // Training never reads a position before the blend's start. Trial steps may, and get some valid sample.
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
