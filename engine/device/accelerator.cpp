#include "engine/device/accelerator.h"

#include "engine/device/built_in.h"

namespace baton {
namespace {

constinit const Accelerator* replacement = nullptr;

}  // namespace

const Accelerator* accelerator() { return replacement != nullptr ? replacement : built_in_accelerator(); }

void replace_accelerator(const Accelerator& stand_in) { replacement = &stand_in; }

}  // namespace baton
