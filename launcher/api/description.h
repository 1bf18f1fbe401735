#pragma once

#include "launcher/runtime/job.h"
#include "layers/modules/layer_list.h"

namespace baton {

// The specs of a program's layers. Refuses a list that differs between the ranks, or that the config's
// partition cannot work with. All ranks call it together.
std::vector<LayerSpec> describe_together(Job& job, LayerList& list, const Config& config);

}  // namespace baton
