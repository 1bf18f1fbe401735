#include <algorithm>
#include <array>
#include <charconv>

#include "base/wording.h"
#include "configs/dialects/neox.h"
#include "configs/keys/field.h"

namespace baton {
namespace {

void translate_blend(SettingTree& tree, const std::string& part, std::string_view key) {
  const auto paths = tree.take(part + "_data_paths");
  const auto weights = tree.take(part + "_data_weights");
  if (!paths) {
    if (weights) tree.notices.no_effect(*weights, fmt::format("without {}_data_paths", part));
    return;
  }
  const auto sources = value_of<std::vector<DataSource>>(*paths);
  const auto shares = weights ? value_of<std::vector<double>>(*weights, kNonNegative)
                              : std::vector<double>(sources.size(), 1);
  if (shares.size() != sources.size()) {
    throw weights->must_be(fmt::format("a list of {} weights, one for each path", sources.size()));
  }
  std::vector<DataSource> blend;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (shares[i] > 0) blend.push_back({sources[i].path, sources.size() > 1 ? shares[i] : 0});
  }
  tree.set(*paths, key, field_json(&blend));
}

// The shares of training, validation and test data in "969, 30, 1".
std::array<double, 3> read_split(const Setting& split) {
  std::string text = split.json;
  std::ranges::replace_if(
      text, [](char c) { return std::string_view("\"[],/").find(c) != std::string_view::npos; }, ' ');
  const std::vector<std::string_view> pieces = split_at(text, ' ');
  std::array<double, 3> shares{};
  bool good = pieces.size() <= shares.size();
  for (size_t i = 0; good && i < pieces.size(); ++i) {
    const auto [rest, error] =
        std::from_chars(pieces[i].data(), pieces[i].data() + pieces[i].size(), shares[i]);
    good = error == std::errc() && rest == pieces[i].end() && kNonNegative.holds(shares[i]);
  }
  if (!good || shares[0] == 0)
    throw split.must_be(R"(the shares of training, validation and test data, like "969, 30, 1")");
  const double sum = shares[0] + shares[1] + shares[2];
  for (double& share : shares) share /= sum;
  return shares;
}

}  // namespace

void translate_neox_data(SettingTree& tree) {
  const auto no_validation = tree.take_value("eval_iters", "0");
  tree.rename("eval_iters", "eval_steps");
  if (no_validation) {
    if (const auto paths = tree.take("valid_data_paths"))
      tree.notices.no_effect(*paths, "because eval_iters is 0");
  }
  const Setting* blend = tree.find("train_data_paths");
  const int blend_layer = blend != nullptr ? blend->layer : -1;
  translate_blend(tree, "train", "data.train");
  translate_blend(tree, "valid", "data.validation");

  const auto path = tree.take("data_path");
  const auto split = tree.take("split");
  if (path) tree.set(*path, "data.train", path->json);
  if (blend_layer > (path ? path->layer : -1)) {
    if (split) tree.notices.no_effect(*split, "with train_data_paths");
    return;
  }
  if (!path && !split) return;
  if (path && blend_layer >= 0) tree.set(*path, "data.validation", "null");
  const auto [train, validation, test] = read_split(split ? *split : Setting{.json = "[969,30,1]"});
  const auto put = split ? &SettingTree::set : &SettingTree::imply;
  (tree.*put)(split ? *split : *path, "data.validation_fraction",
              fmt::to_string(no_validation ? 0 : validation));
  (tree.*put)(split ? *split : *path, "data.test_fraction",
              fmt::to_string(no_validation ? validation + test : test));
}

}  // namespace baton
