// Parameter groups and update rules, on one rank.

#include "engine/optim/optimizer.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include "engine/model.h"
#include "engine/optim/newton_schulz.h"
#include "engine/transport/mpi_transport.h"
#include "layers/kernels/cases.h"
#include "layers/kernels/cpu/cpu_kernels.h"

namespace baton {
namespace {

using at::Tensor;

// One layer with two matrices and a bias, which all start at 1, and whose gradients are 1, 2, 3 and so on.
class Groups : public ::testing::Test {
 protected:
  Groups() {
    config_.batch = {.global = 1, .micro = 1, .accumulation = 1, .gradient_groups = 1};
    config_.optimizer = {.type = OptimizerType::Sgd, .weight_decay = 0.5};
  }

  const FlatParameter& step() {
    const Initializer one{Initializer::Kind::Constant, 1};
    const std::vector<LayerSpec> specs{{.name = "layer",
                                        .parameters = {{"up.weight", {2, 2}, one},
                                                       {"down.weight", {1, 2}, one},
                                                       {"down.bias", {1}, one, false}},
                                        .cost = {1, 1, 1},
                                        .build = [](const auto&, const auto&) { return nullptr; }}};
    const Hardware hardware{.kernels = std::make_shared<Kernels>(),
                            .connect = [](const Communicator& ranks, const auto&) {
                              return mpi_transport(ranks, /*strict=*/false);
                            }};
    model_.emplace(config_, hardware, Placement{specs, make_plan(config_, specs, 1, [](const auto&) {})},
                   Communicator(activity_), &config_.optimizer);
    model_->initialize(0);
    Optimizer(model_->weights(), model_->mesh(), hardware)
        .step({.rates = {0.125, 0.9, 0.999}}, {at::arange(1, 8, at::kFloat)});
    return model_->weights().flat().front();
  }

  static std::vector<float> values_of(const Tensor& flat) {
    return {flat.data_ptr<float>(), flat.data_ptr<float>() + flat.numel()};
  }

  Config config_;
  Activity activity_;
  std::optional<Model> model_;
};

TEST_F(Groups, GiveEachParameterItsOwnRuleRateAndState) {
  config_.optimizer.groups = {{.match = "down.w*", .type = OptimizerType::Lion, .weight_decay = 0},
                              {.match = "down.*", .lr_scale = 2}};
  const FlatParameter& flat = step();
  // SGD gives 1 - (g + 0.5) / 8, Lion gives 1 - 1 / 8, and the bias has no decay: 1 - 2 x 7 / 8.
  EXPECT_EQ(values_of(flat.values),
            (std::vector<float>{0.8125, 0.6875, 0.5625, 0.4375, 0.875, 0.875, -0.75}));
  EXPECT_TRUE(flat.state[0].empty() && flat.state[2].empty());
  EXPECT_EQ(flat.state[1].at(0).numel(), 2);
  EXPECT_EQ(model_->plan().memory[0].optimizer, 2 * 4);
}

TEST(NewtonSchulz, MatchesTheTextbookIterationOnWideTallAndZeroMatrices) {
  for (const auto& [rows, columns] : {std::pair{70, 200}, {200, 70}, {1, 9}, {9, 1}}) {
    cases::Draw draw(rows, at::kFloat);
    const Tensor matrix = draw.floats({rows, columns}, 1e-3);
    Tensor x = matrix.to(at::kDouble) / matrix.norm();
    for (int step = 0; step < 5; ++step) {
      const Tensor a = x.mm(x.t());
      x = 3.4445 * x + (-4.7750 * a + 2.0315 * a.mm(a)).mm(x);
    }
    const Tensor zero = matrix * 0;
    for (const Tensor& t : {matrix, zero}) orthogonalize(t, {}, *cpu_kernels(), at::kFloat);
    EXPECT_LT(cases::relative_error(matrix, x * std::sqrt(std::max(1.0, 1.0 * rows / columns))), 2e-5)
        << rows;
    EXPECT_FALSE(zero.any().item<bool>());
  }
}

}  // namespace
}  // namespace baton
