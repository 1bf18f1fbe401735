#pragma once

// The README.md of a data set on the hub. Its YAML header may say which files make up each subset (a
// "config", to the hub) and each split.

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

struct CardEntry {
  std::string subset;
  bool is_default = false;
  std::string split;  // Empty if the files' names tell it.
  std::string glob;
};

// None if the file has no such header.
std::vector<CardEntry> read_dataset_card(const std::filesystem::path& readme);

}  // namespace baton
