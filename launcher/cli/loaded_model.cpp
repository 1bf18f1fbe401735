#include "launcher/cli/loaded_model.h"

#include "configs/layout.h"
#include "configs/names.h"
#include "launcher/cli/data_options.h"
#include "launcher/runtime/model_builder.h"
#include "launcher/runtime/tokenizers.h"

namespace baton {

DataConfig data_rules_of(const StoredModel& model) {
  if (!model.manifest) return {};
  const DataConfig run = stored_config(model.manifest->config_json, model.folder).data;
  // The runs of format 1 had no begin token, and no key for it.
  return {.text_field = run.text_field,
          .prompt_field = run.prompt_field,
          .completion_field = run.completion_field,
          .isolate_documents = run.isolate_documents,
          .packing = run.packing,
          .overlong = run.overlong,
          .add_bos = model.manifest->format == 1 ? std::optional(false) : run.add_bos,
          .train_on = run.train_on};
}

DeviceChoice device_option(Job& job, const Arguments& arguments) {
  DeviceChoice device{};
  together(job.world(), [&] { device = arguments.choice("device", DeviceChoice::Auto, kDeviceNames); });
  return device;
}

StoredModel fetch_operand(Job& job, const Arguments& arguments) {
  StoredModel model = fetch_model(job, arguments.operands[0], ModelParts::Weights, arguments.string("base"));
  if (arguments.has("base") && (!model.base || model.base->folder.empty())) job.console().notice(kUnusedBase);
  return model;
}

ModelForInference open_for_inference(Job& job, const Arguments& arguments) {
  const DeviceChoice device = device_option(job, arguments);
  ModelForInference opened{fetch_operand(job, arguments)};
  opened.config.device = device;
  opened.config.model = opened.stored.model;
  DataConfig& data = opened.config.data;
  together(job.world(), [&] {
    data = data_rules_of(opened.stored);
    data.tokenizer = arguments.string("tokenizer");
    apply_data_options(arguments, data);
  });
  opened.tokenizer = fetch_tokenizer(job, data, opened.stored);
  return opened;
}

std::unique_ptr<Model> load_for_inference(Job& job, ModelForInference& opened, int64_t rows) {
  Config& config = opened.config;
  int64_t replicas = 0;
  together(job.world(), [&] { replicas = replica_count(config, job.world().size()); });
  config.batch = {.global = rows * replicas, .micro = rows, .accumulation = 1, .gradient_groups = replicas};
  const Device device = open_device(job, config);
  if (replicas == job.world().size() && config.expert_parallel_size == 1 && config.zero_stage < 3) {
    job.advise_on_memory([on_gpu = device.gpu.has_value(), precision = config.precision](int rank) {
      return fmt::format(
          "Rank {}, like every rank, holds the whole model in {}. {}", rank, name_of(precision),
          on_gpu ? "--device cpu uses the host's memory instead." : "Run fewer ranks on each node.");
    });
  }
  return build_model({.config = config,
                      .device = device,
                      .ranks = job.world(),
                      .notify = job.notifier(),
                      .origin = opened.stored});
}

}  // namespace baton
