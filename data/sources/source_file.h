#pragma once

// Tells the files that are read in place from those that are tokenized.

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "data/formats/chunks.h"

namespace baton {

struct SourceFile {
  InputFile input;            // For a Megatron pair, the .idx file.
  std::filesystem::path bin;  // The token ids: a pair's .bin, or a shard that is its own `input`. Else empty.
};

// A file that the user has named.
SourceFile named_file(const std::filesystem::path& path, const Notify& notify);

// The Megatron pair PREFIX.idx and PREFIX.bin, in either case. Nothing if neither exists, or if only a .bin
// does and `needs_index` is set. Throws InputError for any other half of a pair.
std::optional<SourceFile> pair_with_prefix(const std::filesystem::path& prefix, bool needs_index);

// The files that a folder or a glob has given, with one entry for each pair. Any file may be called .bin, so
// one with neither an index nor a header is taken for ids only if all the files are such, and if `source`
// ends in ".bin" or they are named for a split, as nanoGPT's train.bin is.
std::vector<SourceFile> found_files(std::span<const std::string> paths, std::string_view source,
                                    const Notify& notify);

}  // namespace baton
