#pragma once

// How another program's files name and lay out a family's weights. One table serves import and export.
//
// Baton stores a linear layer's weight as [out, in]. It fuses the query, key and value projections into one
// matrix, and a gated MLP's gate and up projections into another. It stacks experts along a first dimension.

#include <initializer_list>
#include <string_view>
#include <vector>

namespace baton {

// A norm, an embedding or a linear layer. The entry covers "NAME.weight" and "NAME.bias", and is skipped for
// a tensor that the model does not have. In a name, the first "{}" stands for the block's number and a second
// for the expert's.
struct ModuleName {
  enum class Layout {
    Same,
    Transposed,  // The weight is [in, out].
    ByHead,      // The rows are [heads, 3, head_dim], where Baton's are [3, heads, head_dim].
  };
  enum class Rows { All, Query, Key, Value, FirstHalf, SecondHalf };

  std::string_view baton_name;
  std::string_view name;
  Layout layout = Layout::Same;
  Rows rows = Rows::All;  // Which rows of Baton's fused matrix the module holds.
};

// A second name under which one of Baton's tensors may be stored, whole and in Baton's layout. Import accepts
// it, and export never writes it.
struct AlternativeName {
  std::string_view baton_name;
  std::string_view name;
};

struct TensorNames {
  // The prefix comes before every name but the head's. A model that was saved without its head omits it.
  std::string_view prefix;
  std::string_view head;  // The whole name of the LM head's weight.
  std::vector<ModuleName> modules;
  std::vector<std::string_view> buffers;  // Import skips tensors whose names end so: they are not weights.
  std::vector<AlternativeName> alternatives;

  // Replaces the entries for the modules of Baton's that `others` name, and adds the rest.
  void set(std::initializer_list<ModuleName> others) {
    for (const ModuleName& other : others)
      std::erase_if(modules, [&](const ModuleName& module) { return module.baton_name == other.baton_name; });
    modules.insert(modules.end(), others);
  }
};

}  // namespace baton
