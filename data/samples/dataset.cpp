#include "data/samples/dataset.h"

#include <algorithm>
#include <numeric>

namespace baton {
namespace {

// Padding is cut into documents of this length, so that attention spends next to nothing on it.
constexpr int64_t kPaddingDocument = 64;

}  // namespace

void TokenSample::write_to(const SampleRows& rows) const {
  const int64_t length = std::ssize(tokens) - 1;
  const int64_t width = std::ssize(rows.inputs);
  for (int64_t i = 0; i < width; ++i) {
    rows.inputs[i] = i < length ? tokens[i] : 0;
    rows.targets[i] = i < length && counted[i + 1] != 0 ? tokens[i + 1] : kIgnoredTarget;
  }

  const auto mark = [&](int64_t begin, int64_t end) {
    if (!rows.document_starts.empty())
      std::ranges::fill(rows.document_starts.subspan(begin, end - begin), static_cast<int32_t>(begin));
    if (!rows.positions.empty())
      std::iota(rows.positions.begin() + begin, rows.positions.begin() + end,
                isolation == Isolation::Positions ? 0 : begin);
  };
  for (size_t i = 0; i < starts.size(); ++i) mark(starts[i], i + 1 < starts.size() ? starts[i + 1] : length);
  for (int64_t begin = length; begin < width; begin += kPaddingDocument)
    mark(begin, std::min(begin + kPaddingDocument, width));
}

}  // namespace baton
