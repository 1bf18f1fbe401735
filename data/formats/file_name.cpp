#include "data/formats/file_name.h"

#include <algorithm>
#include <utility>

#include "base/wording.h"

namespace baton {
namespace {

constexpr std::string_view kPacked[] = {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2", ".lz4", ".zip"};
constexpr std::string_view kDocumentation[] = {"readme", "license", "licence"};
constexpr std::pair<std::string_view, NameHint> kExtensions[] = {
    {".txt", NameHint::Text},           {".json", NameHint::Json},       {".jsonl", NameHint::Jsonl},
    {".ndjson", NameHint::Jsonl},       {".jsonlines", NameHint::Jsonl}, {".tfrecord", NameHint::TfRecord},
    {".tfrecords", NameHint::TfRecord}, {".tar", NameHint::Tar},         {".tgz", NameHint::Tar},
};

std::string_view extension(std::string_view name) {
  return name.substr(std::min(name.rfind('.'), name.size()));
}

}  // namespace

bool named_as_packed(std::string_view path) {
  return std::ranges::count(kPacked, lower_case(extension(path))) != 0;
}

NameHint name_hint(std::string_view path) {
  std::string name = lower_case(path.substr(path.rfind('/') + 1));
  while (named_as_packed(name)) name.resize(name.rfind('.'));
  const std::string_view type = extension(name);
  if ((type.empty() || type == ".md" || type == ".txt" || type == ".rst") &&
      std::ranges::count(kDocumentation, name.substr(0, name.size() - type.size())) != 0) {
    return NameHint::Documentation;
  }
  for (const auto& [known, hint] : kExtensions) {
    if (type == known) return hint;
  }
  return NameHint::None;
}

bool is_hidden(std::string_view path) {
  while (!path.empty()) {
    const std::string_view part = path.substr(0, path.find('/'));
    if (part == "__MACOSX" || (part.starts_with('.') && part != "." && part != "..")) return true;
    path.remove_prefix(std::min(part.size() + 1, path.size()));
  }
  return false;
}

}  // namespace baton
