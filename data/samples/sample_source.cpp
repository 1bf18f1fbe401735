#include "data/samples/sample_source.h"

#include <algorithm>

namespace baton {

void append_tokens(const TokenStream& stream, TokenSpan span, TokenSample& sample) {
  const size_t first = sample.tokens.size();
  sample.tokens.resize(first + span.size());
  sample.counted.resize(first + span.size());
  stream.read(span.begin, std::span(sample.tokens).subspan(first));
  stream.read_loss_mask(span.begin, std::span(sample.counted).subspan(first));
  sample.counted[first] = 0;
}

int64_t count_targets(const TokenStream& stream, TokenSpan span) {
  std::vector<uint8_t> mask(span.size());
  stream.read_loss_mask(span.begin, mask);
  return std::count(mask.begin() + 1, mask.end(), 1);
}

}  // namespace baton
