#pragma once

#include <baton/config.h>

#include <filesystem>
#include <string>
#include <vector>

#include "checkpointing/floats.h"
#include "checkpointing/huggingface/tensor_layout.h"
#include "checkpointing/stored_model.h"

namespace baton {

FloatFormat format_of(Precision precision);

// Writes safetensors files in the layout of transformers. It keeps one of Baton's tensors in memory at a
// time. Each is read whole, because only then does a checkpoint verify the tensor's checksum.
class ShardWriter {
 public:
  ShardWriter(const TensorSource& source, FloatFormat format) : source_(source), format_(format) {}

  // Throws InputError if a value is not finite in the format.
  void write(const std::filesystem::path& path, const std::vector<HfTensor>& shard);

 private:
  void hold(const std::string& baton_name);
  [[noreturn]] void refuse_values(const std::string& baton_name) const;
  void write_tensor(PosixWriter& file, const HfTensor& tensor);

  const TensorSource& source_;
  FloatFormat format_;
  std::string held_;
  std::vector<float> values_;
};

}  // namespace baton
