#pragma once

#include "engine/model.h"
#include "launcher/library/setup_parts.h"
#include "layers/adapter/layer_list.h"

namespace baton {

// Those that `init_from` has, and for the rest the layers' own initial values. All ranks call it together.
void set_first_weights(const Setup::Parts& setup, LayerList& list, Model& model);

}  // namespace baton
