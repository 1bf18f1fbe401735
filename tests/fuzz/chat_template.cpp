// Any bytes are either refused as a chat template, or render a conversation with sound counted ranges.

#include <cstdlib>

#include "tests/data/chat/any_template.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (!baton::refused_or_sound({data, size})) std::abort();
  return 0;
}
