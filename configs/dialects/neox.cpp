#include "configs/dialects/neox.h"

#include <algorithm>

#include "base/wording.h"
#include "configs/keys/field.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

void translate_precision(SettingTree& tree) {
  if (const auto type = tree.take("fp16.type");
      type && neox_word(*type, "fp16 float16=fp16 bfloat16=bf16") == "bf16") {
    tree.rename("fp16.enabled", "bf16.enabled");
  }
  if (const auto precision = tree.take("precision")) {
    const std::string chosen = neox_word(*precision, "fp32 fp16 bfloat16=bf16 bf16");
    for (const std::string name : {"fp16", "bf16"})
      tree.set(*precision, name + ".enabled", name == chosen ? "true" : "false");
  }
}

void translate_optimizer(SettingTree& tree, const DialectFiles& files) {
  const Setting* found = tree.find("optimizer.type");
  if (found == nullptr) return;
  const Setting type = *found;
  const std::string name = lower_case(type.json);
  if (name == R"("cpu_adam")" || name == R"("cpu_torch_adam")") {
    tree.take(type.key);
    tree.set(type, type.key, R"("Adam")");
  }
  // This is torch.optim.Adam, which adds the weight decay to the gradient.
  if (name == R"("cpu_torch_adam")") tree.imply(type, "optimizer.params.adam_w_mode", "false");

  // GPT-NeoX uses DeepSpeed's Lion only under ZeRO. Its own has the betas of the paper.
  const bool has_zero = std::ranges::any_of(tree.all(), [&](const Setting& setting) {
    return files.hold(setting) && setting.key == "zero_optimization.stage" && setting.json != "0";
  });
  if (name == R"("lion")" && files.hold(type) && !has_zero)
    tree.imply(type, "optimizer.params.betas", "[0.9,0.99]");
}

void translate_training(SettingTree& tree) {
  if (const auto fraction = tree.take("lr_decay_fraction")) {
    const Setting* steps = tree.find("train_steps");
    if (tree.stated("scheduler.params.total_num_steps")) {
      tree.notices.no_effect(*fraction, "because lr_decay_iters is given");
    } else if (steps != nullptr) {
      const double total = value_of<double>(*fraction, {0, 1e3}) * value_of<double>(*steps, kPositiveSteps);
      tree.set(*fraction, "scheduler.params.total_num_steps", fmt::to_string(static_cast<int64_t>(total)));
    } else if (fraction->json != "1") {
      throw missing_feature(*fraction, "a decay over part of a run measured in epochs",
                            "Give \"lr_decay_iters\" instead");
    }
  }
  if (const auto interval = tree.take("log_interval")) {
    const Setting* other = tree.find("steps_per_print");
    if (other == nullptr || other->layer < interval->layer) {
      tree.set(*interval, "steps_per_print", interval->json);
    } else if (other->json != interval->json) {
      tree.notices.no_effect(*interval, "because steps_per_print is given");
    }
  }
  if (const auto stages = tree.take("pipe_parallel_size"))
    tree.set(*stages, "pipeline.stages", stages->json == "0" ? "1" : stages->json);
  if (const auto on = tree.take("checkpoint_activations")) {
    tree.set(*on, "activation_checkpointing.mode", value_of<bool>(*on) ? R"("always")" : R"("never")");
  }
}

void translate_save_steps(SettingTree& tree) {
  if (const auto scale = tree.take("checkpoint_scale"); scale && neox_word(*scale, "linear log") == "log") {
    throw missing_feature(*scale, "checkpoints on a log scale",
                          "Set it to linear, and checkpoint_factor to the steps between checkpoints");
  }
  tree.rename("checkpoint_factor", "checkpoint.interval");

  const auto extra = tree.take("extra_save_iters");
  if (!extra) return;
  const auto steps_of = [&](std::string_view key, int64_t otherwise) {
    const Setting* setting = tree.find(key);
    return setting != nullptr ? value_of<int64_t>(*setting, kSteps) : otherwise;
  };
  const int64_t interval = steps_of("checkpoint.interval", CheckpointConfig{}.interval);
  const int64_t last = steps_of("train_steps", INT64_MAX);
  for (const int64_t step : value_of<std::vector<int64_t>>(*extra, kSteps)) {
    if (step >= last || (step > 0 && interval > 0 && step % interval == 0)) continue;
    throw missing_feature(*extra, fmt::format("saves at listed steps, so step {} would not be saved", step),
                          extra->removal());
  }
  tree.notices.no_effect(*extra, "because those steps are saved anyway");
}

void translate_folders(SettingTree& tree) {
  if (const auto step = tree.take("iteration")) {
    tree.set(*step, "checkpoint.resume_from",
             fmt::format(R"("global_step{}")", value_of<int64_t>(*step, kSteps)));
  }

  const auto load = tree.take("load");
  const auto finetune = tree.take("finetune");
  const bool weights_only = finetune && value_of<bool>(*finetune);
  const bool has_start = tree.stated("init_from");
  const auto is_load = [&](const Setting& setting) {
    return (setting.key == "save" || setting.key == "output_dir") && setting.json == load->json;
  };
  const bool elsewhere = load && std::ranges::none_of(tree.all(), is_load);
  tree.rename("save", "output_dir");
  if (elsewhere && (weights_only || has_start)) {
    tree.set(*load, "init_from", load->json);
  } else if (elsewhere) {
    throw missing_feature(
        *load, "resuming from another folder than it saves in",
        "Make it the same as \"save\", or set \"finetune\" to start from that model's weights");
  } else if (weights_only && !has_start && load) {
    throw missing_feature(
        *finetune, "a fresh start from the weights in the folder that it saves in",
        "Give \"save\" another folder, or set \"finetune\" to false to resume the run there");
  } else if (weights_only && !has_start) {
    tree.notices.overruled(*finetune, "unless \"load\" names a model, so the weights start at random");
  }
}

void translate_monitors(SettingTree& tree) {
  if (const auto folder = tree.take("tensorboard_dir")) {
    const bool on = folder->json != R"("")";
    const Setting* enabled = tree.find("tensorboard.enabled");
    if (enabled != nullptr && enabled->layer == folder->layer) {
      tree.notices.no_effect(*folder, "because a tensorboard section is given");
    } else {
      tree.set(*folder, "tensorboard.enabled", on ? "true" : "false");
      if (on) tree.set(*folder, "tensorboard.output_path", folder->json);
    }
  }
}

// Defaults are implied only for the part of a run that the files define: local_setup.yml alone implies none.
void imply_defaults(SettingTree& tree, const DialectFiles& files) {
  const auto imply = [&](std::string_view key, std::string_view json) {
    tree.imply(files.last(), key, json);
  };
  const bool training = std::ranges::any_of(tree.all(), [&](const Setting& setting) {
    return files.hold(setting) && (setting.key == "train_steps" || is_inside(setting.key, "optimizer") ||
                                   is_inside(setting.key, "scheduler"));
  });
  if (training) {
    imply("optimizer.type", R"("Adam")");
    imply("optimizer.params.weight_decay", "0.1");
    imply("scheduler.type", R"("AnnealingLR")");
    imply("eval_interval", "1000");
    imply("eval_steps", "100");
    imply("checkpoint.keep", "0");
  }
  if (training || files.define_model(tree))
    tree.notices.add(files.names() + ": read as GPT-NeoX's config, with its defaults for absent keys.");
}

}  // namespace

std::string neox_word(const Setting& setting, std::string_view words) {
  std::vector<std::string_view> supported;
  for (const std::string_view entry : split_at(words, ' ')) {
    if (!entry.ends_with('=')) supported.push_back(entry.substr(0, entry.find('=')));
  }
  for (const std::string_view entry : split_at(words, ' ')) {
    const std::string_view theirs = entry.substr(0, entry.find('='));
    if (setting.json != json_string(theirs)) continue;
    if (entry.ends_with('=')) throw missing_feature(setting, theirs, "Use " + listed(supported, "or"));
    return std::string(entry.substr(entry.find('=') + 1));
  }
  throw setting.must_be(listed(supported, "or"));
}

void translate_neox(SettingTree& tree, const DialectFiles& files) {
  imply_defaults(tree, files);
  translate_neox_model(tree, files);
  translate_neox_experts(tree, files);
  translate_neox_tokenizer(tree, files);
  translate_neox_data(tree);
  translate_precision(tree);
  translate_optimizer(tree, files);
  translate_training(tree);
  translate_save_steps(tree);
  translate_folders(tree);
  translate_monitors(tree);
}

}  // namespace baton
