#include "engine/plan/muon_matrices.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <tuple>

namespace baton {
namespace {

const ParameterSpec kQkv{.shape = {96, 64}, .split = TensorSplit{0, {64, 16, 16}}};
const ParameterSpec kDown{.shape = {64, 256}, .split = TensorSplit{1}};
const ParameterSpec kExperts{.shape = {4, 64, 64}, .split = TensorSplit{1, {32, 32}}, .per_expert = true};

TEST(MuonMatrices, AreTheSectionsOfEachExpert) {
  const auto qkv = muon_matrices(kQkv, 2);
  ASSERT_EQ(qkv.size(), 3);
  EXPECT_EQ(std::tuple(qkv[2].offset, qkv[2].rows, qkv[2].columns), std::tuple(80 * 64, 16, 64));
  EXPECT_FALSE(qkv[2].expert_rank);
  EXPECT_EQ(muon_matrices(kDown, 2).size(), 1);
  const auto experts = muon_matrices(kExperts, 2);
  ASSERT_EQ(experts.size(), 8);
  EXPECT_EQ(std::tuple(experts[3].expert_rank, experts[4].expert_rank), std::tuple(0, 1));
}

TEST(MuonMatrices, AreEachDealtOnceAndEvenly) {
  for (const auto& [replicas, tensor_size, expert_size] :
       {std::tuple{1, 1, 1}, {3, 1, 1}, {2, 2, 2}, {8, 2, 4}}) {
    std::vector<MuonMatrix> matrices;
    for (int block = 0; block < 11; ++block) {
      for (const ParameterSpec& spec : {kQkv, kDown, kExperts}) {
        for (const MuonMatrix& matrix : muon_matrices(spec, expert_size)) matrices.push_back(matrix);
      }
    }
    const auto turns = deal_matrices(matrices, replicas, tensor_size, expert_size);
    std::set<std::tuple<int, int, int>> taken;
    std::vector<double> work(replicas * tensor_size);
    for (size_t i = 0; i < matrices.size(); ++i) {
      const auto [round, replica, tensor_rank] = turns[i];
      EXPECT_TRUE(taken.emplace(round, replica, tensor_rank).second);
      EXPECT_EQ(matrices[i].expert_rank.value_or(replica % expert_size), replica % expert_size);
      work.at(replica * tensor_size + tensor_rank) += matrices[i].operations();
    }
    const auto [least, most] = std::ranges::minmax(work);
    EXPECT_LE(most - least, muon_matrices(kDown, 1)[0].operations()) << replicas;
  }
}

}  // namespace
}  // namespace baton
