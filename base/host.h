#pragma once

#include <string>

namespace baton {

// This machine, as messages and the names of lock files give it.
std::string host_name();

}  // namespace baton
