#include "data/sources/saved_dataset.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "data/net/hub_repository.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// The names in the list `key` of a JSON file, each a string or the "filename" of an object. Nothing if the
// file has no such list.
std::optional<std::vector<std::string>> names_in(const fs::path& file, const char* key) {
  if (std::error_code ignored; !fs::is_regular_file(file, ignored)) return std::nullopt;
  const auto root = nlohmann::json::parse(std::ifstream(file), nullptr, false);
  const auto list = root.find(key);
  if (list == root.end() || !list->is_array()) return std::nullopt;
  std::vector<std::string> names;
  for (const nlohmann::json& entry : *list) {
    const nlohmann::json& name = entry.contains("filename") ? entry["filename"] : entry;
    if (!name.is_string() || !stays_in_folder(name.get<std::string>()))
      throw InputError("{} is damaged: its \"{}\" are not names inside its folder. Save the data set again.",
                       file.string(), key);
    names.push_back(name.get<std::string>());
  }
  return names;
}

fs::path listed_file(const fs::path& list, const std::string& name) {
  fs::path file = list.parent_path() / name;
  if (std::error_code ignored; fs::exists(file, ignored)) return file;
  throw InputError("{} is missing, though {} lists it. Copy the whole folder again.", file.string(),
                   list.string());
}

}  // namespace

std::optional<std::vector<fs::path>> saved_dataset_files(const fs::path& folder, Split split) {
  fs::path state = folder / "state.json";
  const fs::path dictionary = folder / "dataset_dict.json";
  const auto splits = names_in(dictionary, "splits");
  if (splits) {
    const std::string chosen = choose_split({splits->begin(), splits->end()}, split, folder.native(),
                                            "Name the folder of one split, inside this one.");
    state = listed_file(dictionary, chosen) / "state.json";
  }
  const auto names = names_in(state, "_data_files");
  if (!names && splits)
    throw InputError("{} is missing or damaged. Copy the whole folder again.", state.string());
  if (!names) return std::nullopt;
  std::vector<fs::path> files;
  for (const std::string& name : *names) files.push_back(listed_file(state, name));
  return files;
}

bool is_datasets_cache(std::string_view file_name) {
  return file_name.starts_with("cache-") && file_name.ends_with(".arrow");
}

}  // namespace baton
