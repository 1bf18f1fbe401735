#include "checkpointing/safetensors.h"

#include <algorithm>

#include "base/checksum.h"
#include "checkpointing/floats.h"
#include "checkpointing/safetensors_header.h"

namespace baton {

namespace {

// Hashing a piece pulls it into the cache, where the writer's copy then finds it: one pass over memory.
TensorRecord write_tensor(PosixWriter& file, const TensorToWrite& tensor, const Heartbeat& heartbeat) {
  const int64_t elements = count_elements(tensor.shape);
  Checksum checksum;
  for (int64_t offset = 0; offset < elements;) {
    const std::span<const float> run = tensor.piece(offset);
    if (run.empty()) throw Error("{} ends after {} of its {} values.", tensor.name, offset, elements);
    check_slice(tensor.name, tensor.shape, offset, std::ssize(run));
    for (auto bytes = std::as_bytes(run); !bytes.empty();) {
      const auto piece = bytes.first(std::min(bytes.size(), kPieceBytes));
      checksum.add(piece);
      file.write(piece);
      bytes = bytes.subspan(piece.size());
      if (heartbeat) heartbeat();
    }
    offset += std::ssize(run);
  }
  return {tensor.name, tensor.shape, checksum.text()};
}

}  // namespace

void WrittenFile::sync() const { sync_path(path); }

WrittenFile write_safetensors(const std::filesystem::path& path, std::span<const TensorToWrite> tensors,
                              const Heartbeat& heartbeat) {
  std::vector<TensorEntry> entries;
  for (const TensorToWrite& tensor : tensors)
    append_entry(entries, tensor.name, name_of(FloatFormat::F32), tensor.shape);
  const std::string header = encode_safetensors_header(entries);

  FileRecord record{.name = path.filename(),
                    .bytes = std::ssize(header) + (entries.empty() ? 0 : entries.back().end)};
  PosixWriter file(path);
  file.write(header);
  for (const TensorToWrite& tensor : tensors) record.tensors.push_back(write_tensor(file, tensor, heartbeat));
  file.close();
  record.checksum = file_checksum(header, record.tensors);
  return {path, std::move(record)};
}

WrittenFile write_text(const std::filesystem::path& path, std::string_view text) {
  PosixWriter file(path);
  file.write(text);
  file.close();
  return {path,
          {.name = path.filename(), .bytes = std::ssize(text), .checksum = Checksum().add(text).text()}};
}

std::string file_checksum(std::string_view header, std::span<const TensorRecord> tensors) {
  Checksum checksum;
  checksum.add(header);
  for (const TensorRecord& tensor : tensors) checksum.add(tensor.checksum);
  return checksum.text();
}

}  // namespace baton
