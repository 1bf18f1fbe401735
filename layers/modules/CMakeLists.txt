baton_library(baton_modules TORCH
  SOURCES
    autograd.cpp checks.cpp deterministic.cpp layer_list.cpp lazy_gpt.cpp module.cpp
    parameter_binder.cpp parameter_registry.cpp seeded_generators.cpp with_loss.cpp
  PUBLIC baton_layers)
