#include <filesystem>

#include "configs/dialects/neox.h"
#include "configs/keys/field.h"

namespace baton {
namespace {

struct TokenizerKeys {
  std::optional<Setting> type;
  std::optional<Setting> vocab;
  std::optional<Setting> merges;
};

// A tokenizer file that exists is always read. One that is absent is recognised by the name under which
// GPT-NeoX downloads it, so that the published configs can be planned on any machine.
bool is_absent_copy_of(const std::string& path, std::string_view name) {
  std::error_code ignored;
  return std::filesystem::path(path).filename() == name && !path.starts_with('~') &&
         !std::filesystem::exists(path, ignored);
}

// Sets the native keys. Returns the size of the vocabulary if that is known without the tokenizer's files.
std::string_view choose_tokenizer(SettingTree& tree, const DialectFiles& files, const TokenizerKeys& keys) {
  const auto& [type, vocab, merges] = keys;
  const std::string kind = !type ? "gpt2"
                                 : neox_word(*type,
                                             "GPT2BPETokenizer=gpt2 HFGPT2Tokenizer=model HFTokenizer=json "
                                             "CharLevelTokenizer=bytes SPMTokenizer= TiktokenTokenizer=");
  if (kind == "bytes") {
    tree.set(*type, "data.tokenizer", R"("bytes")");
    if (vocab) tree.notices.no_effect(*vocab, "with this tokenizer_type");
    return "512";
  }
  if (!vocab) {
    if (kind == "json")
      throw InputError("{} needs \"vocab_file\", the path of a tokenizer.json. Add it.", type->where());
    if (type) tree.set(*type, "data.tokenizer", kGpt2Tokenizer);
    if (!type && files.define_model(tree)) tree.imply(files.last(), "data.tokenizer", kGpt2Tokenizer);
    return kGpt2Vocabulary;
  }

  const auto path = value_of<std::string>(*vocab, kNonEmpty);
  if (kind != "json" && is_absent_copy_of(path, "gpt2-vocab.json")) {
    tree.set(*vocab, "data.tokenizer", kGpt2Tokenizer);
    tree.notices.add(fmt::format("{} names GPT-2's vocabulary, which is not there, so the tokenizer is {}.",
                                 vocab->where(), kGpt2Tokenizer));
    return kGpt2Vocabulary;
  }
  if (kind == "model" && path == "gpt2") {
    tree.set(*vocab, "data.tokenizer", kGpt2Tokenizer);
    return kGpt2Vocabulary;
  }
  const bool is_whole = kind == "json" || path.ends_with("tokenizer.json") || (kind == "model" && !merges);
  if (!is_whole) {
    if (!merges) throw InputError("{} needs \"merge_file\", the path of its merges. Add it.", vocab->where());
    if (!path.ends_with(".json")) throw vocab->must_be("a .json file");
    tree.set(*merges, "data.merges_file", merges->json);
  }
  tree.set(*vocab, "data.tokenizer", vocab->json);
  return is_absent_copy_of(path, "20B_tokenizer.json") ? "50277" : "";
}

}  // namespace

void translate_neox_tokenizer(SettingTree& tree, const DialectFiles& files) {
  const TokenizerKeys keys{tree.take("tokenizer_type"), tree.take("vocab_file"), tree.take("merge_file")};
  const std::optional<Setting>& source = keys.vocab ? keys.vocab : keys.type;
  const Setting* native = tree.find("data.tokenizer");
  if (native != nullptr && (!source || native->layer >= source->layer)) return;

  try {
    const std::string_view size = choose_tokenizer(tree, files, keys);
    if (!size.empty() && files.define_model(tree)) tree.imply(files.last(), "model.vocab_size", size);
  } catch (const InputError& error) {
    // With the size given, only a command that needs the tokenizer itself has to fail.
    if (!tree.stated("model.vocab_size")) throw;
    tree.tokenizer_error = error.what();
  }
  if (keys.merges && !tree.stated("data.merges_file")) tree.notices.no_effect(*keys.merges);
}

}  // namespace baton
