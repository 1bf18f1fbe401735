#pragma once

namespace baton {

class Accelerator;

// The build links one definition: cuda/cuda_accelerator.cpp's, or cpu_only.cpp's, which gives null.
const Accelerator* built_in_accelerator();

}  // namespace baton
