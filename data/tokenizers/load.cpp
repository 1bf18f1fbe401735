// Loads a tokenizer from its files, and says which file any error is about.

#include "base/error.h"
#include "data/tokenizers/files/source.h"

namespace baton {

namespace fs = std::filesystem;

namespace {

[[noreturn]] void refuse_sentencepiece_model(const fs::path& folder) {
  throw InputError(
      "{0} has its tokenizer as a SentencePiece .model file, and Baton reads tokenizer.json. With "
      "transformers, sentencepiece and protobuf installed, this writes one: "
      "AutoTokenizer.from_pretrained({0:?}).save_pretrained({0:?})",
      folder.empty() ? "." : folder.string());
}

}  // namespace

std::shared_ptr<const Tokenizer> load_tokenizer(const fs::path& path, const fs::path& merges,
                                                const fs::path& model_folder) {
  std::error_code ignored;
  const bool folder = fs::is_directory(path, ignored);
  const fs::path file = folder ? path / kTokenizerFile : path;
  if (folder ? !fs::exists(file, ignored) && fs::exists(path / "tokenizer.model", ignored)
             : path.extension() == ".model") {
    refuse_sentencepiece_model(folder ? path : path.parent_path());
  }
  if (folder && !fs::exists(file, ignored)) {
    throw InputError(
        "{} has no tokenizer.json. If it holds vocab.json and merges.txt, name them in data.tokenizer and "
        "data.merges_file. For other forms, transformers' save_pretrained writes one.",
        path.string());
  }
  try {
    return tokenizer_files::build_tokenizer(
        tokenizer_files::read_source(file, merges, model_folder.empty() ? file.parent_path() : model_folder));
  } catch (const InputError& error) {
    throw InputError("tokenizer {}: {}.", file.string(), error.what());
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();  // "[json.exception.kind.number] text"
    throw InputError("tokenizer {} is damaged: {}.", file.string(), cause.substr(cause.find(' ') + 1));
  }
}

}  // namespace baton
