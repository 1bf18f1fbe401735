#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "data/cache/cache.h"
#include "data/io/progress.h"
#include "data/sources/splits.h"

namespace baton {

// The local copy of a URL or named set, downloaded unless the cache has it. Nothing for any other source.
std::optional<std::filesystem::path> fetch_source(const std::string& source, Split split, Cache& cache,
                                                  const DataObserver& observer);

bool is_url(const std::string& source);
bool is_hub_source(const std::string& source);
bool is_named_set(const std::string& source);

// The source as it may be shown: a URL's password and query are often secrets.
std::string source_label(const std::string& source);

// "enwik8, ..."
std::string named_sets();

}  // namespace baton
