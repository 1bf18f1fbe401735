#include "engine/device/built_in.h"

namespace baton {

const Accelerator* built_in_accelerator() { return nullptr; }

}  // namespace baton
