#pragma once

// Sources of the form hf://datasets/OWNER/NAME[@REVISION][/PATH-OR-GLOB].

#include <string>
#include <vector>

#include "data/io/progress.h"
#include "data/sources/source_file.h"
#include "data/sources/splits.h"

namespace baton {

// Fetches the files that the source means into the Hugging Face cache, and no others. A whole data set, or a
// folder of it, means one split of one subset.
std::vector<SourceFile> fetch_hub_dataset(const std::string& source, Split split,
                                          const DataObserver& observer);

}  // namespace baton
