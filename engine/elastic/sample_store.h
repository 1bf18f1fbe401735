#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <utility>

#include "engine/elastic/scratch_file.h"

namespace baton {

// A 128-bit hash of all that the frozen layers see of a sample.
using SampleKey = std::array<uint64_t, 2>;
SampleKey sample_key(std::span<const std::span<const std::byte>> parts);

// One entry of a fixed size for each sample: its activations at the greatest depth that has been stored.
// Any number of a node's processes may use it at once. An entry that is damaged or half written reads as
// absent.
//
// The first samples to come take the memory, the next the disk, and the rest stay out. Nothing is evicted: an
// epoch visits every sample once, so none is worth more than another.
class SampleStore {
 public:
  struct Shape {
    int64_t entry_bytes = 0;
    int64_t memory_entries = 0;
    int64_t disk_entries = 0;

    int64_t entries() const { return memory_entries + disk_entries; }
  };

  // Trivially copyable, so that it travels as bytes.
  struct Address {
    Shape shape;
    ScratchFile::Address index;
    ScratchFile::Address memory;
    ScratchFile::Address disk;
  };

  struct Usage {
    int64_t memory_bytes = 0;
    int64_t disk_bytes = 0;
    bool full = false;    // It has turned a sample away.
    int write_error = 0;  // The `errno` of a write that failed. No new sample is taken after that.
  };

  // Makes an empty store, or opens one that its maker still has open. Both throw Error.
  SampleStore(const Shape& shape, const std::filesystem::path& disk_folder);
  explicit SampleStore(const Address& address);

  Address address() const { return {shape_, index_.address(), memory_.address(), disk_.address()}; }
  const Shape& shape() const { return shape_; }
  Usage usage() const;

  // 0 for a sample that is absent.
  int depth_of(const SampleKey& key) const;

  // Whether `entry` now holds what was stored for this sample at this depth.
  bool read(const SampleKey& key, int depth, std::span<std::byte> entry) const;

  // Does nothing if the sample is there at this depth or a greater one, or if there is no room.
  void write(const SampleKey& key, int depth, std::span<const std::byte> entry) const;

 private:
  struct Header;
  struct Record;
  struct Unmap {
    size_t bytes;
    void operator()(Header* header) const;
  };

  size_t record_count() const;
  size_t index_bytes() const;
  void map_index();
  Record* find(const SampleKey& key, bool add) const;
  bool is_taking_samples() const;
  std::pair<const ScratchFile&, int64_t> locate(int64_t place) const;

  Shape shape_;
  ScratchFile index_;
  ScratchFile memory_;
  ScratchFile disk_;
  std::unique_ptr<Header, Unmap> header_;  // The index: this, and then a hash table of records.
};

}  // namespace baton
