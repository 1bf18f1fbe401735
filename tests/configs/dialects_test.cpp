#include <algorithm>
#include <map>

#include "base/wording.h"
#include "configs/changes.h"
#include "configs/dialects/dialect.h"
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
      {{"sequence_parallel_size=2", "data_parallel_size=4"}, "sequence_parallel.size=2"},
      {{"tensor_parallel.autotp_size=4"}, "tensor_parallel.size=4"},
      {{"tensor_parallel.size=4", "tensor_parallel.autotp_size=0"}, "tensor_parallel.size=1"},
      {{"model.moe.num_experts=4", R"(expert_parallel={"enabled": true, "autoep_size": 2, "top_k": "auto"})"},
       "expert_parallel.size=2"},
      {{"model.moe.num_experts=4", "expert_parallel.autoep_size=2"}, "expert_parallel.size=1"},
      {{"optimizer.type=Lion"}, "optimizer.params.betas=[0.9,0.999]"},
      {{R"(compression_training={"row_pruning": {"shared_parameters": {"enabled": false, "method": "l1"}}})"},
       ""},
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

TEST(DeepSpeed, KeysWithNoUseHereAreReadAndShareOneNotice) {
  const Outcome outcome = read({kTiny, {"ds.json", R"({"_comment": "from the cluster wiki",
      "dataloader_drop_last": true, "comms_config": {"verbose": false}, "monitor_config": {"enabled": false},
      "tensor_parallel": {"autotp_size": 1, "_comment": "off"}})"}});
  EXPECT_EQ(outcome.error, "");
  EXPECT_TRUE(holds(outcome.notices, {"_comment", "dataloader_drop_last", "comms_config", "monitor_config"}));
  EXPECT_EQ(std::ranges::count(outcome.notices, '\n'), 1);
}

// The fields and aliases of DeepSpeedZeroConfig and its offload sections in DeepSpeed 0.20.4.
TEST(DeepSpeed, EveryKeyOfZeroIsKnown) {
  constexpr std::string_view kNames =
      "stage contiguous_gradients reduce_scatter reduce_bucket_size use_multi_rank_bucket_allreduce "
      "allgather_partitions allgather_bucket_size overlap_comm compute_grad_norm "
      "retain_gpu_grad_partition_until_step load_from_fp32_weights elastic_checkpoint offload_param "
      "offload_optimizer zenflow reflow sub_group_size cpu_offload_param cpu_offload_use_pin_memory "
      "cpu_offload prefetch_bucket_size stage3_prefetch_bucket_size param_persistence_threshold "
      "stage3_param_persistence_threshold model_persistence_threshold stage3_model_persistence_threshold "
      "max_live_parameters stage3_max_live_parameters max_reuse_distance stage3_max_reuse_distance "
      "gather_16bit_weights_on_model_save stage3_gather_16bit_weights_on_model_save "
      "module_granularity_threshold stage3_module_granularity_threshold use_all_reduce_for_fetch_params "
      "stage3_use_all_reduce_for_fetch_params allgather_sequential stage3_allgather_sequential "
      "stage3_gather_fp16_weights_on_model_save ignore_unused_parameters legacy_stage1 round_robin_gradients "
      "parameter_alignment zero_hpz_partition_size zero_quantized_weights "
      "zero_quantized_nontrainable_weights zero_quantized_gradients memory_efficient_linear "
      "pipeline_loading_checkpoint override_module_apply log_trace_cache_warnings enable_sanity_checks "
      "save_muon_momentum_buffer_in_memory leaf_module offload_param.device offload_param.nvme_path "
      "offload_param.buffer_count offload_param.buffer_size offload_param.max_in_cpu "
      "offload_param.pin_memory offload_optimizer.device offload_optimizer.nvme_path "
      "offload_optimizer.buffer_count offload_optimizer.pin_memory offload_optimizer.pipeline_read "
      "offload_optimizer.pipeline_write offload_optimizer.fast_init offload_optimizer.ratio "
      "offload_optimizer.super_offload offload_optimizer.cpuadam_cores_perc";
  for (const std::string_view name : split_at(kNames, ' ')) {
    const std::string error = read({kTiny}, {fmt::format("zero_optimization.{}=null", name)}).error;
    EXPECT_EQ(error, "") << name;
  }
}

TEST(Neox, KeysAndDefaultsTakeTheirMeaning) {
  const Cases cases{
      {{},
       "model.positions=learned model.tie_embeddings=true model.parallel_residual=false "
       "model.vocab_size=50304 model.init_method=normal model.output_init_method=scaled_normal "
       "data.tokenizer=openai-community/gpt2 optimizer.params.lr=0.0006 optimizer.params.weight_decay=0.1 "
       "scheduler.type=AnnealingLR checkpoint.keep=0"},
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
      {{"context_parallel_size=2", "sequence_parallel=true"}, "sequence_parallel.size=2"},
      {{"model_parallel_size=2"}, "tensor_parallel.size=2"},
      {{"moe_num_experts=4", "moe_router_type=topk", "moe_expert_parallel_size=2",
        "moe_train_capacity_factor=2"},
       "model.moe.top_k=1 model.moe.normalize_weights=false model.moe.capacity_factor=null "
       "expert_parallel.size=2"},
      {{"moe_num_experts=4", "moe_router_type=topk", "moe_top_k=3", "model.moe.interval=2",
        "moe_loss_coeff=0.5", "moe_token_dropping=true"},
       "model.moe.top_k=3 model.moe.interval=2 model.moe.aux_loss_weight=0.5 model.moe.capacity_factor=1"},
      {{"moe_num_experts=4", "moe_router_type=topk", "use_bias_in_mlp=true", "expansion_factor=2"},
       "model.intermediate_size=512 model.mlp_bias=false model.qkv_bias=true model.moe.aux_loss_weight=0"},
      {{"moe_num_experts=4", "moe_router_type=topk", "intermediate_size=100", "mlp_multiple_of=64"},
       "model.intermediate_size=100"},
      {{"model.moe.num_experts=4"}, "model.intermediate_size=384 model.mlp_bias=true"},
      {{"optimizer.type=CPU_Torch_Adam"}, "optimizer.type=Adam optimizer.params.adam_w_mode=false"},
      {{"checkpoint_factor=50", "extra_save_iters=[100,200,999]"}, "checkpoint.interval=50"},
      {{"moe_top_k=3", "moe_use_residual=true"}, "model.moe.num_experts=1"},
      {{"tensorboard-dir=a", "use_wandb=true", "wandb_team=b", "wandb_host=https://c"},
       "tensorboard.enabled=true tensorboard.output_path=a wandb.enabled=true wandb.team=b "
       "wandb.host=https://c"},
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
      {{"vocab_file=my-gpt2/vocab.json"}, "merge_file"},
      {{"tokenizer_type=HFTokenizer"}, "vocab_file"},
      {{"moe_num_experts=4"}, "does not have Sinkhorn routing"},
      {{"moe_num_experts=4", "moe_router_type=sinkhorn"}, "does not have Sinkhorn routing"},
      {{"moe_num_experts=4", "moe_router_type=topk", "moe_expert_interval=2"},
       "\"moe_expert_interval\" is 2"},
      {{"moe_num_experts=4", "moe_router_type=topk", "moe_type=deepspeed"}, "DeepSpeed's gate"},
      {{"moe_num_experts=4", "moe_router_type=topk", "activation=swiglu"}, "leave out the gate"},
      {{"moe_num_experts=4", "moe_router_type=topk", "moe_token_dropping=true", "moe_min_capacity=4"},
       "a least capacity"},
      {{"checkpoint_factor=50", "extra_save_iters=[100,120]"}, "step 120 would not be saved"},
      {{"checkpoint_factor=2", "checkpoint_scale=log"}, "log scale"},
      {{"save=a", "load=a", "finetune=true"}, "another folder"},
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

// GPT-NeoX overwrites the first five in `calculate_derived`, and never reads the last.
TEST(Neox, KeysThatItDoesNotGoByAreNotObeyedInItsFiles) {
  const ConfigText more{"more.yml",
                        "{clip_grad: 0.25, lr: 0.5, batch_size: 3, optimizer_type: sgd, zero_stage: 2, "
                        "hysteresis: 7, fp16: {enabled: true}}"};
  const Outcome outcome = read({kNeox, more});
  EXPECT_TRUE(gives(outcome,
                    "gradient_clipping=1 optimizer.params.lr=0.0006 train_micro_batch_size_per_gpu=null "
                    "optimizer.type=Adam zero_optimization.stage=0 fp16.hysteresis=2"));
  EXPECT_TRUE(
      holds(outcome.notices, {R"("clip_grad" has no effect because GPT-NeoX goes by "gradient_clipping")"}));
  EXPECT_TRUE(gives(read({kNeox, more, {"last.yml", "{clip_grad: 3, gradient_clipping: 2}"}}),
                    "gradient_clipping=2"));
  EXPECT_TRUE(gives(read({kNeox, more}, {"lr=0.25"}), "optimizer.params.lr=0.25"));
}

TEST(Neox, LionHasThePapersBetasExceptUnderZero) {
  const auto betas = [](const std::string& zero) {
    return read({kNeox,
                 {"lion.yml", "{optimizer: {type: Lion}, warmup: 0, zero_optimization: " + zero +
                                  "}"}})["optimizer.params.betas"];
  };
  EXPECT_EQ(betas("{stage: 0}"), "[0.9,0.99]");
  EXPECT_EQ(betas("{stage: 1}"), "[0.9,0.999]");
}

TEST(Neox, TheTokenizerIsTheOneThatItsFilesName) {
  const TempDir dir;
  const std::string present = dir.write("gpt2-vocab.json", "{}");
  const Cases cases{
      {{"vocab_file=german-gpt2/vocab.json", "merge_file=m.txt"},
       "data.tokenizer=german-gpt2/vocab.json data.merges_file=m.txt model.vocab_size=null"},
      {{"vocab_file=" + present, "merge_file=m.txt"}, "data.merges_file=m.txt model.vocab_size=null"},
      {{"vocab_file=absent/gpt2-vocab.json", "merge_file=m.txt"},
       "data.tokenizer=openai-community/gpt2 data.merges_file=null model.vocab_size=50304"},
      {{"tokenizer_type=HFGPT2Tokenizer", "vocab_file=dbmdz/german-gpt2"},
       "data.tokenizer=dbmdz/german-gpt2 model.vocab_size=null"},
      {{"tokenizer_type=HFGPT2Tokenizer", "vocab_file=gpt2"}, "data.tokenizer=openai-community/gpt2"},
  };
  for (const auto& [overrides, values] : cases) EXPECT_TRUE(gives(read({kNeox}, overrides), values));
}

TEST(Neox, WithTheVocabularysSizeTheTokenizerCanWait) {
  for (const std::string type : {"HFTokenizer", "SPMTokenizer"}) {
    const Outcome outcome = read({kNeox}, {"tokenizer_type=" + type, "padded_vocab_size=1000"});
    EXPECT_TRUE(gives(outcome, "model.vocab_size=1000"));
    EXPECT_TRUE(holds(outcome.config.data.tokenizer_error, {"tokenizer_type"}));
  }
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
        const bool is_text = name == "split" || row.text == "output_dir" || name.starts_with("wandb_");
        const std::string value = is_text ? "=7,1" : name.ends_with("num_experts") ? "=1" : "=7";
        const Outcome outcome = read({file}, {name + value});
        if (row.handling == KeyHandling::Hint) {
          EXPECT_TRUE(holds(outcome.notices, {'"' + name + '"', "no effect here"})) << outcome.error;
        } else if (row.handling == KeyHandling::Missing) {
          EXPECT_TRUE(holds(outcome.error, {'"' + name + '"', std::string(row.text)}));
        } else if (row.handling == KeyHandling::Renamed || row.handling == KeyHandling::Superseded) {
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

Outcome read_samples(const Strings& names, const Strings& overrides = {}) {
  std::vector<ConfigText> files;
  for (const std::string& name : names) files.push_back({name, read_file(*sample("configs/" + name))});
  if (read(files, overrides).error.starts_with("the config gives no")) files.push_back(kTiny);
  return read(files, overrides);
}

TEST(Samples, EachReadsOrNamesAMissingFeature) {
  const auto folder = sample("configs");
  if (!folder) GTEST_SKIP() << kNoSamples;
  const std::map<std::string, std::string> refused{{"examples-bert-lamb.json", "sparse attention"},
                                                   {"examples-bf16-full.json", "16-bit master weights"},
                                                   {"125M-dmoe.yml", "Sinkhorn"},
                                                   {"pythia-14m.yml", "saves at listed steps"},
                                                   {"pythia-70m.yml", "saves at listed steps"},
                                                   {"pythia-160m.yml", "saves at listed steps"},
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
  for (const auto& [names, count] : cases) {
    const Strings overrides =
        names[0].starts_with("neox/pythia") ? Strings{"extra_save_iters=null"} : Strings{};
    EXPECT_EQ(parameter_count(read_samples(names, overrides).config.model), count) << names[0];
  }
}

}  // namespace
}  // namespace baton::testing
