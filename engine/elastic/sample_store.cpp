#include "engine/elastic/sample_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace baton {

// The index starts as zeros, and processes share it through atomics that need no lock.
static_assert(std::atomic<uint64_t>::is_always_lock_free);

struct SampleStore::Header {
  std::atomic<int64_t> places;  // Handed out so far.
  std::atomic<int32_t> full;
  std::atomic<int32_t> write_error;
};

struct SampleStore::Record {
  static constexpr int64_t kBeingWritten = -1;

  std::atomic<uint64_t> tag;  // From the key; never 0 once the record is taken.
  std::atomic<int64_t> depth;
  std::atomic<int64_t> place;      // Counting from 1, through the memory and then the disk.
  std::atomic<uint64_t> checksum;  // Of the whole key, the depth and the entry.
};

namespace {

uint64_t entry_checksum(const SampleKey& key, int depth, std::span<const std::byte> entry) {
  return XXH3_64bits_withSeed(entry.data(), entry.size(), XXH3_64bits_withSeed(&key, sizeof key, depth));
}

[[noreturn]] void refuse_index(int error) {
  throw Error("cannot make its index ({})", std::generic_category().message(error));
}

}  // namespace

SampleKey sample_key(std::span<const std::span<const std::byte>> parts) {
  std::array<XXH128_hash_t, 2> chain{};  // The hash so far, and the next part's.
  for (const std::span<const std::byte> part : parts) {
    chain[1] = XXH3_128bits(part.data(), part.size());
    chain[0] = XXH3_128bits(&chain, sizeof chain);
  }
  return {chain[0].low64, chain[0].high64};
}

SampleStore::SampleStore(const Shape& shape, const std::filesystem::path& disk_folder)
    : shape_(shape),
      index_(ScratchFile::in_memory()),
      memory_(ScratchFile::in_memory()),
      disk_(shape.disk_entries > 0 ? ScratchFile::in_folder(disk_folder) : ScratchFile()) {
  // With its pages in place, the mapping cannot fault.
  if (const int error = ::posix_fallocate(index_.descriptor(), 0, static_cast<off_t>(index_bytes())))
    refuse_index(error);
  map_index();
}

SampleStore::SampleStore(const Address& address)
    : shape_(address.shape), index_(address.index), memory_(address.memory), disk_(address.disk) {
  map_index();
}

size_t SampleStore::record_count() const { return shape_.entries() + shape_.entries() / 2 + 64; }
size_t SampleStore::index_bytes() const { return sizeof(Header) + record_count() * sizeof(Record); }

void SampleStore::map_index() {
  void* start = ::mmap(nullptr, index_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, index_.descriptor(), 0);
  if (start == MAP_FAILED) refuse_index(errno);
  header_ = {static_cast<Header*>(start), Unmap{index_bytes()}};
}

void SampleStore::Unmap::operator()(Header* header) const { ::munmap(header, bytes); }

SampleStore::Usage SampleStore::usage() const {
  const int64_t entries = std::min(header_->places.load(), shape_.entries());
  const int64_t in_memory = std::min(entries, shape_.memory_entries);
  return {in_memory * shape_.entry_bytes, (entries - in_memory) * shape_.entry_bytes, header_->full != 0,
          header_->write_error};
}

bool SampleStore::is_taking_samples() const {
  return header_->places < shape_.entries() && header_->write_error == 0;
}

// Linear probing. Records are never removed, so an empty one ends the search.
SampleStore::Record* SampleStore::find(const SampleKey& key, bool add) const {
  const std::span records(reinterpret_cast<Record*>(header_.get() + 1), record_count());
  const uint64_t tag = key[1] | 1;
  for (size_t probe = 0; probe < records.size(); ++probe) {
    Record& record = records[(key[0] % records.size() + probe) % records.size()];
    uint64_t found = record.tag;
    if (found == 0 && !add) break;
    if ((found == 0 && record.tag.compare_exchange_strong(found, tag)) || found == tag) return &record;
  }
  return nullptr;
}

std::pair<const ScratchFile&, int64_t> SampleStore::locate(int64_t place) const {
  if (place <= shape_.memory_entries) return {memory_, (place - 1) * shape_.entry_bytes};
  return {disk_, (place - 1 - shape_.memory_entries) * shape_.entry_bytes};
}

int SampleStore::depth_of(const SampleKey& key) const {
  const Record* record = find(key, /*add=*/false);
  return record == nullptr ? 0 : static_cast<int>(std::max<int64_t>(record->depth, 0));
}

bool SampleStore::read(const SampleKey& key, int depth, std::span<std::byte> entry) const {
  Record* record = find(key, /*add=*/false);
  int64_t expected = depth;
  if (record == nullptr || depth == 0 || record->depth != expected) return false;
  const auto [file, offset] = locate(record->place);
  if (file.read(offset, entry) && entry_checksum(key, depth, entry) == record->checksum) return true;
  record->depth.compare_exchange_strong(expected, 0);  // So that it is written again.
  return false;
}

void SampleStore::write(const SampleKey& key, int depth, std::span<const std::byte> entry) const {
  Record* record = find(key, is_taking_samples());
  if (record == nullptr) {
    header_->full = 1;
    return;
  }
  int64_t before = record->depth;
  if (before == Record::kBeingWritten || before >= depth ||
      !record->depth.compare_exchange_strong(before, Record::kBeingWritten))
    return;

  if (record->place == 0) record->place = ++header_->places;
  const auto [file, offset] = locate(record->place);
  const bool fits = record->place <= shape_.entries();
  const bool written = fits && file.write(offset, entry);
  if (fits && !written) header_->write_error = errno;
  if (!written) header_->full = 1;
  record->checksum = entry_checksum(key, depth, entry);
  record->depth = written ? depth : 0;
}

}  // namespace baton
