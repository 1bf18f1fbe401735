#pragma once

#include <baton/loss.h>
#include <baton/session.h>
#include <baton/step_result.h>

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

namespace baton {

class Engine;

// A list of layers, laid out over the job's ranks as the config says, with its optimizer.
//
// All ranks construct it and call its members together, with the same arguments, and all get the same
// results. Bad input throws a std::runtime_error on every rank and changes nothing. A layer that fails ends
// the job, with a message that names it.
class PipelineEngine {
 public:
  PipelineEngine(const Setup& setup, Layers layers, Loss loss);
  ~PipelineEngine();
  PipelineEngine(PipelineEngine&&) noexcept;
  PipelineEngine& operator=(PipelineEngine&&) noexcept;

  // One step of the optimizer on a whole batch, of all replicas together. The first dimension of every tensor
  // counts its rows, of which there may be any number.
  StepResult train_batch(const Payload& inputs, const Payload& targets = {});

  // The loss, with the layers in evaluation mode.
  double eval_batch(const Payload& inputs, const Payload& targets = {});

  // The last layer's output in evaluation mode, on the CPU, with the micro-batches' rows joined again.
  Payload predict(const Payload& inputs);

  // Adds a checkpoint of this step to `folder`, and keeps the newest `checkpoint.keep`. It never deletes the
  // checkpoints of another model.
  void save(const std::filesystem::path& folder);

  // Saves if `checkpoint.interval` or `checkpoint.interval_minutes` calls for it, and says whether it did.
  // Call it after every step.
  bool save_if_due(const std::filesystem::path& folder);

  // Takes the weights, buffers, optimizer state and step of a checkpoint of any layout: the newest intact one
  // in a folder of `save`, or one that `path` itself names.
  void load(const std::filesystem::path& path);

  // Loads from `folder` if anything was ever saved there, and says whether it did. Refuses a run that started
  // from other weights than the config's `init_from`. A run that is extended keeps the default warm-up that
  // it began with.
  bool resume(const std::filesystem::path& folder);

  // Computes in float32, bfloat16 or float16 from now on. The master weights stay in float32.
  void to(at::ScalarType dtype);

  // Refused, unless the pipeline is there already: the config's `device` places it.
  void to(at::Device device);

  // A whole parameter or buffer, such as "input.weight", as a copy in float32 on the CPU.
  at::Tensor parameter(const std::string& name) const;

  // A rank may call these alone.
  std::vector<std::string> parameter_names() const;
  int64_t step() const;
  const Config& config() const;

  Engine& core();  // For Baton's own commands.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace baton
