#pragma once

// Byte-level BPE, as in GPT-2. llama.cpp reads the merges from the file, but not the patterns that split a
// text into words: `tokenizer.ggml.pre` names one of the sets that it has built in.

#include <string>
#include <vector>

#include "checkpointing/gguf/bpe_file.h"
#include "checkpointing/gguf/header.h"

namespace baton::gguf {

bool is_byte_level(const BpeFile& file);

// The keys that are particular to this kind. Throws InputError unless llama.cpp has the tokenizer's rules.
Metadata byte_level_metadata(const BpeFile& file, std::vector<std::string>& notices);

}  // namespace baton::gguf
