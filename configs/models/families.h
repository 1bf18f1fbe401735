#pragma once

// Declares the function that defines each family, so that one family can start as a copy of another.
// Code outside this folder looks families up through family.h.

#include "configs/models/family.h"

namespace baton::families {

#define BATON_FAMILY(name) ModelFamily name();
#include "configs/models/families.inc"
#undef BATON_FAMILY

}  // namespace baton::families
