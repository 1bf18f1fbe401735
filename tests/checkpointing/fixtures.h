#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "checkpointing/shape.h"
#include "checkpointing/stored_model.h"

namespace baton::testing {

// While one lives, this program's open, write, fsync, rename, mkdir, unlink and rmdir calls are counted.
class FaultyDisk {
 public:
  // Call number `call`, from 0, fails with `error`. With `crash` so do all later ones, which leaves the disk
  // as a process killed at that point would.
  explicit FaultyDisk(int call = -1, int error = 0, bool crash = false);
  ~FaultyDisk();
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;

  // Such as "fsync /tmp/run/checkpoints"; a rename shows its new name.
  const std::vector<std::string>& calls() const { return calls_; }

  bool admit(std::string_view operation, const std::string& path);

 private:
  int failing_call_;
  int error_;
  bool crash_;
  std::vector<std::string> calls_;
};

// A whole model of the given type with one block; `settings` are more "key=value" for its config.
ModelConfig tiny_model(const std::string& type = "gpt_neox", const std::vector<std::string>& settings = {});

// Stands in for the layer specs, which need LibTorch, as the source of a tiny model's weights and shapes.
TensorShapes test_shapes(const ModelConfig& model);

// first, first + 1, ...
std::vector<float> counting(int64_t count, float first = 0);

// The tensors' values count on from `first`, in the order of their names.
WrittenFile write_counting(const std::filesystem::path& path, const TensorShapes& shapes, float first = 0);

// Saves as a job does, with values that depend on the step. Returns the notices.
std::vector<std::string> save(const std::filesystem::path& output_dir, int64_t step, int64_t keep = 0,
                              const ModelConfig& model = tiny_model());

std::vector<float> read_tensor(const TensorSource& source, const std::string& name);

// A safetensors file, put together without the code under test.
std::string safetensors_bytes(std::string_view header, std::string_view data);

void overwrite(const std::filesystem::path& path, std::string_view bytes);

// Replaces the first `from` in a file, which must hold one.
void edit(const std::filesystem::path& path, std::string_view from, std::string_view to);

inline void ignore_notice(const std::string&) {}

}  // namespace baton::testing
