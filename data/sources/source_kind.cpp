#include "data/sources/source_kind.h"

#include <algorithm>

#include "base/wording.h"
#include "data/formats/file_name.h"
#include "data/formats/tfrecord.h"
#include "data/sources/sources.h"

namespace baton {
namespace {

SourceKind kind_by_name(const std::string& name) {
  const std::string lower = lower_case(name);
  const NameHint hint = name_hint(name);
  // Megatron's preprocess_data.py ends each prefix in "_document".
  if (hint == NameHint::TfRecord || lower.ends_with(".bin") || lower.ends_with(".idx") ||
      lower.ends_with("_document"))
    return SourceKind::Ids;
  return hint == NameHint::None || hint == NameHint::Tar ? SourceKind::Unknown : SourceKind::Text;
}

bool holds_ids(const SourceFile& file) {
  const NameHint hint = name_hint(file.input.path.native());
  if (!file.bin.empty() || hint == NameHint::TfRecord) return true;
  return hint == NameHint::None && begins_with_tfrecord(FileStream(file.input.path, [](int64_t) {}).next());
}

}  // namespace

SourceKind guess_source_kind(const std::string& source) {
  if (source == kSynthetic || is_named_set(source)) return SourceKind::Text;
  if (is_url(source)) return kind_by_name(source.substr(0, source.find('?')));
  if (is_hub_source(source)) return kind_by_name(source);
  try {
    const DataObserver quiet;
    Cache unused("", quiet.notify);
    const std::vector<SourceFile> files = list_source(source, Split::Train, Unreadable::Skip, unused, quiet);
    return std::ranges::any_of(files, holds_ids) ? SourceKind::Ids : SourceKind::Text;
  } catch (const InputError&) {
    return kind_by_name(source);
  }
}

}  // namespace baton
