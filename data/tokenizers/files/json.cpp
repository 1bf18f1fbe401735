#include "data/tokenizers/files/json.h"

#include <fstream>

#include "base/error.h"

namespace baton::tokenizer_files {
namespace {

constexpr uintmax_t kMaxFileBytes = 256 << 20;
constexpr int kMaxDepth = 64;

// Comparing and printing JSON recurse, so its depth must be bounded.
void check_depth(const json& value, int depth) {
  if (depth > kMaxDepth) throw InputError("its JSON is nested more than {} deep", kMaxDepth);
  if (!value.is_structured()) return;
  for (const json& child : value) check_depth(child, depth + 1);
}

void flatten(const json& step, const char* list, std::vector<const json*>& steps) {
  if (step.is_null()) return;
  if (text_of(step.at("type")) != "Sequence") return steps.push_back(&step);
  for (const json& inner : step.at(list)) flatten(inner, list, steps);
}

}  // namespace

std::string read_text(const std::filesystem::path& file) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  if (error) throw InputError("cannot read {}: {}", file.filename().string(), error.message());
  if (size > kMaxFileBytes) {
    throw InputError("{} is larger than {} MiB, which no tokenizer is", file.filename().string(),
                     kMaxFileBytes >> 20);
  }
  std::string text(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text))) {
    throw InputError("cannot read {}; check its permissions", file.filename().string());
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

json parse_object(std::string_view text, const std::filesystem::path& file) {
  const std::string name = file.filename().string();
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw InputError("{} is in UTF-16; save it as UTF-8", name);
  }
  if (text.starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the file itself; run \"git lfs pull\"", name);
  }
  try {
    json root = json::parse(text);
    if (!root.is_object()) throw InputError("{} is not a JSON object", name);
    check_depth(root, 0);
    return root;
  } catch (const json::parse_error& error) {
    throw InputError("{} is {} at byte {}", name, error.byte > text.size() ? "cut short" : "not valid JSON",
                     error.byte);
  }
}

const json& member(const json& object, const char* key) {
  static const json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool flag(const json& object, const char* key, bool otherwise) {
  const json& value = member(object, key);
  return value.is_null() ? otherwise : value.get<bool>();
}

std::vector<const json*> steps_of(const json& root, const char* key, const char* list) {
  std::vector<const json*> steps;
  flatten(member(root, key), list, steps);
  return steps;
}

[[noreturn]] void refuse(std::string_view what, const json& value) {
  throw InputError(
      "{} {} is not supported; Baton reads byte-level BPE, as GPT-2, Llama-3 and Qwen have, and "
      "SentencePiece BPE, as Llama-2, Mistral and Gemma have",
      what, value.dump());
}

}  // namespace baton::tokenizer_files
