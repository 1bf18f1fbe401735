#include "checkpointing/safetensors_reader.h"

#include <algorithm>

#include "base/units.h"
#include "checkpointing/floats.h"
#include "checkpointing/safetensors_header.h"

namespace baton {

namespace {

constexpr int64_t kLengthBytes = sizeof(uint64_t);

int64_t read_header_length(const PosixReader& file) {
  const std::string name = file.path().string();
  uint64_t length = 0;
  if (file.size() < kLengthBytes) {
    throw DamagedFile("{} is truncated: it holds only {}.", name, plural(file.size(), "byte"));
  }
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > kMaxHeaderBytes) {
    if (file.read_text(0, std::min<int64_t>(file.size(), 64)).find("git-lfs") != std::string::npos) {
      throw DamagedFile("{} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder.", name);
    }
    throw DamagedFile("{} is not a safetensors file: it claims a header of {} bytes, and the limit is {}.",
                      name, length, format_count(kMaxHeaderBytes));
  }
  if (static_cast<int64_t>(length) > file.size() - kLengthBytes) {
    throw DamagedFile("{} is truncated: it ends inside its header of {}.", name, plural(length, "byte"));
  }
  return static_cast<int64_t>(length);
}

}  // namespace

void StoredTensor::require_float() const {
  if (!float_format(dtype)) {
    throw InputError(
        "{}: {} is stored as {}, and Baton reads F32, F16, BF16 and F64. Use unquantized weights.",
        path.string(), name, dtype);
  }
}

void StoredTensor::read(const PosixReader& file, int64_t offset, std::span<float> values) const {
  require_float();
  check_slice(name, shape, offset, std::ssize(values));
  const FloatFormat format = *float_format(dtype);
  const int64_t width = bytes_of(format);
  if (format == FloatFormat::F32) return file.read(position + offset * width, std::as_writable_bytes(values));

  std::vector<std::byte> buffer(std::min(kPieceBytes, values.size() * width));
  while (!values.empty()) {
    const size_t count = std::min(values.size(), buffer.size() / width);
    file.read(position + offset * width, std::span(buffer).first(count * width));
    decode_floats(format, buffer, values.first(count));
    offset += static_cast<int64_t>(count);
    values = values.subspan(count);
  }
}

SafetensorsContents read_safetensors_header(const PosixReader& file) {
  const int64_t data_start = kLengthBytes + read_header_length(file);
  SafetensorsContents contents{.header = file.read_text(0, data_start)};
  const std::string_view json = std::string_view(contents.header).substr(kLengthBytes);
  for (TensorEntry& entry : parse_safetensors_header(json, file.size() - data_start, file.path())) {
    contents.tensors.push_back({std::move(entry.name), std::move(entry.dtype), std::move(entry.shape),
                                file.path(), data_start + entry.begin, entry.end - entry.begin});
  }
  return contents;
}

}  // namespace baton
