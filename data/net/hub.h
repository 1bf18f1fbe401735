#pragma once

#include <filesystem>
#include <string>

#include "data/io/progress.h"

namespace baton {

// Which files of a model are needed. Each includes those before it.
enum class ModelParts { Config, Tokenizer, Weights };

// The local path of a MODEL: `name` itself if it exists, else the snapshot folder of the hub id
// "owner/name[@revision]" in the Hugging Face cache, after fetching what is missing there.
std::filesystem::path locate_model(const std::string& name, ModelParts parts, const DataObserver& observer);

}  // namespace baton
