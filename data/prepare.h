#pragma once

#include <baton/config.h>

#include <memory>
#include <string>
#include <vector>

#include "base/checksum.h"
#include "data/cache/cache.h"
#include "data/encode.h"
#include "data/sources/selection.h"
#include "data/token_stream.h"

namespace baton {

RecordFields record_fields(const DataConfig& data);

// The start of the cache key of anything that is made from files with this content, read with these fields.
Checksum cache_key(const std::string& content_hash, const RecordFields& fields);

// The tokens of each of `streams`, through the cache. `synthetic` stands for the source of that name.
// Throws InputError if a source gives no token at all.
std::vector<TokenStreamPtr> prepare_streams(std::span<const StreamSources> streams,
                                            const TokenStreamPtr& synthetic, const Encoding& encoding,
                                            Cache& cache, const DataObserver& observer);

}  // namespace baton
