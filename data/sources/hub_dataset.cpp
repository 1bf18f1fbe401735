#include "data/sources/hub_dataset.h"

#include <algorithm>
#include <map>

#include "base/units.h"
#include "base/wording.h"
#include "data/formats/file_name.h"
#include "data/net/hub_repository.h"
#include "data/sources/dataset_card.h"
#include "data/sources/saved_dataset.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct HubAddress {
  std::string id;
  std::string revision = "main";
  std::string path;
};

// A revision ends at the next slash, unless it is one of the hub's own refs. Any other slash in it is written
// %2F.
HubAddress parse_hub_address(const std::string& source) {
  const std::vector<std::string_view> parts = split_at(source, '/');
  HubAddress address;
  size_t next = 4;
  if (parts.size() >= next && parts[1] == "datasets") {
    const size_t at = parts[3].find('@');
    address.id = fmt::format("{}/{}", parts[2], parts[3].substr(0, at));
    if (at != std::string_view::npos) address.revision = parts[3].substr(at + 1);
    if (address.revision == "refs" && parts.size() >= 6) {
      address.revision = fmt::format("refs/{}/{}", parts[4], parts[5]);
      next = 6;
    }
    for (size_t slash = 0; (slash = lower_case(address.revision).find("%2f")) != std::string::npos;)
      address.revision.replace(slash, 3, "/");
    for (; next < parts.size(); ++next)
      address.path.append(address.path.empty() ? "" : "/").append(parts[next]);
  }
  if (is_hub_id(address.id) && stays_in_folder(address.revision) &&
      (address.path.empty() || stays_in_folder(address.path)))
    return address;
  throw InputError("\"{}\" is not of the form hf://datasets/OWNER/NAME[@REVISION][/PATH-OR-GLOB].", source);
}

bool is_data_file(const std::string& path) {
  constexpr std::string_view kDescriptions[] = {"dataset_infos.json", "dataset_info.json",
                                                "dataset_dict.json",  "state.json",
                                                "config.json",        "requirements.txt"};
  const std::string name = fs::path(path).filename();
  const NameHint hint = name_hint(name);
  return (hint != NameHint::None || named_as_data(name)) && hint != NameHint::Documentation &&
         std::ranges::count(kDescriptions, name) == 0;
}

// The split of "data/train_sft-00000-of-00003.parquet" is spelt out. Any other path can only hint at one.
std::string split_by_name(const std::string& path) {
  const std::string name = fs::path(path).filename();
  constexpr size_t kNumberSize = std::string_view("-00000").size();
  const size_t of = name.find("-of-");
  const bool is_shard = of != std::string::npos && of > kNumberSize && name[of - kNumberSize] == '-';
  std::string stem = name.substr(0, is_shard ? of - kNumberSize : 0);
  return role_of(stem) != SplitRole::None ? stem : std::string(split_name(role_of(path)));
}

// The folders above whatever names the split: "en" for "en/train/0000.parquet" and for "en/train.csv".
std::string subset_by_name(const std::string& path) {
  fs::path subset;
  for (const fs::path& part : fs::path(path)) {
    if (role_of(part.native()) != SplitRole::None) return subset;
    subset /= part;
  }
  return "";
}

// For each split, the files of each subset.
using SplitFiles = std::map<std::string, std::map<std::string, std::set<std::string>>>;

// As the card says, if it mentions these files, and then only its default subset if that has any of them.
SplitFiles group_files(const std::vector<std::string>& files, const std::vector<CardEntry>& card) {
  SplitFiles groups;
  for (const bool is_default : {true, false}) {
    for (const CardEntry& entry : card) {
      if (entry.is_default != is_default) continue;
      for (const std::string& file : files) {
        if (matches_glob(entry.glob, file))
          groups[entry.split.empty() ? split_by_name(file) : entry.split][entry.subset].insert(file);
      }
    }
    if (!groups.empty()) return groups;
  }
  for (const std::string& file : files) groups[split_by_name(file)][subset_by_name(file)].insert(file);
  return groups;
}

class HubDataset {
 public:
  HubDataset(const std::string& source, const DataObserver& observer)
      : source_(source),
        observer_(observer),
        address_(parse_hub_address(source)),
        repository_(HubKind::Dataset, address_.id, address_.revision, std::nullopt,
                    HubSettings::from_environment(), observer) {}

  std::vector<SourceFile> fetch(Split split) {
    const std::string& path = address_.path;
    std::vector<SourceFile> files;
    if (!path.empty() && !has_wildcard(path) && repository_.has(path)) {
      files = {named_file(fetch_file(path), observer_.notify)};
    } else {
      std::vector<std::string> paths = has_wildcard(path) ? glob_matches() : split_of_folder(split);
      for (std::string& file : paths) file = fetch_file(file);
      files = found_files(paths, source_, observer_.notify);
    }
    repository_.publish();
    return files;
  }

 private:
  std::vector<std::string> list(const std::string& folder) {
    std::vector<std::string> files = repository_.list(folder);
    std::erase_if(files, [](const std::string& file) {
      return is_hidden(file) || is_datasets_cache(fs::path(file).filename().native());
    });
    return files;
  }

  std::vector<std::string> glob_matches() {
    const std::string& glob = address_.path;
    const size_t slash = glob.rfind('/', glob.find_first_of("*?["));
    const std::vector<std::string> files = list(glob.substr(0, slash == std::string::npos ? 0 : slash));
    std::vector<std::string> matches;
    std::ranges::copy_if(files, std::back_inserter(matches),
                         [&](const std::string& file) { return matches_glob(glob, file); });
    if (matches.empty()) refuse_absent(files);
    notify_mixed_splits(matches, source_, observer_.notify);
    return matches;
  }

  std::vector<std::string> split_of_folder(Split split) {
    std::vector<std::string> files = list(address_.path);
    std::erase_if(files, std::not_fn(is_data_file));
    if (files.empty())
      refuse_absent(address_.path.empty() ? files : list(fs::path(address_.path).parent_path()));
    const bool has_card = repository_.fetch("README.md");
    const SplitFiles groups = group_files(
        files, has_card ? read_dataset_card(repository_.snapshot() / "README.md") : std::vector<CardEntry>());

    std::set<std::string> names;
    for (const auto& [name, subsets] : groups) names.insert(name);
    // A folder that is named for a split is taken as asking for that one.
    const bool is_asked_for = names.size() == 1 && role_of(address_.path) != SplitRole::None;
    const std::string chosen =
        is_asked_for
            ? *names.begin()
            : choose_split(names, split, source_,
                           fmt::format("Add the path or a glob of the files that you want, such as {}.",
                                       files.front()));
    const auto& subsets = groups.at(chosen);
    if (subsets.size() > 1) refuse_subsets(subsets);
    const std::set<std::string>& taken = subsets.begin()->second;
    if (taken.size() < files.size()) {
      observer_.notify(fmt::format("{} gives {} {} of its {}, starting with {}.", source_, config_key(split),
                                   taken.size(), plural(std::ssize(files), "data file"), *taken.begin()));
    }
    return {taken.begin(), taken.end()};
  }

  // A Megatron pair comes whole.
  std::string fetch_file(const std::string& file) {
    if (!repository_.fetch(file)) refuse_absent({}, file);
    if (file.ends_with(".bin") || file.ends_with(".idx"))
      repository_.fetch(fs::path(file).replace_extension(file.ends_with(".bin") ? ".idx" : ".bin"));
    return repository_.snapshot() / file;
  }

  [[noreturn]] void refuse_subsets(const SplitFiles::mapped_type& subsets) const {
    constexpr size_t kShown = 8;
    std::vector<std::string> shown;
    for (const auto& [name, files] : subsets) {
      if (shown.size() < kShown) shown.push_back(fmt::format("\"{}\" ({})", excerpt(name), *files.begin()));
    }
    if (subsets.size() > kShown) shown.push_back(fmt::format("{} more", subsets.size() - kShown));
    throw InputError("{} has several subsets: {}. Add the folder of one of them, or a glob of its files.",
                     source_, listed(shown, "and"));
  }

  // `nearby` are files that it does have.
  [[noreturn]] void refuse_absent(const std::vector<std::string>& nearby,
                                  const std::string& file = "") const {
    const std::string what = file.empty() ? (address_.path.empty() ? "its data" : address_.path) : file;
    if (!repository_.offline_reason().empty())
      throw InputError("the cached copy of {} lacks {}, and {}.", address_.id, what,
                       repository_.offline_reason());
    if (!file.empty())
      throw InputError("the hub lists {} in {}, but does not serve it. Try again later.", file, address_.id);
    const auto example = std::ranges::find_if(nearby, is_data_file);
    throw InputError(
        "no data file matches {}. {}", source_,
        example != nearby.end()
            ? fmt::format("It has files such as {}.", *example)
            : fmt::format(
                  "Check the path, or try the hub's conversion, hf://datasets/{}@refs/convert/parquet.",
                  address_.id));
  }

  const std::string& source_;
  const DataObserver& observer_;
  HubAddress address_;
  HubRepository repository_;
};

}  // namespace

std::vector<SourceFile> fetch_hub_dataset(const std::string& source, Split split,
                                          const DataObserver& observer) {
  return HubDataset(source, observer).fetch(split);
}

}  // namespace baton
