#include "launcher/runtime/version.h"

namespace baton {

std::string_view build_name() { return BATON_BUILD_NAME; }

}  // namespace baton
