#include "layers/parallel/parameter_shard.h"

#include <random>

#include "tests/support/support.h"

namespace baton {
namespace {

bool falls_to(const GroupRank& share, int64_t index, int64_t items) {
  return items * share.index / share.count <= index && index < items * (share.index + 1) / share.count;
}

// Decides for each element of a three-dimensional parameter, from its coordinates.
std::vector<int64_t> held_positions(const ParameterSpec& parameter, const ModelParallelRank& mp_rank) {
  const std::vector<int64_t>& shape = parameter.shape;
  std::vector<int64_t> positions;
  for (int64_t position = 0; position < parameter.elements(); ++position) {
    const std::vector<int64_t> at{position / shape[2] / shape[1], position / shape[2] % shape[1],
                                  position % shape[2]};
    bool held = !parameter.per_expert || falls_to(mp_rank.experts, at[0], shape[0]);
    if (parameter.split) {
      int64_t index = at[parameter.split->dimension];
      auto section = parameter.split->sections.begin();
      for (; index >= *section; ++section) index -= *section;
      held = held && falls_to(mp_rank.tensor, index, *section);
    }
    if (held) positions.push_back(position);
  }
  return positions;
}

TEST(ParameterShard, HoldsTheElementsThatItsSeatNames) {
  std::mt19937 random(7);
  const auto below = [&](int64_t limit) { return static_cast<int>(random() % limit); };
  for (int trial = 0; trial < 500; ++trial) {
    SCOPED_TRACE(trial);
    ParameterSpec parameter{.shape = {2 + below(5), 2 + below(6), 2 + below(6)}, .per_expert = below(2) == 0};
    if (below(4) > 0) {
      const int dimension = parameter.per_expert ? 1 + below(2) : below(3);
      const int64_t first = 1 + below(parameter.shape[dimension] - 1);
      parameter.split = TensorSplit{dimension, {first, parameter.shape[dimension] - first}};
    }
    const int tensor_size = 1 + below(4);
    const int expert_size = 1 + below(2);
    const ModelParallelRank mp_rank{{below(tensor_size), tensor_size}, {below(expert_size), expert_size}};
    const std::vector<int64_t> expected = held_positions(parameter, mp_rank);

    const ParameterShard parameter_shard(parameter, mp_rank);
    ASSERT_EQ(parameter_shard.elements(), std::ssize(expected));
    EXPECT_EQ(ParameterSpec{.shape = parameter_shard.shape()}.elements(), parameter_shard.elements());
    for (int64_t position = 0; position <= parameter.elements(); ++position)
      EXPECT_EQ(parameter_shard.elements_before(position),
                std::ranges::lower_bound(expected, position) - expected.begin());

    const int64_t middle = below(parameter_shard.elements() + 1);
    std::vector<int64_t> visited;
    for (const IndexRange range : {IndexRange{0, middle}, IndexRange{middle, parameter_shard.elements()}}) {
      parameter_shard.for_each_run(range, [&](int64_t offset, int64_t position, int64_t size) {
        EXPECT_EQ(offset, std::ssize(visited));
        for (int64_t i = 0; i < size; ++i) visited.push_back(position + i);
      });
    }
    EXPECT_EQ(visited, expected);
  }
}

}  // namespace
}  // namespace baton
