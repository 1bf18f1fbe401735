#include "launcher/cli/loaded_model.h"

#include "configs/layout.h"
#include "configs/names.h"
#include "launcher/runtime/model_builder.h"
#include "launcher/runtime/tokenizers.h"

namespace baton {

DeviceChoice device_option(Job& job, const Arguments& arguments) {
  const std::string word = arguments.string("device", "auto");
  const auto* const choice = std::ranges::find(kDeviceNames, word);
  together(job.world(), [&] {
    if (choice == kDeviceNames.end())
      throw InputError("--device is \"{}\", but must be auto, cpu or cuda.", word);
  });
  return static_cast<DeviceChoice>(choice - kDeviceNames.begin());
}

ModelForInference open_for_inference(Job& job, const Arguments& arguments) {
  const DeviceChoice device = device_option(job, arguments);
  ModelForInference opened{fetch_model(job, arguments.operands[0], ModelParts::Weights)};
  opened.config.device = device;
  opened.config.model = opened.stored.model;
  opened.config.data.tokenizer = arguments.string("tokenizer");
  opened.tokenizer = fetch_tokenizer(job, opened.config.data, opened.stored);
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
