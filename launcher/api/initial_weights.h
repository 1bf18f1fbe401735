#pragma once

#include "engine/model.h"
#include "launcher/api/setup_parts.h"
#include "layers/modules/layer_list.h"

namespace baton {

// Gives each parameter the values that `init_from` has for it, or else its layer's own initial values. All
// ranks call it together.
void set_initial_weights(const Setup::Parts& setup, LayerList& list, Model& model);

}  // namespace baton
