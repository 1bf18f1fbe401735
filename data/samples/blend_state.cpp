#include "data/samples/blend_state.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "data/samples/order.h"
#include "data/sources/remote.h"

namespace baton {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlendState::Source, name, digest, samples, weight, shuffle, consumed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BlendState, sources, start, seq_length)

namespace {

using Source = BlendState::Source;

// Weights of 70 and 30 are the same blend as 0.7 and 0.3.
bool is_same_blend(const BlendState& a, const BlendState& b) {
  const std::vector<double> weights = a.weights();
  if (a.seq_length != b.seq_length || weights.size() != b.weights().size()) return false;
  const Blend first(weights);
  const Blend second(b.weights());
  for (size_t i = 0; i < weights.size(); ++i) {
    if (a.sources[i].digest != b.sources[i].digest || a.sources[i].samples != b.sources[i].samples ||
        std::abs(first.share(i) - second.share(i)) > 1e-12)
      return false;
  }
  return true;
}

// The sources with the counts that they have reached at `position`, in samples of `seq_length`. Their weights
// are set to 0.
std::vector<Source> sources_at(const BlendState& state, int64_t position, int64_t seq_length) {
  std::vector<Source> sources = state.sources;
  const std::vector<int64_t> picks = Blend(state.weights()).counts(position - state.start);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (i < picks.size()) sources[i].consumed += picks[i];
    sources[i].consumed = sources[i].consumed * state.seq_length / seq_length;
    sources[i].weight = 0;
  }
  return sources;
}

bool has_same_tokens(const Source& earlier, const Source& source) { return earlier.digest == source.digest; }

// A file that was corrected in place and has as many samples as before is shuffled as before.
bool has_same_path(const Source& earlier, const Source& source) {
  std::error_code absent;
  return (earlier.digest.empty() || earlier.samples == source.samples) &&
         (earlier.name == source.name || std::filesystem::equivalent(earlier.name, source.name, absent));
}

bool has_same_tokens_and_name(const Source& earlier, const Source& source) {
  return has_same_tokens(earlier, source) && earlier.name == source.name;
}

}  // namespace

std::vector<double> BlendState::weights() const {
  std::vector<double> weights;
  for (const Source& source : sources) {
    if (source.weight > 0) weights.push_back(source.weight);
  }
  return weights;
}

int64_t BlendState::epoch() const {
  int64_t samples = 0;
  for (const Source& source : sources) samples += source.weight > 0 ? source.samples : 0;
  return samples;
}

int64_t BlendState::consumed_before(int64_t position) const {
  int64_t samples = position - start;
  for (const Source& source : sources) samples += source.consumed;
  return samples;
}

BlendState continue_blend(const BlendState& earlier, BlendState fresh, int64_t position) {
  if (is_same_blend(earlier, fresh)) {
    BlendState same = earlier;
    for (size_t i = 0; i < fresh.sources.size(); ++i) same.sources[i].name = fresh.sources[i].name;
    return same;
  }

  // Match the present sources to the earlier ones, by the most reliable test first. Each earlier source is
  // matched at most once.
  std::vector<Source> unmatched = sources_at(earlier, position, fresh.seq_length);
  std::vector<bool> is_matched(fresh.sources.size());
  for (const auto matches : {has_same_tokens_and_name, has_same_tokens, has_same_path}) {
    for (size_t i = 0; i < fresh.sources.size(); ++i) {
      if (is_matched[i]) continue;
      Source& source = fresh.sources[i];
      const auto found = std::ranges::find_if(unmatched, [&](const Source& s) { return matches(s, source); });
      if (found == unmatched.end()) continue;
      source.shuffle = found->shuffle;
      source.consumed = found->consumed;
      is_matched[i] = true;
      unmatched.erase(found);
    }
  }
  uint64_t next_shuffle = earlier.sources.size();
  for (size_t i = 0; i < fresh.sources.size(); ++i) {
    if (!is_matched[i]) fresh.sources[i].shuffle = next_shuffle++;
  }
  fresh.sources.insert(fresh.sources.end(), unmatched.begin(), unmatched.end());
  fresh.start = position;
  return fresh;
}

BlendState infer_blend(const Config& earlier, const std::string& fingerprint, const BlendedDataset& data) {
  const std::vector<DataSource>& listed = earlier.data.train;
  BlendState named{.seq_length = earlier.model.seq_length};
  for (const DataSource& source : listed) {
    if (source.weight == 0) continue;
    named.sources.push_back(
        {.name = source_label(source.path), .weight = source.weight, .shuffle = named.sources.size()});
  }
  if (named.sources.empty())  // Sources without weights form one stream.
    named.sources.push_back({.name = listed.size() == 1 ? source_label(listed[0].path) : "", .weight = 1});
  if (named.sources.size() != data.state().sources.size()) return named;

  // If the present sources give that fingerprint at the earlier weights, they are the earlier sources.
  BlendState known = data.state();
  known.seq_length = named.seq_length;
  for (size_t i = 0; i < known.sources.size(); ++i) known.sources[i].weight = named.sources[i].weight;
  return data.with_state(known)->fingerprint() == fingerprint ? known : named;
}

std::string to_json(const BlendState& state) {
  return nlohmann::json(state).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

BlendState parse_blend_state(const std::string& json) { return nlohmann::json::parse(json); }

}  // namespace baton
