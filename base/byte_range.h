#pragma once

#include <cstddef>

namespace baton {

// The bytes of a text from `begin` up to, but not including, `end`.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;

  bool operator==(const ByteRange&) const = default;
};

}  // namespace baton
