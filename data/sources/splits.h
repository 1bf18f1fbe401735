#pragma once

// Chooses among the splits of a data set, so that held-out examples never reach training.

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace baton {

// What a source is wanted for.
enum class Split { Train, Validation };

constexpr std::string_view config_key(Split split) {
  return split == Split::Train ? "data.train" : "data.validation";
}

enum class SplitRole { None, Train, Validation, Test };

// By the last word in a name or a relative path that is one of those that `datasets` knows: "val" in
// "train_sets/fineweb_val_01.bin".
SplitRole role_of(std::string_view name);

// "train", "validation" or "test", or "" for None.
std::string_view split_name(SplitRole role);

// Which of a data set's splits serves for `split`: the training one, or the validation or else the test one.
// "" stands for the files that are in no split. Throws InputError, which ends with `advice`, if there is no
// such split, or several.
std::string choose_split(const std::set<std::string>& names, Split split, std::string_view source,
                         std::string_view advice);

// Takes the other splits out of the files below `folder`. Only Parquet, Arrow and token shards are affected,
// and only if they are named for more than one split.
void keep_split(std::vector<std::string>& paths, const std::string& folder, Split split,
                const Notify& notify);

// A glob gives all that it matches. This says so if those are training files and held-out ones together.
void notify_mixed_splits(std::span<const std::string> paths, std::string_view glob, const Notify& notify);

}  // namespace baton
