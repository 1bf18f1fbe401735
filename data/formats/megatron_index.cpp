#include "data/formats/megatron_index.h"

#include <algorithm>

#include "base/error.h"

namespace baton {
namespace {

constexpr size_t kHeaderBytes = 34;
constexpr int64_t kMaxBinBytes = int64_t{1} << 60;

TokenArray token_type(int code, std::string_view name) {
  switch (code) {
    case 1:
    case 2:
      return {.width = 1, .is_signed = code == 2};
    case 3:
    case 8:
      return {.width = 2, .is_signed = code == 3};
    case 4:
    case 5:
      return {.width = code == 4 ? 4 : 8, .is_signed = true};
    case 6:
    case 7:
      throw InputError("{} describes floating-point values (dtype {}), not token ids.", name, code);
    default:
      throw InputError("{} is damaged: {} is not one of Megatron's dtype codes.", name, code);
  }
}

// Calls `check` on all of [0, count), or on a spread of it that includes both ends.
void spot_check(int64_t count, const auto& check) {
  const int64_t stride = count <= MegatronIndex::kCheckedWhole ? 1 : count / 64;
  for (int64_t i = 0; i < count - 1; i += stride) check(i);
  if (count > 0) check(count - 1);
}

}  // namespace

MegatronIndex::MegatronIndex(std::string_view bytes, std::string_view name) {
  if (bytes.starts_with("TNTIDX")) {
    throw InputError("{} is in the old \"lazy\" format. Make it again with --dataset-impl mmap.", name);
  }
  if (!kMegatronMagic.starts_with(bytes.substr(0, kMegatronMagic.size()))) {
    throw InputError("{} is not a Megatron index: it does not begin with MMIDIDX.", name);
  }
  if (bytes.size() < kHeaderBytes) {
    throw InputError("{} is truncated: it ends inside its header. Copy it again.", name);
  }
  if (const auto version = load_element<uint64_t>(bytes.substr(9)); version != 1) {
    throw InputError("{} has version {}; Baton reads version 1.", name, version);
  }
  type_ = token_type(load_element<uint8_t>(bytes.substr(17)), name);

  const auto sequences = load_element<uint64_t>(bytes.substr(18));
  const auto documents = load_element<uint64_t>(bytes.substr(26));
  const std::string_view arrays = bytes.substr(kHeaderBytes);
  if (sequences > arrays.size() / 12 || documents > (arrays.size() - 12 * sequences) / 8) {
    throw InputError(
        "{} is truncated: {} bytes cannot hold its {} sequences and {} boundaries. Copy it again.", name,
        bytes.size(), sequences, documents);
  }
  // Megatron-core may append a mode byte for each sequence.
  if (const size_t rest = arrays.size() - 12 * sequences - 8 * documents; rest != 0 && rest != sequences) {
    throw InputError("{} is damaged: {} bytes follow what its header describes.", name, rest);
  }
  offsets_ = arrays.substr(4 * sequences, 8 * sequences);
  boundaries_ = arrays.substr(12 * sequences, 8 * documents);
  check_sequences(arrays.substr(0, 4 * sequences), name);
  check_documents(name);
}

void MegatronIndex::check_sequences(std::string_view lengths, std::string_view name) {
  spot_check(sequences(), [&](int64_t i) {
    const auto length = load_element<int32_t>(lengths, i);
    const auto offset = load_element<int64_t>(offsets_, i);
    if (length < 0 || offset < 0 || offset > (i == 0 ? 0 : kMaxBinBytes) || offset % type_.width != 0) {
      throw InputError("{} is damaged: sequence {} has length {} and offset {}.", name, i, length, offset);
    }
    bin_bytes_ = offset + length * type_.width;
    if (i + 1 < sequences() && load_element<int64_t>(offsets_, i + 1) != bin_bytes_) {
      throw InputError("{} is damaged: sequence {} does not begin where sequence {} ends.", name, i + 1, i);
    }
  });
}

void MegatronIndex::check_documents(std::string_view name) const {
  int64_t previous = 0;
  spot_check(documents(), [&](int64_t i) {
    const auto boundary = load_element<int64_t>(boundaries_, i);
    if (boundary < previous || boundary > sequences()) {
      throw InputError("{} is damaged: document {} begins at sequence {}, which is not within {} to {}.",
                       name, i, boundary, previous, sequences());
    }
    previous = boundary;
  });
}

TokenArray MegatronIndex::tokens(std::string_view bin, std::string_view bin_name) const {
  if (std::ssize(bin) != bin_bytes_) {
    throw InputError("{} {}: it has {} bytes, and its .idx describes {}. Copy both again.", bin_name,
                     std::ssize(bin) < bin_bytes_ ? "is truncated" : "does not match its index", bin.size(),
                     bin_bytes_);
  }
  return {bin, type_.width, type_.is_signed};
}

int64_t MegatronIndex::document_start(int64_t document) const {
  const auto sequence = load_element<int64_t>(boundaries_, document);
  const int64_t offset =
      sequence >= 0 && sequence < sequences() ? load_element<int64_t>(offsets_, sequence) : bin_bytes_;
  return std::clamp<int64_t>(offset, 0, bin_bytes_) / type_.width;
}

}  // namespace baton
