#include <map>

#include "configs/changes.h"
#include "configs/dialects/dialect.h"
#include "configs/reading/wording.h"
#include "configs/resolve.h"
#include "tests/configs/reading.h"

namespace baton::testing {
namespace {

const ConfigText kNeox{"small.yml", R"(# The flow style that GPT-NeoX uses
{
  "num-layers": 2, "hidden_size": 96, "num_attention_heads": 4, "seq-length": 16,
  "optimizer": {"type": "Adam", "params": {"lr": 6.e-4,}}, "train-iters": 200,
})"};
const ConfigText kEarly{
    "model.json",
    R"({"n_layers": 2, "hidden_dim": 96, "seq_len": 16, "learning_rate": 0.5, "batch_size": 3})"};

using Cases = std::vector<std::pair<Strings, std::string>>;

TEST(DeepSpeed, KeysTakeTheirMeaning) {
  const Cases cases{
      {{"zero_optimization=true"}, "zero_optimization.stage=1"},
      {{"zero_optimization.cpu_offload=true"}, "zero_optimization.offload_optimizer.device=cpu"},
      {{"zero_optimization.offload_optimizer.device=nvme"}, "zero_optimization.offload_optimizer.device=cpu"},
      {{R"(zero_optimization={"cpu_offload": false, "offload_optimizer": {"device": "cpu"}})"},
       "zero_optimization.offload_optimizer.device=cpu"},
      {{"zero_optimization.offload_optimizer.device=cpu", "zero_optimization.cpu_offload=false"},
       "zero_optimization.offload_optimizer.device=none"},
      {{"tensor_parallel.autotp_size=4"}, "tensor_parallel.size=4"},
      {{"tensor_parallel.size=4", "tensor_parallel.autotp_size=0"}, "tensor_parallel.size=1"},
      {{"bfloat16.enabled=true"}, "bf16.enabled=true"},
      {{R"(torch_autocast={"enabled": true, "dtype": "torch.bfloat16"})"}, "bf16.enabled=true"},
      {{"optimizer.params.max_grad_norm=2"}, "gradient_clipping=2"},
      {{"optimizer.params.torch_adam=true"}, "optimizer.params.weight_decay=0.01"},
      {{"pipeline.activation_checkpoint_interval=2"},
       "activation_checkpointing.mode=always activation_checkpointing.interval=2"},
      {{"pipeline.partition=type:transformer", "pipeline.stages=auto"},
       "pipeline.partition=cost pipeline.stages=1"},
      {{R"(amp={"enabled": false, "opt_level": "O1"})"}, ""},
      {{"train_batch_size=auto", "train_micro_batch_size_per_gpu=auto", "fp16.enabled=auto",
        "bf16.enabled=auto"},
       "train_micro_batch_size_per_gpu=8 fp16.enabled=false bf16.enabled=auto"},
      {{"train_batch_size=4", "train_micro_batch_size_per_gpu=auto"}, "train_micro_batch_size_per_gpu=null"},
      {{"optimizer.params.lr=auto", "scheduler.type=WarmupDecayLR", "scheduler.params.warmup_max_lr=auto"},
       "scheduler.params.warmup_max_lr=5e-05"},
  };
  for (const auto& [overrides, values] : cases) EXPECT_TRUE(gives(read({kTiny}, overrides), values));
  EXPECT_TRUE(holds(read({kTiny}, {"optimizer.params.lr=auto"}).notices,
                    {"\"auto\" gives optimizer.params.lr 5e-05"}));
  EXPECT_TRUE(holds(read({kTiny}, {"optimizer.type=onebitadam"}).error, {"does not have OneBitAdam"}));
  EXPECT_TRUE(holds(
      read({kTiny, {"ds.json", R"({"gradient_clipping": 1, "optimizer": {"params": {"max_grad_norm": 2}}})"}})
          .error,
      {"disagree"}));
}

TEST(Neox, KeysAndDefaultsTakeTheirMeaning) {
  const Cases cases{
      {{},
       "model.positions=learned model.tie_embeddings=true model.parallel_residual=false "
       "model.vocab_size=50304 "
       "model.init_method=normal model.output_init_method=scaled_normal data.tokenizer=openai-community/gpt2 "
       "optimizer.params.lr=0.0006 optimizer.params.weight_decay=0.1 scheduler.type=AnnealingLR "
       "checkpoint.keep=0"},
      {{"pos-emb=rotary", "no_weight_tying=true"}, "model.rotary_pct=1 model.tie_embeddings=false"},
      {{"norm=rmsnorm"}, "model.norm=rmsnorm model.norm_eps=1e-08"},
      {{"norm=rmsnorm", "layernorm_epsilon=0.5", "rms_norm_epsilon=0.25"}, "model.norm_eps=0.25"},
      {{"bias_gelu_fusion=true"}, "model.activation=gelu_tanh"},
      {{"activation=gelu", "bias_gelu_fusion=true"}, "model.activation=gelu_tanh"},
      {{"bias_gelu_fusion=true", "model.activation=gelu"}, "model.activation=gelu"},
      {{"activation=swiglu"}, "model.intermediate_size=128"},
      {{"activation=swiglu", "intermediate_size=32768", "mlp_multiple_of=256"},
       "model.intermediate_size=11008"},
      {{"expansion_factor=2.5"}, "model.intermediate_size=240"},
      {{"use_bias_in_attn_linear=false"},
       "model.qkv_bias=false model.attention_output_bias=false model.mlp_bias=true"},
      {{"init_method=small_init", "output_layer_init_method=wang_init"},
       "model.embedding_init_method=small model.output_init_method=wang"},
      {{"tokenizer_type=HFTokenizer", "vocab_file=/a/20B_tokenizer.json", "model_parallel_size=2",
        "tensor_parallel.size=1"},
       "data.tokenizer=/a/20B_tokenizer.json model.vocab_size=50432"},
      {{"tokenizer_type=HFTokenizer", "vocab_file=mine.json"}, "model.vocab_size=null"},
      {{"tokenizer_type=SPMTokenizer", "data.tokenizer=bytes"}, "data.tokenizer=bytes model.vocab_size=null"},
      {{"data_path=a"}, "data.train=a data.validation_fraction=0.03 data.test_fraction=0.001 eval_steps=100"},
      {{"data_path=a", "split=6,1,1"}, "data.validation_fraction=0.125 data.test_fraction=0.125"},
      {{"data_path=a", "split=6,1,1", "eval_iters=0"}, "data.validation_fraction=0 data.test_fraction=0.25"},
      {{R"(train_data_paths=["a","b"])"}, "data.train=[{path:a,weight:1},{path:b,weight:1}]"},
      {{R"(valid_data_paths=["a","b"])", "valid_data_weights=[0,2]"}, "data.validation=[{path:b,weight:2}]"},
      {{R"(valid_data_paths=["a"])", "data.validation=null"}, "data.validation=null"},
      {{"lr_decay_fraction=0.5", "train_iters=50"}, "scheduler.params.total_num_steps=25"},
      {{"train_steps=7", "model.num_layers=5", "scheduler=null"},
       "train_steps=7 model.num_layers=5 scheduler.type=Constant"},
      {{"fp16.enabled=true", "precision=bfloat16"}, "fp16.enabled=false bf16.enabled=true"},
      {{R"(fp16={"enabled": true, "type": "bfloat16"})"}, "fp16.enabled=false bf16.enabled=true"},
      {{"pipe_parallel_size=0", "checkpoint_activations=true", "checkpoint_factor=9", "log_interval=4"},
       "pipeline.stages=1 activation_checkpointing.mode=always checkpoint.interval=9 steps_per_print=4"},
      {{"save=a", "load=a", "output_dir=b", "iteration=5"},
       "output_dir=b init_from=null checkpoint.resume_from=global_step5"},
      {{"save=a", "load=b", "finetune=true"}, "output_dir=a init_from=b"},
      {{"model_parallel_size=2"}, "tensor_parallel.size=2"},
      {{"moe_num_experts=4", "moe_expert_parallel_size=2", "moe_train_capacity_factor=2"},
       "model.moe.top_k=1 model.moe.normalize_weights=false model.moe.capacity_factor=null "
       "expert_parallel.size=2"},
      {{"moe_num_experts=4", "moe_top_k=3", "expert_interval=2", "moe_loss_coeff=0.5",
        "moe_token_dropping=true"},
       "model.moe.top_k=3 model.moe.interval=2 model.moe.aux_loss_weight=0.5 model.moe.capacity_factor=1"},
      {{"moe_top_k=3", "moe_use_residual=true"}, "model.moe.num_experts=1"},
      {{"tensorboard-dir=a", "use_wandb=true", "wandb_team=b"},
       "tensorboard.enabled=true tensorboard.output_path=a wandb.enabled=true wandb.team=b"},
      {{"tensorboard_dir=a", "tensorboard.enabled=false"}, "tensorboard.enabled=false"},
      {{"deepspeed_extra_args.bf16.enabled=true"}, "bf16.enabled=true"},
  };
  for (const auto& [overrides, values] : cases) {
    const Outcome outcome = read({kNeox}, overrides);
    EXPECT_TRUE(gives(outcome, values));
    EXPECT_TRUE(round_trips(outcome.config));
  }
}

TEST(Neox, WhatChangesTheMathsAndIsMissingIsRefused) {
  const Cases cases{
      {{"pos_emb=alibi"}, "does not have alibi"},
      {{"pos_emb=rotory"}, "must be learned, rotary"},
      {{R"(attention_config=[[["global", "local"], 1]])"}, "does not have local layers"},
      {{"tokenizer_type=SPMTokenizer"}, "does not have SPMTokenizer"},
      {{"vocab_file=my-vocab.json"}, "data.tokenizer"},
      {{"save=a", "load=b"}, "finetune"},
      {{"model-parallel-size=3"}, "\"model-parallel-size\" is 3"},
      {{"moe_num_experts=4", "moe_glu=true"}, "does not have experts gated"},
      {{"moe_num_experts=4", "moe_jitter_eps=0.1"}, "does not have noise"},
      {{"hidden-size=wide"}, "\"hidden-size\" must be"},
      {{"data_path=a", "split=most"}, "\"split\" must be"},
      {{R"(train_data_paths=["a","b"])", "train_data_weights=[1]"}, "2 weights"},
  };
  for (const auto& [overrides, part] : cases) EXPECT_TRUE(holds(read({kNeox}, overrides).error, {part}));
  EXPECT_TRUE(holds(read({kNeox, kEarly}).error, {"cannot be combined"}));
}

TEST(Neox, DefaultsStayOutOfWhatItDoesNotDefine) {
  const ConfigText setup{"setup.yml", "data_path: a\nhidden_size: 128\nnum_layers: 3\n"};
  EXPECT_TRUE(gives(read({kTiny, setup}),
                    "data.train=a model.hidden_size=128 model.positions=rotary data.tokenizer=null "
                    "scheduler.type=Constant"));
  const ModelConfig base = read({kTiny}, {"model.hidden_size=96", "model.vocab_size=300"}).config.model;
  EXPECT_TRUE(
      gives(read({kNeox}, {}, base), "model.positions=rotary model.vocab_size=300 data.tokenizer=null"));
}

TEST(EarlyNeox, ThePairReadsInEitherOrder) {
  const ConfigText deepspeed{
      "ds.json", R"({"train_batch_size": 8, "optimizer": {"type": "Adam", "params": {"lr": 0.25}}})"};
  const Outcome outcome = read({kEarly, deepspeed});
  EXPECT_TRUE(gives(outcome,
                    "model.type=early_neox model.num_attention_heads=8 model.head_dim=64 "
                    "optimizer.params.lr=0.25 train_micro_batch_size_per_gpu=null"));
  EXPECT_TRUE(holds(outcome.notices, {R"("learning_rate" and "batch_size" have no effect)"}));
  EXPECT_TRUE(changes(outcome.config, read({deepspeed, kEarly}).config).empty());

  const Cases cases{
      {{}, "optimizer.params.lr=0.5 train_micro_batch_size_per_gpu=3 optimizer.params.adam_w_mode=false"},
      {{"learning_rate=0.125", "num_epochs=2"}, "optimizer.params.lr=0.125 train_epochs=2"},
      {{"dataset.name=enwik8", "dataset.path=/"}, "data.train=/ data.validation_fraction=0.05"},
      {{"dataset.name=enwik8", "dataset.path=absent.gz"}, "data.train=enwik8"},
      {{"tokenizer.type=hf_gpt2tokenizer", "tokenizer.add_padding_token=true"}, "model.vocab_size=50258"},
  };
  for (const auto& [overrides, values] : cases) EXPECT_TRUE(gives(read({kEarly}, overrides), values));
}

// The manual's table is made from these rows, so this checks each line of it.
TEST(Dialects, EveryRowDoesWhatItSays) {
  for (const auto& [dialect, file] :
       {std::pair(&deepspeed_dialect(), kTiny), {&neox_dialect(), kNeox}, {&early_neox_dialect(), kEarly}}) {
    for (const ForeignKeys& row : dialect->keys) {
      for (const std::string_view pattern : split_at(row.names, ' ')) {
        const std::string name(pattern);  // "a.*" is itself a key below "a".
        SCOPED_TRACE(name);
        const std::string value = name == "split" || row.text == "output_dir" ? "=7,1" : "=7";
        const Outcome outcome = read({file}, {name + value});
        if (row.treatment == Treatment::Hint) {
          EXPECT_TRUE(holds(outcome.notices, {'"' + name + '"', std::string(row.text)})) << outcome.error;
        } else if (row.treatment == Treatment::Missing) {
          EXPECT_TRUE(holds(outcome.error, {'"' + name + '"', std::string(row.text)}));
        } else if (row.treatment == Treatment::Renamed) {
          const Outcome native = read({file}, {std::string(row.text) + value});
          EXPECT_EQ(native.error.find("not a key"), std::string::npos) << native.error;
          EXPECT_EQ(outcome.error.empty(), native.error.empty());
          EXPECT_TRUE(changes(outcome.config, native.config).empty());
        } else if (outcome.error.empty() && outcome.notices.find('"' + name + '"') == std::string::npos) {
          EXPECT_FALSE(changes(read({file}).config, outcome.config).empty());
        }
        if (!row.harmless.empty()) {
          EXPECT_EQ(read({file}, {fmt::format("{}={}", name, split_at(row.harmless, ' ')[0])}).error, "");
        }
        if (!name.ends_with('*')) {
          EXPECT_TRUE(
              holds(read({file}, {name + "q=7"}).error, {'"' + name + "q\" is not a key. Did you mean"}));
        }
      }
    }
  }
}

Outcome read_samples(const Strings& names) {
  std::vector<ConfigText> files;
  for (const std::string& name : names) files.push_back({name, read_file(*sample("configs/" + name))});
  if (read(files).error.starts_with("the config gives no")) files.push_back(kTiny);
  return read(files);
}

TEST(Samples, EachReadsOrNamesAMissingFeature) {
  const auto folder = sample("configs");
  if (!folder) GTEST_SKIP() << kNoSamples;
  const std::map<std::string, std::string> refused{{"examples-bert-lamb.json", "sparse attention"},
                                                   {"examples-bf16-full.json", "16-bit master weights"},
                                                   {"checkpoints_config.json", "OneBitAdam"},
                                                   {"deepspeed_zero2.json", "OneBitAdam"}};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(*folder)) {
    const std::filesystem::path name = entry.path().lexically_relative(*folder);
    if (name.extension() != ".json" && name.extension() != ".yml") continue;
    SCOPED_TRACE(name);
    Outcome outcome = read_samples({name});
    if (refused.contains(name.filename())) {
      EXPECT_TRUE(holds(outcome.error, {"does not have", refused.at(name.filename())}));
      continue;
    }
    ASSERT_EQ(outcome.error, "");
    assume_batch(outcome.config, {});
    outcome.config.batch = resolve_batch(outcome.config.batch, 2, {}, {});
    EXPECT_TRUE(round_trips(outcome.config));
  }
}

TEST(Samples, GiveThePublishedModels) {
  if (!sample("configs")) GTEST_SKIP() << kNoSamples;
  const std::vector<std::pair<Strings, int64_t>> cases{
      {{"neox/pythia-14m.yml"}, 14'067'712},
      {{"neox/pythia-70m.yml"}, 70'426'624},
      {{"neox/pythia-160m.yml"}, 162'322'944},
      {{"neox/20B.yml"}, 20'554'567'680},
      {{"neox/125M.yml", "neox/local_setup.yml"}, 162'322'944},
      {{"neox/llama-7B.yml", "neox/llama-train_config.yml"},
       6'738'415'616 + int64_t{2} * 4096 * (50257 - 32000)},
      {{"early-neox/base_model.json", "early-neox/base_deepspeed.json"}, 25'603'328},
      {{"early-neox/deepspeed_zero1.json", "early-neox/gpt3_small.json"}, 191'408'209}};
  for (const auto& [names, count] : cases)
    EXPECT_EQ(parameter_count(read_samples(names).config.model), count) << names[0];
}

}  // namespace
}  // namespace baton::testing
