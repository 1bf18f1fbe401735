#include "checkpointing/gguf/export.h"

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "checkpointing/gguf/export_file.h"
#include "checkpointing/gguf/hyperparameters.h"
#include "checkpointing/gguf/tensor_layout.h"
#include "checkpointing/gguf/window.h"
#include "checkpointing/lora/merge.h"
#include "configs/lora.h"

namespace baton::gguf {
namespace {

constexpr uint32_t kQuantizationVersion = 2;

// Keeps one of Baton's tensors in memory at a time. Each is read whole, because only then does a checkpoint
// verify the tensor's checksum.
class TensorWriter {
 public:
  TensorWriter(const TensorSource& source, PosixWriter& file) : source_(source), file_(file) {}

  void write(const PlannedTensor& tensor) {
    const std::span<const float> source =
        tensor.baton_name.empty() ? tensor.constants : hold(tensor.baton_name);
    const int64_t rows = count_elements(tensor.shape) / tensor.width;
    std::vector<float> piece;
    std::vector<std::byte> bytes;
    for (int64_t row = 0; row < rows; ++row) {
      tensor.append_row(row, source, piece);
      if (piece.size() * sizeof(float) < kPieceBytes && row + 1 < rows) continue;
      bytes.resize(stored_bytes(tensor.type, std::ssize(piece)));
      if (!encode_elements(tensor.type, piece, bytes)) refuse_values(tensor, piece);
      file_.write(bytes);
      piece.clear();
    }
    file_.write(std::string(padded(tensor.bytes()) - tensor.bytes(), '\0'));
  }

 private:
  const std::vector<float>& hold(const std::string& baton_name) {
    if (baton_name == held_) return values_;
    values_ = std::vector<float>();  // Frees the previous tensor before the next is allocated.
    values_.resize(count_elements(source_.shapes().at(baton_name)));
    source_.read(baton_name, 0, values_);
    held_ = baton_name;
    return values_;
  }

  [[noreturn]] static void refuse_values(const PlannedTensor& tensor, std::span<const float> values) {
    const std::string& name = tensor.baton_name.empty() ? tensor.name : tensor.baton_name;
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      throw InputError("cannot export: {} holds values that are not finite. Export an earlier checkpoint.",
                       name);
    throw InputError("cannot export: {} holds {:g}, which would be infinite in {}. Export with --dtype {}.",
                     name, std::ranges::max(values, {}, [](float value) { return std::abs(value); }),
                     name_of(tensor.type), tensor.type == TensorType::BF16 ? "fp32" : "bf16 or fp32");
  }

  const TensorSource& source_;
  PosixWriter& file_;
  std::string held_;
  std::vector<float> values_;
};

// What a user of the file should know about the model in it.
void add_model_notices(const Architecture& graph, const ModelConfig& model,
                       std::vector<std::string>& notices) {
  if (graph.family.empty()) {
    notices.push_back(fmt::format(
        "llama.cpp's usual architecture for {} {}, so the file uses {}, which has the same maths", model.type,
        window_matters(model) ? "has no sliding window" : "lacks a setting of this model", graph.name));
  }
  if (std::ssize(windowed_layers(graph, model)) > model.num_layers) {
    notices.emplace_back(
        "llama.cpp needs a layer without the sliding window, so the file has one more, which changes no "
        "output");
  }
  if (model.activation != graph.activation) {
    notices.emplace_back(
        "llama.cpp computes GELU by its tanh approximation, which is within 0.0005 of this model's exact "
        "one");
  }
  const RotaryScaling& scaling = model.rotary_scaling;
  if (model.positions == Positions::Rotary && scaling.type == RotaryScaling::Type::LongRope &&
      scaling.short_factor != scaling.long_factor) {
    notices.push_back(
        fmt::format("llama.cpp chooses LongRoPE's factors by the size of its context, and Baton by the "
                    "length of the text; for texts of up to {0} tokens, run it with `-c {0}`",
                    scaling.original_max_positions));
  }
}

}  // namespace

std::string_view export_model(const StoredModel& model, const WeightShapesOf& shapes_of,
                              const std::string& run_id, const ExportedTokenizer& tokenizer, TensorType type,
                              const std::filesystem::path& out, const Notify& notify) {
  const ModelConfig config = without_lora(model.model);
  const Architecture& graph = choose_architecture(config);
  std::vector<std::string> notices;
  add_model_notices(graph, config, notices);
  const Metadata vocabulary = vocabulary_metadata(tokenizer, config.vocab_size, notices);

  const std::unique_ptr<TensorSource> source = open_merged_tensors(model, shapes_of);
  const std::vector<PlannedTensor> tensors = plan_tensors(graph, config, source->shapes(), type);
  const auto unquantized = std::ranges::count(tensors, TensorType::F16, &PlannedTensor::type);
  if (type == TensorType::Q8 && unquantized > 0) {
    notices.push_back(
        fmt::format("the matrices whose rows are not whole blocks of {} are stored in fp16 ({} of them)",
                    kQ8BlockElements, unquantized));
  }

  const ExportFile target(out, model, shapes_of, run_id, notify);
  const auto header_for = [&](int64_t file_bytes) {
    Metadata metadata{{"general.architecture", std::string(graph.name)}};
    const Metadata general{{"general.type", "model"},
                           {"general.file_type", file_type(type)},
                           {"general.quantization_version", kQuantizationVersion}};
    for (const Metadata& part :
         {target.record(file_bytes), general, hyperparameters(graph, config), vocabulary})
      metadata.insert(metadata.end(), part.begin(), part.end());
    return encode_header(metadata, {tensors.begin(), tensors.end()});
  };
  int64_t file_bytes = std::ssize(header_for(0));
  for (const PlannedTensor& tensor : tensors) file_bytes += padded(tensor.bytes());

  PosixWriter file(target.staged());
  file.write(header_for(file_bytes));
  TensorWriter writer(*source, file);
  for (const PlannedTensor& tensor : tensors) writer.write(tensor);
  file.close();
  target.publish();
  std::ranges::for_each(notices, notify);
  return graph.name;
}

}  // namespace baton::gguf
