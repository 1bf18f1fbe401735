#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace baton {

// The 64-bit xxHash3 of the bytes added, however they were cut into pieces.
class Checksum {
 public:
  Checksum();

  Checksum& add(std::span<const std::byte> bytes);
  Checksum& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

  // Sixteen hexadecimal digits, as `xxhsum -H3` prints them.
  std::string text() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

}  // namespace baton
