#include "configs/reading/unknown_keys.h"

#include <algorithm>

#include "base/wording.h"

namespace baton {
namespace {

// What other trainers call things.
constexpr std::pair<std::string_view, std::string_view> kSynonyms[] = {
    {"learning_rate", "optimizer.params.lr"},
    {"batch_size", "train_batch_size"},
    {"micro_batch_size", "train_micro_batch_size_per_gpu"},
    {"steps", "train_steps"},
    {"max_steps", "train_steps"},
    {"train_iters", "train_steps"},
    {"epochs", "train_epochs"},
    {"num_epochs", "train_epochs"},
    {"num_train_epochs", "train_epochs"},
    {"warmup_steps", "scheduler.params.warmup_num_steps"},
    {"max_grad_norm", "gradient_clipping"},
    {"precision", "bf16.enabled"},
    {"dropout", "model.hidden_dropout"},
    {"layers", "model.num_layers"},
    {"n_layer", "model.num_layers"},
    {"num_hidden_layers", "model.num_layers"},
    {"n_embd", "model.hidden_size"},
    {"n_head", "model.num_attention_heads"},
    {"num_heads", "model.num_attention_heads"},
    {"num_key_value_heads", "model.num_kv_heads"},
    {"max_position_embeddings", "model.max_positions"},
    {"tie_word_embeddings", "model.tie_embeddings"},
    {"rope_theta", "model.rotary_base"},
    {"num_local_experts", "model.moe.num_experts"},
    {"num_experts_per_tok", "model.moe.top_k"},
    {"router_aux_loss_coef", "model.moe.aux_loss_weight"},
    {"model_parallel_size", "tensor_parallel.size"},
    {"tensor_parallel_size", "tensor_parallel.size"},
    {"ep_size", "expert_parallel.size"},
};

std::string_view leaf_of(std::string_view key) { return key.substr(key.rfind('.') + 1); }
std::string_view prefix_of(std::string_view key) { return key.substr(0, key.rfind('.') + 1); }

bool matches(std::string_view key, std::string_view name) {
  return key == name || (name.ends_with(".*") && key.starts_with(prefix_of(name)));
}

// Every name and every section above one.
std::vector<std::string_view> paths_of(const std::vector<std::string_view>& names) {
  std::vector<std::string_view> paths;
  for (const std::string_view name : names) {
    for (size_t end = 1; end <= name.size(); ++end) {
      const std::string_view path = name.substr(0, end);
      const bool whole = end == name.size() || name[end] == '.';
      if (whole && !path.ends_with('*') && std::ranges::count(paths, path) == 0) paths.push_back(path);
    }
  }
  return paths;
}

std::string children_of(std::string_view prefix, const std::vector<std::string_view>& paths) {
  std::vector<std::string> children;
  for (const std::string_view path : paths) {
    if (prefix_of(path) == prefix) children.emplace_back(leaf_of(path));
  }
  return listed(children, "and");
}

std::string suggestion(std::string_view unknown, const std::vector<std::string_view>& paths) {
  std::string_view best;
  size_t least = SIZE_MAX;
  for (const std::string_view path : paths) {
    const auto distance = slip_distance(leaf_of(unknown), leaf_of(path));
    if (!distance) continue;
    // A misspelt name in the right section is the likeliest mistake. Next comes a right name in the wrong
    // section, and last both at once.
    const size_t cost = prefix_of(path) == prefix_of(unknown) ? 2 * *distance : 3 + 4 * *distance;
    if (cost < least) std::tie(least, best) = std::pair(cost, path);
  }
  for (const auto& [synonym, key] : kSynonyms) {
    if (least > 2 && leaf_of(unknown) == synonym) best = key;
  }
  if (!best.empty()) return fmt::format("Did you mean \"{}\"?", best);
  const std::string children =
      unknown.find('.') == std::string_view::npos ? "" : children_of(prefix_of(unknown), paths);
  return children.empty() ? "docs/config.md lists the keys." : fmt::format("That section has {}.", children);
}

// Whether a later null removes `setting`, or it is the null that removes an earlier one.
bool is_removed(const Setting& setting, const SettingTree& tree) {
  const auto removes = [](const Setting& null, const Setting& value) {
    return null.json == "null" && null.layer > value.layer &&
           (null.key == value.key || is_inside(value.key, null.key));
  };
  return std::ranges::any_of(
      tree.all(), [&](const Setting& other) { return removes(other, setting) || removes(setting, other); });
}

}  // namespace

void refuse_unknown_keys(const SettingTree& tree, const std::vector<std::string_view>& names) {
  for (const Setting& setting : tree.all()) {
    const std::string& key = setting.key;
    if (std::ranges::any_of(names, [&](std::string_view name) { return matches(key, name); })) continue;
    if (is_removed(setting, tree)) continue;
    const std::vector<std::string_view> paths = paths_of(names);
    const auto is_path = [&](std::string_view path) { return std::ranges::count(paths, path) > 0; };
    if (is_path(key)) {
      if (setting.json == "null" || setting.json == "{}") continue;
      const auto first =
          std::ranges::find_if(names, [&](std::string_view name) { return is_inside(name, key); });
      throw setting.must_be(
          fmt::format("a section, with keys such as \"{}\"", first->substr(key.size() + 1)));
    }

    size_t end = key.find('.');  // Of the first part of the path that is wrong.
    while (end != std::string::npos && is_path(std::string_view(key).substr(0, end)))
      end = key.find('.', end + 1);
    const std::string unknown = key.substr(0, end);
    const size_t rest = key.size() - unknown.size();
    const std::string typed = excerpt(setting.spelling.substr(0, setting.spelling.size() - rest));
    throw InputError("{}: \"{}\" is not a key. {}{}", setting.origin, typed, suggestion(unknown, paths),
                     setting.origin == "--set" ? "" : fmt::format(" --set {}=null removes it.", typed));
  }
}

}  // namespace baton
