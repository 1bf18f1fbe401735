#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace baton {

// The xxHash3 of the bytes added, however they were cut into pieces. Checkpoints and data fingerprints hold
// its results, so they must never change.
class Checksum {
 public:
  Checksum();

  Checksum& add(std::span<const std::byte> bytes);
  Checksum& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  // Adds each integer as 8 bytes, and each text after its length, so that ("ab", "c") differs from ("a",
  // "bc").
  template <typename... Fields>
  Checksum& add_fields(const Fields&... fields) {
    (add_field(fields), ...);
    return *this;
  }

  // The 64-bit hash, as a number and as the 16 hexadecimal digits that `xxhsum -H3` prints.
  uint64_t value() const;
  std::string text() const;

  // The 128-bit hash, as 32 hexadecimal digits. Use it where a hash stands for the content, as in a cache
  // key.
  std::string text128() const;

 private:
  void add_field(int64_t number) { add(std::as_bytes(std::span(&number, 1))); }
  void add_field(std::string_view field) {
    add_field(std::ssize(field));
    add(field);
  }

  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

}  // namespace baton
