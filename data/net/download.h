#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "data/io/progress.h"
#include "data/net/http.h"

namespace baton {

struct DownloadOptions {
  HttpOptions http;
  std::optional<int64_t> size;  // What the file is known to hold, in bytes.

  // The hub's CDN answers 400 to a request for the whole of a larger file, and serves it only in ranges.
  int64_t largest_whole_file = 50'000'000'000;
  int64_t range_bytes = int64_t{1} << 30;
};

// Fetches an http or https `url`, and retries after transient failures. Returns only when the whole file is
// at `destination`, where a rename puts it. Missing folders are made. Several processes may fetch one file at
// once. Throws HttpError, an InputError with the cause, if the file cannot be fetched.
void download(const std::string& url, const std::filesystem::path& destination, const DataObserver& observer,
              const DownloadOptions& options = {});

}  // namespace baton
