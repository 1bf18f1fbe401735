#include "checkpointing/checkpoint_tensors.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/units.h"
#include "checkpointing/safetensors_reader.h"

namespace baton {

namespace {

bool holds_tensors(const FileRecord& record) { return record.name.ends_with(".safetensors"); }

void check_size(const PosixReader& file, const FileRecord& record) {
  if (file.size() == record.bytes) return;
  throw DamagedFile("{} is {}: it holds {}, and the manifest says {}.", file.path().string(),
                    file.size() < record.bytes ? "truncated" : "too long", plural(file.size(), "byte"),
                    format_count(record.bytes));
}

void check_checksum(const PosixReader& file, std::string_view part, const std::string& found,
                    const std::string& recorded) {
  if (found == recorded) return;
  throw DamagedFile("{} is damaged: the checksum of {} is {}, and the manifest says {}.",
                    file.path().string(), part, found, recorded);
}

// One for each of `record.tensors`, in order.
std::vector<StoredTensor> locate_tensors(const PosixReader& file, const FileRecord& record) {
  check_size(file, record);
  const SafetensorsContents contents = read_safetensors_header(file);
  check_checksum(file, "its header", file_checksum(contents.header, record.tensors), record.checksum);
  std::map<std::string, StoredTensor> by_name;
  for (const StoredTensor& tensor : contents.tensors) by_name[tensor.name] = tensor;
  std::vector<StoredTensor> tensors;
  for (const TensorRecord& listed : record.tensors) {
    const auto stored = by_name.find(listed.name);
    if (stored == by_name.end() || stored->second.shape != listed.shape) {
      throw DamagedFile("{} lacks {}, which the manifest lists.", file.path().string(), listed.name);
    }
    tensors.push_back(stored->second);
  }
  return tensors;
}

std::string hash_bytes(const PosixReader& file, int64_t position, int64_t bytes, const Heartbeat& heartbeat) {
  Checksum checksum;
  std::vector<std::byte> buffer(std::min<int64_t>(bytes, kPieceBytes));
  for (int64_t done = 0; done < bytes; done += std::ssize(buffer)) {
    const auto piece = std::span(buffer).first(std::min(bytes - done, std::ssize(buffer)));
    file.read(position + done, piece);
    checksum.add(piece);
    if (heartbeat) heartbeat();
  }
  return checksum.text();
}

class CheckpointTensors final : public TensorSource {
 public:
  CheckpointTensors(const std::filesystem::path& checkpoint, const Manifest& manifest) : folder_(checkpoint) {
    for (const FileRecord& record : manifest.files) {
      if (!holds_tensors(record)) continue;
      const std::vector<StoredTensor> tensors = locate_tensors(PosixReader(checkpoint / record.name), record);
      for (size_t i = 0; i < tensors.size(); ++i) {
        if (!shapes_.emplace(tensors[i].name, tensors[i].shape).second) {
          throw DamagedFile("{} holds {} twice.", checkpoint.string(), tensors[i].name);
        }
        tensors_[tensors[i].name] = {tensors[i], record.tensors[i].checksum};
      }
    }
  }

  const TensorShapes& shapes() const override { return shapes_; }

  void read(const std::string& name, int64_t offset, std::span<float> values) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) throw InputError("{} holds no tensor {}.", folder_.string(), name);
    const auto& [tensor, checksum] = found->second;
    const PosixReader file(tensor.path);
    tensor.read(file, offset, values);
    if (std::ssize(values) == count_elements(tensor.shape)) {
      check_checksum(file, name, Checksum().add(std::as_bytes(values)).text(), checksum);
    }
  }

 private:
  struct Recorded {
    StoredTensor tensor;
    std::string checksum;
  };

  std::filesystem::path folder_;
  TensorShapes shapes_;
  std::map<std::string, Recorded> tensors_;
};

}  // namespace

void verify_file(const std::filesystem::path& checkpoint, const FileRecord& record,
                 const Heartbeat& heartbeat) {
  const PosixReader file(checkpoint / record.name);
  if (!holds_tensors(record)) {
    check_size(file, record);
    check_checksum(file, "its text", hash_bytes(file, 0, file.size(), heartbeat), record.checksum);
    return;
  }
  const std::vector<StoredTensor> tensors = locate_tensors(file, record);
  for (size_t i = 0; i < tensors.size(); ++i) {
    check_checksum(file, tensors[i].name, hash_bytes(file, tensors[i].position, tensors[i].bytes, heartbeat),
                   record.tensors[i].checksum);
  }
}

std::unique_ptr<TensorSource> open_checkpoint_tensors(const std::filesystem::path& checkpoint,
                                                      const Manifest& manifest) {
  return std::make_unique<CheckpointTensors>(checkpoint, manifest);
}

}  // namespace baton
