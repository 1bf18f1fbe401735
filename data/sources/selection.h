#pragma once

// Lists the training files and the validation files, and keeps the validation files out of training.

#include <baton/config.h>

#include <span>
#include <string>
#include <vector>

#include "data/sources/sources.h"

namespace baton {

struct ListedSource {
  std::string path;  // As the user wrote it.
  std::vector<SourceFile> files;
  std::vector<std::string> notices;  // About what the listing has skipped.
};

// The sources of one stream of tokens: one source of a blend, or all of a plain list.
struct StreamSources {
  std::vector<ListedSource> sources;
  double weight = 1;
};

// "a.txt and 2 more"
std::string stream_label(std::span<const ListedSource> sources);

// Lists, and fetches where they are remote, the files of `data.train` or `data.validation`.
std::vector<StreamSources> list_streams(const std::vector<DataSource>& sources, Split split,
                                        Unreadable unreadable, Cache& cache, const DataObserver& observer);

// Takes the files of `validation` out of `train`, under whatever name or as whatever copy they appear there.
// A training stream that would lose every file keeps them:
// - If `validation` names the very same sources, both keep them, as GPT-NeoX's configs commonly ask.
// - If `validation` found them in a folder that holds other files too, it gives them up.
// Anything else throws InputError. Returns whether `train` has lost a file.
bool separate(std::vector<StreamSources>& train, std::vector<StreamSources>& validation,
              const DataObserver& observer);

// For a resumed run whose data is not what it was trained on. An earlier Baton read CSV and TSV as plain
// text, so if `train` has such a file, this says how to get those tokens again.
void notify_if_tables_were_text(const std::vector<StreamSources>& train, const Notify& notify);

}  // namespace baton
