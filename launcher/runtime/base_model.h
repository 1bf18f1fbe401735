#pragma once

// Finds the frozen weights under an adapter, and makes sure that they are the ones that it was trained on.
// All ranks call these together.

#include <memory>
#include <optional>
#include <string>

#include "data/net/hub.h"
#include "engine/run/checkpoint_search.h"
#include "launcher/runtime/job.h"

namespace baton {

// The base of one of Baton's checkpoints, or null if it has no adapter. It is looked for where it was, and at
// `init_from`. If `copy` names a MODEL, only that is taken.
std::shared_ptr<const BaseModel> fetch_base(Job& job, const StoredModel& checkpoint,
                                            const std::string& init_from, const std::string& copy);

// Opens a PEFT folder, and the base that `named` or else `copy` gives. Only `ModelParts::Weights` opens the
// base's tensors.
StoredModel fetch_peft_model(Job& job, const std::filesystem::path& folder, const BaseRecord& named,
                             ModelParts parts, const std::string& copy);

// What the checkpoints of a new run record of its base. `started` is that of `origin`. Nothing without LoRA.
std::optional<BaseRecord> base_of_run(Job& job, const Config& config,
                                      const std::optional<StoredModel>& origin, const OriginRecord& started);

}  // namespace baton
