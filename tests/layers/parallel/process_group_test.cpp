#include <ATen/ops/full.h>
#include <gtest/gtest.h>

#include <array>

#include "layers/kernels/kernels.h"
#include "layers/parallel/vocab_parallel_loss.h"
#include "tests/layers/harness.h"
#include "tests/layers/parallel/threads.h"

namespace baton::testing {
namespace {

using at::Tensor;

// In fp32, only the order from left to right gives 0.5.
constexpr std::array kTerms{1.f, 1e8f, -1e8f, 0.5f};

Tensor term_of(int rank) { return at::full({6}, kTerms[rank], at::kFloat); }

TEST(ProcessGroup, AllReducesInTheOrderOfTheRanks) {
  on_each_rank(4, 1, [](const PeerGroups& peers) {
    EXPECT_TRUE(peers.tensor.all_reduce("terms", term_of(peers.tensor.rank())).eq(0.5).all().item<bool>());
  });
}

TEST(Loss, GivesEachTargetsLogProbability) {
  const Tensor x = noise("x", {1, 300, 9});
  const Tensor w = noise("w", {23, 9});
  const Tensor targets = noise("targets", {1, 300}).mul(1e5).to(at::kLong).remainder(24).sub(1);
  const Tensor column = targets.view({-1, 1});
  const Tensor expected = x[0].to(at::kDouble)
                              .mm(w.t().to(at::kDouble))
                              .log_softmax(1)
                              .gather(1, column.clamp_min(0))
                              .mul(column.ge(0));

  for (const auto& kernels : all_kernels()) {
    const LossOptions whole{.log_probabilities = x.new_ones({300}, at::kDouble)};
    kernels->head_loss(x, w, {}, targets, whole);
    EXPECT_TRUE(close(whole.log_probabilities, expected.view(-1), 1e-6)) << kernels->name();

    on_each_rank(2, 1, [&](const PeerGroups& peers) {
      const auto [begin, end] = peers.tensor.place().of(23);
      const LossOptions split{.log_probabilities = x.new_ones({300}, at::kDouble)};
      layers::vocab_parallel_loss(*kernels, peers.tensor, begin, x, w.slice(0, begin, end), {}, targets,
                                  split);
      EXPECT_TRUE(close(split.log_probabilities, expected.view(-1), 1e-6)) << kernels->name();
    });
  }
}

}  // namespace
}  // namespace baton::testing
