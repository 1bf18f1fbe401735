// Any bytes are either refused or give documents that lie inside the .bin file.

#include "data/formats/megatron_index.h"

#include <cstdlib>
#include <vector>

#include "base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  // The first byte says how many of the others are the .bin file. Copies let ASan see each file's end.
  if (size == 0 || static_cast<uint8_t>(data[0]) >= size) return 0;
  const char* split = data + 1 + static_cast<uint8_t>(data[0]);
  const std::vector<char> bin(data + 1, split);
  const std::vector<char> idx(split, data + size);
  try {
    const baton::MegatronIndex index({idx.data(), idx.size()}, "a.idx");
    const baton::TokenArray array = index.tokens({bin.data(), bin.size()}, "a.bin");
    std::vector<int64_t> tokens(array.size());
    array.read(0, tokens);
    int64_t previous = 0;
    for (int64_t document = 0; document < index.documents(); ++document) {
      const int64_t start = index.document_start(document);
      if (start < previous || start > array.size()) std::abort();
      previous = start;
    }
  } catch (const baton::InputError&) {
    return 0;
  }
  return 0;
}
