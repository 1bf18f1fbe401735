#pragma once

#include <string_view>

namespace baton {

// The versions of Baton and of the LibTorch that it was built with.
std::string_view build_name();

}  // namespace baton
