#pragma once

// The folders that `save_to_disk` of the `datasets` library writes. A Dataset's has Arrow files, which its
// state.json lists. A DatasetDict's has such a folder for each split, which its dataset_dict.json lists.

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "data/sources/splits.h"

namespace baton {

// The Arrow files of a Dataset, or of the split of a DatasetDict that serves for `split`. Nothing for any
// other folder. Throws InputError if one of them is missing.
std::optional<std::vector<std::filesystem::path>> saved_dataset_files(const std::filesystem::path& folder,
                                                                      Split split);

// Whether this is the name of a file in which `datasets` keeps the result of a `map`, a filter or a shuffle.
bool is_datasets_cache(std::string_view file_name);

}  // namespace baton
