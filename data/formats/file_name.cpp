#include "data/formats/file_name.h"

#include <fnmatch.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/wording.h"

namespace baton {
namespace {

constexpr std::string_view kPacked[] = {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2", ".lz4", ".zip"};
constexpr std::string_view kDocumentation[] = {"readme", "license", "licence"};
constexpr std::pair<std::string_view, NameHint> kExtensions[] = {
    {".txt", NameHint::Text},
    {".json", NameHint::Json},
    {".jsonl", NameHint::Jsonl},
    {".ndjson", NameHint::Jsonl},
    {".jsonlines", NameHint::Jsonl},
    {".tfrecord", NameHint::TfRecord},
    {".tfrecords", NameHint::TfRecord},
    {".tar", NameHint::Tar},
    {".tgz", NameHint::Tar},
    {".csv", NameHint::Csv},
    {".tsv", NameHint::Csv},
    {".tab", NameHint::Csv},
    {".psv", NameHint::Csv},
    {".parquet", NameHint::Table},
    {".parq", NameHint::Table},
    {".pq", NameHint::Table},
    {".arrow", NameHint::Table},
    {".arrows", NameHint::Table},
    {".feather", NameHint::Table},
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

bool has_wildcard(std::string_view text) { return text.find_first_of("*?[") != std::string_view::npos; }

bool matches_name(const std::string& pattern, const std::string& name) {
  const size_t dot = std::min(name.find('.'), name.size());
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch(pattern.c_str(), (name.substr(0, dot) + lower_case(name.substr(dot))).c_str(), 0) == 0;
}

bool matches_glob(std::string_view glob, std::string_view path) {
  const size_t literal = std::min(glob.find_first_of("*?["), glob.size());
  if (!path.starts_with(glob.substr(0, literal))) return false;
  const std::vector<std::string_view> names = split_at(path, '/');
  std::vector<bool> reached(names.size() + 1);  // Whether the parts so far match that many names.
  reached[0] = true;
  for (const std::string_view part : split_at(glob, '/')) {
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i < next.size(); ++i) {
      next[i] = part == "**"
                    ? reached[i] || (i > 0 && next[i - 1])
                    : i > 0 && reached[i - 1] && matches_name(std::string(part), std::string(names[i - 1]));
    }
    reached = std::move(next);
  }
  return std::ranges::count(reached, true) > 0;
}

}  // namespace baton
