#pragma once

// Everything that a program needs to train its own layers. docs/library.md is the manual.

#include "launcher/library/pipeline_engine.h"
#include "launcher/library/session.h"
#include "layers/adapter/module.h"
