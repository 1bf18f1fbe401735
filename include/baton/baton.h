#pragma once

// Everything that a program needs to train its own layers. docs/library.md is the manual.

#include <baton/module.h>
#include <baton/pipeline_engine.h>
#include <baton/session.h>
