// DeepSpeed's keys, where they are not simply native ones.

#include <algorithm>

#include "configs/dialects/dialect.h"
#include "configs/keys/keys.h"
#include "configs/reading/document.h"
#include "configs/reading/wording.h"

namespace baton {
namespace {

using enum Treatment;

constexpr std::string_view kOffloadKey = "zero_optimization.offload_optimizer.device";
constexpr std::string_view kNoNvme = "Baton offloads to host memory, and not to NVMe";

constexpr ForeignKeys kKeys[] = {
    {Renamed, "bfloat16.enabled", "bf16.enabled"},
    {Renamed, "optimizer.params.max_grad_norm", "gradient_clipping"},
    {Renamed, "tensor_parallel.autotp_size tensor_parallel.tp_size tensor_parallel.tp.tp_size",
     "tensor_parallel.size"},
    {Renamed, "logging.steps_per_print", "steps_per_print"},
    {Renamed, "logging.wall_clock_breakdown", "wall_clock_breakdown"},

    {Translated, "optimizer.type",
     "As it is. OneBitAdam, ZeroOneAdam, OneBitLamb, Muon and the muP optimizers are refused."},
    {Translated, "scheduler.type", "As it is. LRRangeTest is refused."},
    {Translated, "optimizer.params.torch_adam", "Makes decoupled weight decay default to PyTorch's 0.01."},
    {Translated, "zero_optimization", "true is stage 1."},
    {Translated, "zero_optimization.cpu_offload", "zero_optimization.offload_optimizer.device cpu."},
    {Translated, kOffloadKey, "nvme is cpu, with a notice."},
    {Translated, "torch_autocast.enabled torch_autocast.dtype", "Enables bf16 or fp16."},
    {Translated, "pipeline.activation_checkpoint_interval",
     "Above 0: activation_checkpointing.mode always, with this interval."},
    {Translated, "pipeline.partition", "uniform and parameters as they are; best and type:REGEX are cost."},

    {Hint,
     "zero_optimization.allgather_partitions zero_optimization.allgather_bucket_size "
     "zero_optimization.reduce_scatter zero_optimization.reduce_bucket_size "
     "zero_optimization.contiguous_gradients zero_optimization.overlap_comm "
     "zero_optimization.round_robin_gradients zero_optimization.use_multi_rank_bucket_allreduce "
     "zero_optimization.ignore_unused_parameters zero_optimization.legacy_stage1 prescale_gradients "
     "gradient_predivide_factor sparse_gradients disable_allgather communication_data_type fp32_allreduce "
     "data_types.grad_accum_dtype",
     kOwnExchange},
    {Hint,
     "zero_optimization.sub_group_size zero_optimization.prefetch_bucket_size "
     "zero_optimization.stage3_prefetch_bucket_size zero_optimization.param_persistence_threshold "
     "zero_optimization.stage3_param_persistence_threshold zero_optimization.model_persistence_threshold "
     "zero_optimization.stage3_model_persistence_threshold zero_optimization.max_live_parameters "
     "zero_optimization.stage3_max_live_parameters zero_optimization.max_reuse_distance "
     "zero_optimization.stage3_max_reuse_distance zero_optimization.memory_efficient_linear "
     "zero_optimization.zero_hpz_partition_size zero_optimization.mics_shard_size "
     "zero_optimization.mics_hierarchical_params_gather",
     "stage 3 shards every weight over all replicas, and gathers it one layer ahead of use"},
    {Hint,
     "zero_optimization.offload_optimizer.pin_memory zero_optimization.offload_optimizer.buffer_count "
     "zero_optimization.offload_optimizer.fast_init zero_optimization.offload_optimizer.ratio "
     "zero_optimization.cpu_offload_use_pin_memory",
     "offload moves all of the optimizer's state, through Baton's own buffers", "false"},
    {Hint,
     "zero_optimization.offload_optimizer.nvme_path zero_optimization.offload_optimizer.pipeline_read "
     "zero_optimization.offload_optimizer.pipeline_write aio.*",
     kNoNvme, "false"},
    {Hint,
     "zero_optimization.offload_param.device zero_optimization.offload_param.pin_memory "
     "zero_optimization.offload_param.nvme_path zero_optimization.offload_param.buffer_count "
     "zero_optimization.offload_param.buffer_size zero_optimization.offload_param.max_in_cpu "
     "zero_optimization.cpu_offload_param zero_optimization.cpu_offload_params",
     "weights are not offloaded, but stay on the device", "\"none\" false"},
    {Hint, "tensor_parallel.tp_overlap_comm tensor_parallel.tp_grain_size tensor_parallel.tp.tp_grain_size",
     "tensor_parallel.size alone decides how layers are divided", "false"},
    {Hint,
     "zero_optimization.gather_16bit_weights_on_model_save "
     "zero_optimization.stage3_gather_16bit_weights_on_model_save "
     "zero_optimization.stage3_gather_fp16_weights_on_model_save zero_optimization.elastic_checkpoint "
     "zero_optimization.load_from_fp32_weights checkpoint.tag_validation checkpoint.load_universal "
     "checkpoint.use_node_local_storage checkpoint.parallel_write.* nebula.*",
     kOwnCheckpoints},
    {Hint,
     "activation_checkpointing.partition_activations activation_checkpointing.cpu_checkpointing "
     "activation_checkpointing.contiguous_memory_optimization activation_checkpointing.number_checkpoints "
     "activation_checkpointing.synchronize_checkpoint_boundary activation_checkpointing.profile "
     "pipeline.use_reentrant",
     kOwnRecomputation, "false"},
    {Hint, "pipeline.seed_layers", "initial weights never depend on the layout"},
    {Hint, "pipeline.pipe_partitioned pipeline.grad_partitioned", "stages exchange whole tensors", "false"},
    {Hint,
     "zero_allow_untested_optimizer zero_force_ds_cpu_optimizer optimizer.legacy_fusion "
     "optimizer.params.fused optimizer.params.foreach optimizer.params.set_grad_none "
     "optimizer.params.fp32_optimizer_states fp16.auto_cast bf16.immediate_grad_update "
     "torch_autocast.lower_precision_safe_modules graph_harvesting compile.*",
     kOwnKernels},
    {Hint, "bf16.check_grad_overflow", "a step that is not finite is always skipped", "true"},
    {Hint,
     "optimizer.params.freeze_step optimizer.params.cuda_aware optimizer.params.cuda-aware "
     "optimizer.params.comm_backend_name",
     "only 1-bit optimizers use this"},
    {Hint, "dump_state memory_breakdown flops_profiler.* comms_logger.* timers.* autotuning.*", kOwnProfiling,
     "false"},
    {Hint, "comet.*", kOwnMonitors},
    {Hint, "hybrid_engine.*", "Baton has no separate inference engine"},

    {Missing, "sparse_attention.*", "DeepSpeed's sparse attention patterns"},
    {Missing,
     "bf16.bf16_master_weights_and_grads bf16.bf16_optimizer_states fp16.fp16_master_weights_and_grads",
     "16-bit master weights or optimizer state", "false"},
    {Missing,
     "zero_optimization.zero_quantized_weights zero_optimization.zero_quantized_nontrainable_weights "
     "zero_optimization.zero_quantized_gradients",
     "quantized communication", "false"},
    {Missing, "optimizer.params.amsgrad", "AMSGrad", "false"},
    {Missing, "optimizer.params.maximize", "gradient ascent", "false"},
    {Missing, "optimizer.params.eps_inside_sqrt", "eps inside the square root", "false"},
    {Missing, "optimizer.params.initial_accumulator_value", "an initial value for Adagrad's sums", "0"},
    {Missing, "scheduler.params.last_batch_iteration", "a scheduler offset from the run's step", "-1"},
    {Missing, "amp.*", "Apex mixed precision (use fp16 or bf16)"},
    {Missing, "curriculum_learning.* data_efficiency.*", "curriculum learning or token dropping"},
    {Missing, "progressive_layer_drop.*", "progressive layer dropping"},
    {Missing, "compression_training.* quantize_training.* eigenvalue.*", "compression or quantized training"},
    {Missing, "elasticity.*", "DeepSpeed's elastic batch sizes (any run resumes on any rank count)"},
    {Missing, "sequence_parallel_size", "sequence parallelism", "1"},
};

void refuse_missing_types(const SettingTree& tree) {
  constexpr std::pair<std::string_view, std::string_view> kMissing[] = {
      {"optimizer.type", "OneBitAdam ZeroOneAdam OneBitLamb Muon MuAdam MuAdamW MuSGD SM3 madgrad_wd"},
      {"scheduler.type", "LRRangeTest"}};
  for (const auto& [key, names] : kMissing) {
    const Setting* type = tree.find(key);
    for (const std::string_view name : split_at(names, ' ')) {
      if (type == nullptr || lower_case(type->json) != json_string(lower_case(name))) continue;
      throw missing_feature(*type, name,
                            fmt::format("Choose another, as with --set {}={}", key,
                                        key == "optimizer.type" ? "Adam" : "WarmupLR"));
    }
  }
}

// "auto" leaves a value to the rest of the config, or else to the default of Hugging Face's Trainer.
void settle_automatic(SettingTree& tree) {
  Config unused;
  for (const Key& key : Keys(unused)) {
    if (has_auto_value(key.field)) continue;
    const auto setting = tree.take_value(key.name, "\"auto\"");
    if (setting && !tree.stated(key.name)) tree.automatic.push_back(*setting);
  }
  for (const Setting& setting : tree.automatic) {
    if (setting.key == "optimizer.params.lr") tree.imply(setting, setting.key, "5e-05");
    if (setting.key == "scheduler.params.warmup_num_steps") tree.imply(setting, setting.key, "0");
    const bool is_size = setting.key == "train_batch_size" || setting.key == "train_micro_batch_size_per_gpu";
    if (is_size && !tree.stated("train_batch_size"))
      tree.imply(setting, "train_micro_batch_size_per_gpu", "8");
  }
}

void translate_autocast(SettingTree& tree) {
  const auto enabled = tree.take("torch_autocast.enabled");
  const auto dtype = tree.take("torch_autocast.dtype");
  if (!enabled || !value_of<bool>(*enabled)) {
    if (dtype) tree.notices.no_effect(*dtype, "because torch_autocast is not enabled");
    return;
  }
  const std::string type = dtype ? value_of<std::string>(*dtype) : "float16";
  const bool bf16 = type.ends_with("bfloat16") || type == "bf16";
  if (!bf16 && !type.ends_with("float16") && type != "fp16") throw dtype->must_be("bfloat16 or float16");
  tree.set(*enabled, bf16 ? "bf16.enabled" : "fp16.enabled", "true");
}

void translate_offload(SettingTree& tree) {
  if (const auto on = tree.take("zero_optimization.cpu_offload")) {
    // The old switch, left off, does not contradict the newer key beside it.
    const Setting* device = tree.find(kOffloadKey);
    if (on->json != "false" || (device != nullptr && device->layer < on->layer))
      tree.set(*on, kOffloadKey, on->json == "true" ? R"("cpu")" : on->json);
  }
  if (const auto off = tree.take_value(kOffloadKey, "false")) tree.set(*off, kOffloadKey, R"("none")");
  if (const auto nvme = tree.take_value(kOffloadKey, R"("nvme")")) {
    tree.notices.add(fmt::format("{} is taken as cpu: {}.", nvme->where(), kNoNvme));
    tree.set(*nvme, kOffloadKey, R"("cpu")");
  }
}

// The model learns the same without these keys, so a bad value in one is not worth a failed job.
void forgive_bad_values(SettingTree& tree) {
  Config unused;
  for (const Key& key : Keys(unused)) {
    const std::string_view top = key.name.substr(0, key.name.find('.'));
    const bool optional = key.name == kOffloadKey || top == "tensorboard" || top == "csv_monitor" ||
                          top == "wandb" || top == "wall_clock_breakdown";
    const Setting* setting = optional ? tree.find(key.name) : nullptr;
    try {
      if (setting != nullptr) read_field(*setting, key.field, key.range);
    } catch (const InputError& error) {
      tree.notices.add(fmt::format("{} As written, it has no effect.", error.what()));
      tree.take(key.name);
    }
  }
}

void translate(SettingTree& tree, const DialectFiles&) {
  refuse_missing_types(tree);
  settle_automatic(tree);
  translate_autocast(tree);
  translate_offload(tree);
  forgive_bad_values(tree);
  // To DeepSpeed, 0 is no tensor parallelism.
  if (const auto off = tree.take_value("tensor_parallel.size", "0")) {
    if (off->spelling == off->key) throw off->must_be("at least 1");
    tree.set(*off, off->key, "1");
  }

  for (const char* value : {"true", "false"}) {
    const auto zero = tree.take_value("zero_optimization", value);
    if (zero) tree.set(*zero, "zero_optimization.stage", value_of<bool>(*zero) ? "1" : "0");
  }
  if (const Setting* zero = tree.find("zero_optimization"); zero != nullptr && zero->json != "{}") {
    throw zero->must_be("a section, with keys such as \"stage\"");
  }
  if (const auto torch = tree.take("optimizer.params.torch_adam"); torch && value_of<bool>(*torch)) {
    const Setting* decoupled = tree.find("optimizer.params.adam_w_mode");
    const bool automatic =
        std::ranges::count(tree.automatic, "optimizer.params.weight_decay", &Setting::key) > 0;
    if (automatic || tree.stated("optimizer.params.weight_decay") ||
        (decoupled && decoupled->json == "false")) {
      tree.notices.no_effect(*torch, fmt::format("here: {}", kOwnKernels));
    } else {
      tree.imply(*torch, "optimizer.params.weight_decay", "0.01");
    }
  }
  if (const auto interval = tree.take("pipeline.activation_checkpoint_interval")) {
    const bool recomputes = value_of<int64_t>(*interval, kSteps) > 0;
    tree.set(*interval, "activation_checkpointing.mode", recomputes ? "\"always\"" : "\"never\"");
    if (recomputes) tree.set(*interval, "activation_checkpointing.interval", interval->json);
  }
  const Setting* partition = tree.find("pipeline.partition");
  if (partition != nullptr && (partition->json == "\"best\"" || partition->json.starts_with("\"type:"))) {
    tree.notices.no_effect(*partition, "here: stages are balanced by cost");
    tree.take("pipeline.partition");
  }
}

}  // namespace

const Dialect& deepspeed_dialect() {
  static constexpr Dialect kDialect{"DeepSpeed", kKeys, translate};
  return kDialect;
}

}  // namespace baton
