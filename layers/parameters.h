#pragma once

// The specs of a GPT's parameters, with the distributions that they start from.

#include <baton/model_config.h>
#include <baton/spec.h>

#include <string>

namespace baton::layers {

// NAME.weight, of [rows, columns], and NAME.bias, of [rows], as `method` initializes them.
ParameterSpec matrix_spec(const ModelConfig& model, const std::string& name, int64_t rows, int64_t columns,
                          InitMethod method);
ParameterSpec bias_spec(const std::string& name, int64_t rows, int64_t columns, InitMethod method);

// A vector that starts at `value` everywhere, and takes no weight decay.
ParameterSpec filled_spec(const std::string& name, int64_t size, double value);

// Marks one of a block's matrices, which Muon updates.
ParameterSpec hidden_matrix(ParameterSpec spec);

// Makes the tensor ranks divide the parameter's rows, one for each token of the vocabulary.
ParameterSpec vocab_parallel(ParameterSpec spec);

// The [vocabulary, hidden] embedding, which a tied head declares too.
ParameterSpec token_table_spec(const ModelConfig& model);

}  // namespace baton::layers
