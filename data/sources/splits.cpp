#include "data/sources/splits.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/units.h"
#include "base/wording.h"
#include "data/formats/file_name.h"

namespace baton {
namespace {

constexpr std::pair<std::string_view, SplitRole> kSplitWords[] = {
    {"train", SplitRole::Train},      {"training", SplitRole::Train}, {"validation", SplitRole::Validation},
    {"valid", SplitRole::Validation}, {"val", SplitRole::Validation}, {"dev", SplitRole::Validation},
    {"test", SplitRole::Test},        {"testing", SplitRole::Test},   {"eval", SplitRole::Test},
    {"evaluation", SplitRole::Test}};

// In order of preference.
std::vector<SplitRole> roles_for(Split split) {
  if (split == Split::Train) return {SplitRole::Train, SplitRole::None};
  return {SplitRole::Validation, SplitRole::Test};
}

std::string quoted_splits(const auto& names) {
  std::vector<std::string> shown;
  shown.reserve(names.size());
  for (const std::string& name : names)
    shown.push_back(name.empty() ? "files in no split" : '"' + excerpt(name) + '"');
  return listed(shown, "and");
}

// A folder of text, JSON or Megatron pairs is always read whole.
bool comes_in_splits(const std::string& path) {
  if (name_hint(path) == NameHint::Table) return true;
  std::error_code ignored;
  return path.ends_with(".bin") &&
         !std::filesystem::exists(std::filesystem::path(path).replace_extension(".idx"), ignored);
}

}  // namespace

SplitRole role_of(std::string_view name) {
  std::string words = lower_case(name);
  std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  SplitRole role = SplitRole::None;
  for (const std::string_view word : split_at(words, ' ')) {
    for (const auto& [known, its_role] : kSplitWords) role = word == known ? its_role : role;
  }
  return role;
}

std::string_view split_name(SplitRole role) {
  const auto* word = std::ranges::find(kSplitWords, role, &std::pair<std::string_view, SplitRole>::second);
  return word == std::end(kSplitWords) ? "" : word->first;
}

std::string choose_split(const std::set<std::string>& names, Split split, std::string_view source,
                         std::string_view advice) {
  if (names == std::set<std::string>{""}) return "";
  for (const SplitRole role : roles_for(split)) {
    if (std::string usual(split_name(role)); names.contains(usual)) return usual;
    std::vector<std::string> candidates;
    std::ranges::copy_if(names, std::back_inserter(candidates),
                         [&](const std::string& name) { return role_of(name) == role; });
    if (candidates.size() == 1) return candidates.front();
    if (candidates.size() > 1) {
      throw InputError("{} has several splits that could be {}: {}. {}", source, config_key(split),
                       quoted_splits(candidates), advice);
    }
  }
  throw InputError("{} has no {} split for {}; it has {}. {}{}", source,
                   split == Split::Train ? "training" : "validation or test", config_key(split),
                   quoted_splits(names), advice,
                   split == Split::Train ? "" : " Or replace data.validation with data.validation_fraction.");
}

void keep_split(std::vector<std::string>& paths, const std::string& folder, Split split,
                const Notify& notify) {
  std::map<std::string, SplitRole> roles;
  std::set<SplitRole> present;
  for (const std::string& path : paths) {
    if (comes_in_splits(path))
      present.insert(roles[path] = role_of(std::string_view(path).substr(folder.size())));
  }
  std::vector<SplitRole> wanted = roles_for(split);
  std::erase_if(wanted, [&](SplitRole role) { return !present.contains(role); });
  if (wanted.empty()) return;
  if (split == Split::Validation) wanted.resize(1);

  std::vector<std::string> left_out;
  std::erase_if(paths, [&](const std::string& path) {
    const bool is_other = roles.contains(path) && std::ranges::count(wanted, roles[path]) == 0;
    if (is_other) left_out.push_back(path);
    return is_other;
  });
  if (left_out.empty()) return;
  const int64_t more = std::ssize(left_out) - 1;
  notify(fmt::format(
      "{} left out of {}, as belonging to another split. A glob takes every file that it matches.",
      left_out.front() + (more > 0 ? " and " + plural(more, "more file") + " are" : " is"),
      config_key(split)));
}

void notify_mixed_splits(std::span<const std::string> paths, std::string_view glob, const Notify& notify) {
  const auto is_train = [](const std::string& path) { return role_of(path) == SplitRole::Train; };
  const auto held_out =
      std::ranges::find_if(paths, [](const std::string& path) { return role_of(path) > SplitRole::Train; });
  if (held_out == paths.end() || std::ranges::none_of(paths, is_train)) return;
  notify(fmt::format("{} matches training files, and also {}, which is named as held out.", glob, *held_out));
}

}  // namespace baton
