#pragma once

// Resolves a source, as the user wrote it, to a list of files.

#include <filesystem>
#include <string>
#include <vector>

#include "data/cache/cache.h"
#include "data/formats/chunks.h"
#include "data/io/progress.h"
#include "data/sources/remote.h"
#include "data/sources/source_file.h"

namespace baton {

// The one source that has no files.
inline constexpr std::string_view kSynthetic = "synthetic";

// `source` is a file, folder, glob, .bin/.idx prefix, URL, hub data set or named set. What is remote is
// downloaded first. Files come in the order of their paths' bytes. Throws InputError if there is no such
// thing.
std::vector<SourceFile> list_source(const std::string& source, Split split, Unreadable unreadable,
                                    Cache& cache, const DataObserver& observer);

}  // namespace baton
