#include "data/remote.h"

#include <cstdlib>

#include "configs/reading/wording.h"
#include "data/cache/hasher.h"
#include "data/formats/file_name.h"
#include "data/net/download.h"
#include "data/net/http.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

struct NamedFile {
  std::string_view name;
  std::string_view base_url;
  std::string_view file;  // Below `base_url`, or the mirror.
};

constexpr std::string_view kWikiText =
    "https://raw.githubusercontent.com/pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8/"
    "word_language_model/data";
constexpr std::string_view kShakespeare =
    "https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data";

constexpr NamedFile kNamedFiles[] = {
    {"enwik8", "https://mattmahoney.net/dc", "enwik8.zip"},
    {"tinyshakespeare", kShakespeare, "tinyshakespeare/input.txt"},
    {"wikitext-2:train", kWikiText, "wikitext-2/train.txt"},
    {"wikitext-2:validation", kWikiText, "wikitext-2/valid.txt"},
    {"wikitext-2:test", kWikiText, "wikitext-2/test.txt"},
};

bool is_url(const std::string& source) {
  const std::string lower = lower_case(source);
  return lower.starts_with("http://") || lower.starts_with("https://");
}

fs::path fetch(const std::string& url, const fs::path& name, Cache& cache, const DataObserver& observer) {
  if (const auto found = cache.find("downloads" / name); !found.empty()) return found.front();
  fs::path destination = cache.writable() / "downloads" / name;
  download(url, destination, observer);
  return destination;
}

fs::path fetch_named(const NamedFile& named, Cache& cache, const DataObserver& observer) {
  const char* mirror = std::getenv("BATON_DATA_MIRROR");
  std::string_view base = mirror != nullptr && *mirror != '\0' ? mirror : named.base_url;
  if (base.ends_with('/')) base.remove_suffix(1);
  return fetch(fmt::format("{}/{}", base, named.file), named.file, cache, observer);
}

// The copy keeps the end of the URL's file name, which tells its format.
fs::path fetch_url(const std::string& url, Cache& cache, const DataObserver& observer) {
  constexpr size_t kLongestName = 100;
  std::string path = url.substr(0, url.find_first_of("?#"));
  const std::string query = url.substr(path.size());
  const std::string extension = fs::path(path).extension();
  const bool megatron = extension == ".idx" || extension == ".bin";
  if (megatron) path.resize(path.size() - extension.size());

  std::string name = path.substr(path.rfind('/') + 1);
  if (name.size() > kLongestName) name.erase(0, name.size() - kLongestName);
  if (name.empty() || name.starts_with('.')) name.insert(0, "data");
  const std::string local = fmt::format("{}/{}", Hasher().add(path).add(query).hex(), name);
  if (!megatron) return fetch(url, local, cache, observer);
  fetch(path + ".idx" + query, local + ".idx", cache, observer);
  return fetch(path + ".bin" + query, local + ".bin", cache, observer);
}

}  // namespace

std::optional<fs::path> fetch_source(const std::string& source, Split split, Cache& cache,
                                     const DataObserver& observer) {
  if (is_url(source)) return fetch_url(source, cache, observer);
  const std::string name = lower_case(source);
  const std::string with_split = name + (split == Split::Train ? ":train" : ":validation");
  for (const NamedFile& named : kNamedFiles) {
    if (named.name == name || named.name == with_split) return fetch_named(named, cache, observer);
  }
  return std::nullopt;
}

std::string named_sets() {
  std::string names;
  for (const NamedFile& named : kNamedFiles) {
    const std::string_view name = named.name.substr(0, named.name.find(':'));
    if (!names.ends_with(name)) names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  return names;
}

std::string source_label(const std::string& source) {
  return is_url(source) ? printable_url(source) : source;
}

}  // namespace baton
