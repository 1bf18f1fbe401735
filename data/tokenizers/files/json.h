#pragma once

// Reading the JSON files of a tokenizer. Messages are clauses, which `load_tokenizer` puts after the path.

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace baton::tokenizer_files {

using nlohmann::json;

// Without a byte-order mark.
std::string read_text(const std::filesystem::path& file);

json parse_object(std::string_view text, const std::filesystem::path& file);

// Null where there is no such member.
const json& member(const json& object, const char* key);

bool flag(const json& object, const char* key, bool otherwise);

inline const std::string& text_of(const json& value) { return value.get_ref<const std::string&>(); }

// The steps of a normalizer, pre-tokenizer, post-processor or decoder, with every "Sequence" opened.
std::vector<const json*> steps_of(const json& root, const char* key, const char* list);

[[noreturn]] void refuse(std::string_view what, const json& value);

}  // namespace baton::tokenizer_files
