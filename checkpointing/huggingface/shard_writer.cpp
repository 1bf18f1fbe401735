#include "checkpointing/huggingface/shard_writer.h"

#include <algorithm>
#include <cmath>

#include "checkpointing/safetensors_header.h"

namespace baton {

FloatFormat format_of(Precision precision) {
  return precision == Precision::Bf16   ? FloatFormat::BF16
         : precision == Precision::Fp16 ? FloatFormat::F16
                                        : FloatFormat::F32;
}

void ShardWriter::write(const std::filesystem::path& path, const std::vector<HfTensor>& shard) {
  std::vector<TensorEntry> entries;
  for (const HfTensor& tensor : shard) append_entry(entries, tensor.name, name_of(format_), tensor.shape);
  PosixWriter file(path);
  file.write(encode_safetensors_header(entries));
  for (const HfTensor& tensor : shard) write_tensor(file, tensor);
  file.close();
}

void ShardWriter::hold(const std::string& baton_name) {
  if (baton_name == held_) return;
  values_ = std::vector<float>();  // Frees the previous tensor before the next is allocated.
  values_.resize(count_elements(source_.shapes().at(baton_name)));
  source_.read(baton_name, 0, values_);
  held_ = baton_name;
}

void ShardWriter::refuse_values(const std::string& baton_name) const {
  if (!std::ranges::all_of(values_, [](float value) { return std::isfinite(value); }))
    throw InputError("cannot export: {} holds values that are not finite. Export an earlier checkpoint.",
                     baton_name);
  throw InputError("cannot export: {} holds {:g}, which would be infinite in {}. Export with --dtype {}.",
                   baton_name, std::ranges::max(values_, {}, [](float value) { return std::abs(value); }),
                   format_ == FloatFormat::F16 ? "fp16" : "bf16",
                   format_ == FloatFormat::F16 ? "bf16 or fp32" : "fp32");
}

void ShardWriter::write_tensor(PosixWriter& file, const HfTensor& tensor) {
  hold(tensor.baton_name);
  std::vector<float> piece;
  std::vector<std::byte> bytes;
  const auto flush = [&] {
    bytes.resize(piece.size() * bytes_of(format_));
    if (encode_floats(format_, piece, bytes) > 0) refuse_values(tensor.baton_name);
    file.write(bytes);
    piece.clear();
  };
  for (int64_t outer = 0; outer < tensor.outer; ++outer) {
    for (int64_t inner = 0; inner < tensor.inner; ++inner) {
      const int64_t start = tensor.baton_offset + (inner * tensor.outer + outer) * tensor.chunk;
      for (const float value : std::span(values_).subspan(start, tensor.chunk)) {
        piece.push_back(value);
        if (piece.size() * sizeof value == kPieceBytes) flush();
      }
    }
  }
  flush();
}

}  // namespace baton
