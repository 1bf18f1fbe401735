// The model file of GPT-NeoX as it was in early 2021. The other file of its pair is DeepSpeed's.

#include <filesystem>

#include "configs/dialects/dialect.h"
#include "configs/keys/field.h"

namespace baton {
namespace {

using enum KeyHandling;

constexpr ForeignKeys kKeys[] = {
    {Renamed, "n_layers", "model.num_layers"},
    {Renamed, "hidden_dim", "model.hidden_size"},
    {Renamed, "n_heads", "model.num_attention_heads"},
    {Renamed, "dim_head", "model.head_dim"},
    {Renamed, "seq_len dataset.seq_len", "model.seq_length"},
    {Renamed, "vocab_size", "model.vocab_size"},
    {Renamed, "dataset.train_path dataset.glob_pattern", "data.train"},
    {Renamed, "dataset.eval_path", "data.validation"},
    {Renamed, "dataset.seed", "seed"},
    {Renamed, "validate_every evaluate_every", "eval_interval"},
    {Renamed, "generate_every", "generate_interval"},
    {Renamed, "pipeline_num_stages", "pipeline.stages"},
    {Renamed, "activation_checkpoint_interval", "pipeline.activation_checkpoint_interval"},
    {Renamed, "checkpoint_dir", "output_dir"},
    {Renamed, "checkpoint_save_frequency", "checkpoint.interval"},
    {Renamed, "keep_n_latest_checkpoints", "checkpoint.keep"},

    {Translated, "dataset.name dataset.path",
     "enwik8 is the file at the path, or else the named set, split 90, 5, 5. Other sets need "
     "dataset.train_path."},
    {Translated, "tokenizer.type tokenizer.add_padding_token",
     "data.tokenizer openai-community/gpt2. Padding adds a row to the vocabulary."},
    {Translated, "num_epochs", "train_epochs, unless the same file has train_steps."},
    {Translated, "learning_rate batch_size train_batch_size",
     "The rate, micro-batch and batch, unless the DeepSpeed file gives them."},
    {Translated, "gradient_checkpointing", "activation_checkpointing.mode always."},

    {Hint, "dataset.shuffle_input_filenames", "samples are always shuffled, from the seed", "true"},
    {Hint, "dataset.mode dataset.train dataset.tokenizer pin_memory", kOwnLoader},
    {Hint, "eval_batch_size", "validation uses the training batch size"},
    {Hint, "save_rng load_rng", "random numbers follow from the seed and the step", "true"},
    {Hint, "wandb.watch_model", kOwnMonitors},

    {Missing, "tokenizer.from_pretrained", "an untrained GPT-2 tokenizer", "true"},
    {Missing, "dataset.pretokenized", "TFRecords of text", "true"},
    {Missing, "dataset.filetype", "other record formats", "\"tfrecords\""},
};

void translate_dataset(SettingTree& tree) {
  const auto name = tree.take("dataset.name");
  const auto path = tree.take("dataset.path");
  if (name && name->json == R"("enwik8")") {
    std::error_code ignored;
    const bool on_disk = path && std::filesystem::exists(value_of<std::string>(*path), ignored);
    tree.imply(*name, "data.train", on_disk ? path->json : name->json);
    if (!tree.stated("data.train") && path && !on_disk)
      tree.notices.no_effect(*path, "here: it does not exist, so enwik8 is fetched into the cache");
    for (const char* key : {"data.validation_fraction", "data.test_fraction"}) tree.imply(*name, key, "0.05");
  } else if (tree.stated("data.train")) {
    for (const auto& unused : {name, path}) {
      if (unused) tree.notices.no_effect(*unused, "here: the data is read from its path, and not fetched");
    }
  } else if (path) {
    tree.set(*path, "data.train", path->json);
  } else if (name) {
    throw missing_feature(*name, "a download of that set", "Give \"dataset.train_path\"");
  }
}

void translate_tokenizer(SettingTree& tree) {
  const auto type = tree.take("tokenizer.type");
  const auto padding = tree.take("tokenizer.add_padding_token");
  const bool pads = padding && value_of<bool>(*padding);
  if (type && type->json != R"("hf_gpt2tokenizerfast")" && type->json != R"("hf_gpt2tokenizer")") {
    throw type->must_be("hf_gpt2tokenizerfast or hf_gpt2tokenizer");
  }
  if (type) tree.set(*type, "data.tokenizer", kGpt2Tokenizer);
  if (type && tree.find("data.tokenizer") != nullptr && tree.find("data.tokenizer")->json == kGpt2Tokenizer) {
    tree.imply(*type, "model.vocab_size", pads ? "50258" : kGpt2Vocabulary);
  } else if (pads) {
    tree.notices.no_effect(*padding, "without GPT-2's tokenizer");
  }
}

// The DeepSpeed file's learning rate and batch sizes override the model file's, whichever file comes first.
void yield_to_deepspeed(SettingTree& tree, const DialectFiles& files) {
  const auto given = [&](std::string_view key) {
    return tree.stated(key) && tree.find(key)->json != R"("auto")";
  };
  const std::vector<Setting> weak = tree.take_if([&](const Setting& setting) {
    return files.hold(setting) && (setting.key == "learning_rate" || setting.key.ends_with("batch_size")) &&
           setting.key != "eval_batch_size";
  });
  tree.rename("learning_rate", "optimizer.params.lr");
  tree.rename("batch_size", "train_micro_batch_size_per_gpu");
  const bool has_rate = given("optimizer.params.lr") || given("scheduler.params.warmup_max_lr") ||
                        given("scheduler.params.cycle_max_lr");
  const bool has_batch = given("train_batch_size") || given("train_micro_batch_size_per_gpu");
  for (const Setting& setting : weak) {
    const bool is_rate = setting.key == "learning_rate";
    if (setting.json == "null") continue;
    if (is_rate ? has_rate : has_batch) {
      tree.notices.overruled(setting, "because the DeepSpeed settings take precedence");
    } else {
      tree.set(setting,
               is_rate                       ? "optimizer.params.lr"
               : setting.key == "batch_size" ? "train_micro_batch_size_per_gpu"
                                             : setting.key,
               setting.json);
    }
  }
}

void translate(SettingTree& tree, const DialectFiles& files) {
  if (files.define_model(tree)) {
    tree.notices.add(files.names() + ": read as early GPT-NeoX's config, with its defaults for absent keys.");
  }
  translate_dataset(tree);
  translate_tokenizer(tree);
  yield_to_deepspeed(tree, files);
  if (const auto epochs = tree.take("num_epochs")) {
    const Setting* steps = tree.find("train_steps");
    if (steps != nullptr && steps->layer == epochs->layer) {
      tree.notices.no_effect(*epochs, "because train_steps is given");
    } else {
      tree.set(*epochs, "train_epochs", epochs->json);
    }
  }
  if (const auto on = tree.take("gradient_checkpointing")) {
    tree.set(*on, "activation_checkpointing.mode", value_of<bool>(*on) ? R"("always")" : R"("never")");
  }
  if (!files.define_model(tree)) return;

  const auto imply = [&](std::string_view key, std::string_view json) {
    tree.imply(files.last(), key, json);
  };
  imply("model.type", R"("early_neox")");
  imply("model.num_attention_heads", "8");
  imply("optimizer.type", R"("Adam")");
  if (!tree.stated("optimizer.params.weight_decay")) {
    imply("optimizer.params.weight_decay", "0.01");
    imply("optimizer.params.adam_w_mode", "false");
  }
  imply("eval_steps", "1");
  imply("checkpoint.keep", "5");
}

}  // namespace

const Dialect& early_neox_dialect() {
  static constexpr Dialect kDialect{"early GPT-NeoX", kKeys, translate};
  return kDialect;
}

}  // namespace baton
