#include "launcher/cli/loaded_model.h"

#include "configs/names.h"
#include "engine/run/checkpoint_search.h"
#include "launcher/runtime/device.h"
#include "launcher/runtime/tokenizers.h"
#include "layers/gpt.h"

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
  const int64_t ranks = job.world().size();
  config.batch = {.global = rows * ranks, .micro = rows, .accumulation = 1, .gradient_groups = ranks};
  const Device device = open_device(job, config);
  job.advise_on_memory([on_gpu = device.gpu.has_value()](int rank) {
    return fmt::format(
        "Rank {}, like every rank, holds the whole model in fp32. {}", rank,
        on_gpu ? "--device cpu uses the host's memory instead." : "Run fewer ranks on each node.");
  });
  const std::vector<LayerSpec> specs = gpt_specs(config, device.hardware.kernels);
  auto model =
      std::make_unique<Model>(config, device.hardware,
                              Placement{specs, make_plan(config, specs, ranks, job.notifier())}, job.world());
  verify_weights(opened.stored, job.world());
  model->load(*fetch_tensors(job, opened.stored));
  return model;
}

}  // namespace baton
