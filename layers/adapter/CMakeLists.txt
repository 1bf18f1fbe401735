baton_library(baton_adapter TORCH
  SOURCES
    autograd.cpp census.cpp checks.cpp deterministic.cpp layer_list.cpp lazy_gpt.cpp members.cpp module.cpp
    seeded_generators.cpp with_loss.cpp
  PUBLIC baton_layers)
