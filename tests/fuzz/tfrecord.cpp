// Any bytes are either refused or read, both as a file and, since mutations rarely keep a CRC, as an Example.

#include "data/formats/tfrecord.h"

#include <cstdlib>

#include "base/error.h"

namespace {

void read_tokens(std::string_view example) {
  std::vector<int64_t> tokens;
  baton::read_example(example, "text", tokens);
  if (tokens.size() > example.size()) std::abort();
}

void read_file(std::string_view bytes) {
  while (const size_t size = baton::tfrecord_size(bytes)) {
    if (size > bytes.size()) std::abort();
    read_tokens(baton::tfrecord_payload(bytes.substr(0, size)));
    bytes.remove_prefix(size);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  for (const auto read : {read_tokens, read_file}) {
    try {
      read({data, size});
    } catch (const baton::InputError&) {
      continue;
    }
  }
  return 0;
}
