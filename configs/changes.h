#pragma once

#include <baton/config.h>

#include <string>
#include <vector>

namespace baton {

struct Change {
  enum class Effect {
    Neutral,   // The run gives the same bits: layout, logging, checkpointing, the run's length.
    Numerics,  // Training gives other values: learning rate, dropout, precision, batch sizes, seed.
    Shape,     // The stored weights no longer fit, or would mean something else.
  };
  std::string key;
  std::string before;  // As JSON.
  std::string after;
  Effect effect = Effect::Neutral;
};

// Every key whose value differs between two resolved configs.
std::vector<Change> changes(const Config& before, const Config& after);

}  // namespace baton
