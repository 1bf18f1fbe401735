#undef _FORTIFY_SOURCE  // It would turn the calls that are defined below into inline wrappers.

#include "tests/checkpointing/fixtures.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdarg>
#include <fstream>
#include <numeric>

#include "checkpointing/store.h"
#include "configs/settings.h"
#include "tests/support/support.h"

namespace baton::testing {

namespace fs = std::filesystem;

namespace {

FaultyDisk* active_disk = nullptr;

std::string path_of(const char* path) { return path; }

std::string path_of(int descriptor) { return fs::read_symlink(fmt::format("/proc/self/fd/{}", descriptor)); }

bool admitted(const char* name, auto subject) {
  return !active_disk || active_disk->admit(name, path_of(subject));
}

template <typename Function, typename... Args>
auto intercept(Function*, const char* name, auto subject, Args... args) {
  return admitted(name, subject) ? reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name))(args...) : -1;
}

}  // namespace

FaultyDisk::FaultyDisk(int call, int error, bool crash) : failing_call_(call), error_(error), crash_(crash) {
  active_disk = this;
}

FaultyDisk::~FaultyDisk() { active_disk = nullptr; }

bool FaultyDisk::admit(std::string_view operation, const std::string& path) {
  const int64_t call = std::ssize(calls_);
  calls_.push_back(fmt::format("{} {}", operation, path));
  if (crash_ ? call < failing_call_ : call != failing_call_) return true;
  errno = error_;
  return false;
}

ModelConfig tiny_model(const std::string& type, const std::vector<std::string>& settings) {
  std::vector<std::string> overrides{"model.type=" + type};
  for (const std::string& setting : settings) overrides.push_back("model." + setting);
  constexpr std::string_view kConfig =
      R"({"model": {"num_layers": 1, "hidden_size": 16, "num_attention_heads": 2,
      "intermediate_size": 12, "seq_length": 4, "vocab_size": 5}})";
  return Settings::parse(kConfig, "test", overrides).to_config(ignore_notice).model;
}

TensorShapes test_shapes(const ModelConfig& model) {
  const int64_t hidden = model.hidden_size;
  const int64_t queries = model.num_attention_heads * model.head_dim;
  const int64_t keys = model.num_kv_heads * model.head_dim;
  const int64_t experts = model.moe.num_experts;

  TensorShapes shapes;
  const auto add = [&](const std::string& name, const TensorShape& weight, bool bias) {
    shapes[name + ".weight"] = weight;
    if (bias) shapes[name + ".bias"] = {weight.begin(), weight.end() - (weight.size() > 1 ? 1 : 0)};
  };
  const auto add_norm = [&](const std::string& name, int64_t features) {
    add(name, {features}, model.norm == NormKind::LayerNorm);
  };
  const auto add_branch_norms = [&](const std::string& branch) {
    using enum NormPlacement;
    if (model.norm_placement != AfterBranch) add_norm(branch + ".norm", hidden);
    if (model.norm_placement == AfterBranch || model.norm_placement == Sandwich)
      add_norm(branch + ".output_norm", hidden);
  };

  add("embedding.tokens", {model.vocab_size, hidden}, false);
  if (model.positions == Positions::Learned) add("embedding.positions", {model.max_positions, hidden}, false);
  for (int64_t layer = 0; layer < model.num_layers; ++layer) {
    const std::string block = fmt::format("blocks.{}.", layer);
    add_branch_norms(block + "attention");
    if (model.qk_norm != QkNorm::None) {
      add_norm(block + "attention.q_norm", model.qk_norm == QkNorm::Head ? model.head_dim : queries);
      add_norm(block + "attention.k_norm", model.qk_norm == QkNorm::Head ? model.head_dim : keys);
    }
    add(block + "attention.qkv", {queries + 2 * keys, hidden}, model.qkv_bias);
    add(block + "attention.out", {hidden, queries}, model.attention_output_bias);
    add_branch_norms(block + "mlp");
    const int64_t inner = model.moe.in_block(layer) ? model.expert_size() : model.intermediate_size;
    const int64_t projected = is_gated(model.activation) ? 2 * inner : inner;
    if (model.moe.in_block(layer)) {
      add(block + "mlp.router", {experts, hidden}, false);
      add(block + "mlp.experts.up", {experts, projected, hidden}, model.mlp_bias);
      add(block + "mlp.experts.down", {experts, hidden, inner}, model.mlp_bias);
    } else {
      add(block + "mlp.up", {projected, hidden}, model.mlp_bias);
      add(block + "mlp.down", {hidden, inner}, model.mlp_bias);
    }
  }
  if (model.final_norm) add_norm("head.norm", hidden);
  if (!model.tie_embeddings) shapes["head.output.weight"] = {model.vocab_size, hidden};
  if (model.head_bias) shapes["head.output.bias"] = {model.vocab_size};
  return shapes;
}

std::vector<float> counting(int64_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

WrittenFile write_counting(const fs::path& path, const TensorShapes& shapes, float first) {
  std::vector<TensorToWrite> tensors;
  for (const auto& [name, shape] : shapes) {
    const auto piece = [values = counting(count_elements(shape), first)](int64_t offset) {
      return std::span(values).subspan(offset);
    };
    tensors.push_back({name, shape, piece});
    first += static_cast<float>(count_elements(shape));
  }
  return write_safetensors(path, tensors, {});
}

std::vector<std::string> save(const fs::path& output_dir, int64_t step, int64_t keep,
                              const ModelConfig& model) {
  const CheckpointStore store(output_dir);
  const fs::path staging = store.begin(step);
  std::vector<std::string> notices;
  try {
    Manifest manifest{.config_json = to_json({.model = model}), .state = {.step = step}};
    for (const WrittenFile& file :
         {write_counting(staging / "weights.safetensors", test_shapes(model), static_cast<float>(step)),
          write_counting(staging / "state.safetensors", {{"optimizer.m.head.norm.weight", {16}}}),
          write_text(staging / "tokenizer.json", "{}")}) {
      file.sync();
      manifest.files.push_back(file.record);
    }
    store.commit(staging, manifest);
    store.prune(keep, [&](const std::string& notice) { notices.push_back(notice); });
  } catch (const Error&) {
    store.abandon(staging);
    throw;
  }
  return notices;
}

std::vector<float> read_tensor(const TensorSource& source, const std::string& name) {
  std::vector<float> values(count_elements(source.shapes().at(name)));
  source.read(name, 0, values);
  return values;
}

std::string safetensors_bytes(std::string_view header, std::string_view data) {
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(header.size() >> shift);
  return bytes.append(header).append(data);
}

// Some file systems flush a file that is emptied and rewritten, which is slow.
void overwrite(const fs::path& path, std::string_view bytes) {
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

void edit(const fs::path& path, std::string_view from, std::string_view to) {
  std::string text = read_file(path);
  overwrite(path, text.replace(text.find(from), from.size(), to));
}

}  // namespace baton::testing

using baton::testing::admitted;
using baton::testing::intercept;

extern "C" {

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return intercept(open, "open", path, path, flags, mode);
}

ssize_t write(int file, const void* bytes, size_t count) {
  return intercept(write, "write", file, file, bytes, count);
}

// No test here cuts the power, and thousands of real syncs would take a minute.
int fsync(int file) { return admitted("fsync", file) ? 0 : -1; }

int rename(const char* from, const char* to) noexcept { return intercept(rename, "rename", to, from, to); }
int mkdir(const char* path, mode_t mode) noexcept { return intercept(mkdir, "mkdir", path, path, mode); }
int unlink(const char* path) noexcept { return intercept(unlink, "unlink", path, path); }
int rmdir(const char* path) noexcept { return intercept(rmdir, "rmdir", path, path); }

}  // extern "C"
