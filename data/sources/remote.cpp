#include "data/sources/remote.h"

#include <cstdlib>

#include "base/checksum.h"
#include "base/secrets.h"
#include "base/wording.h"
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

const NamedFile* find_named(const std::string& source, Split split) {
  const std::string name = lower_case(source);
  const std::string with_split = name + (split == Split::Train ? ":train" : ":validation");
  for (const NamedFile& named : kNamedFiles) {
    if (named.name == name || named.name == with_split) return &named;
  }
  return nullptr;
}

fs::path fetch(const std::string& url, const fs::path& name, Cache& cache, const DataObserver& observer) {
  if (const auto found = cache.find("downloads" / name); !found.empty()) return found.front();
  fs::path destination = cache.writable() / "downloads" / name;
  download(url, destination, observer);
  return destination;
}

fs::path fetch_named(const NamedFile& named, Cache& cache, const DataObserver& observer) {
  const char* writer = std::getenv("BATON_DATA_MIRROR");
  std::string_view base = writer != nullptr && *writer != '\0' ? writer : named.base_url;
  if (base.ends_with('/')) base.remove_suffix(1);
  return fetch(fmt::format("{}/{}", base, named.file), named.file, cache, observer);
}

// A URL cut around the extension of a Megatron file, which is the only part in which a pair's URLs differ.
struct UrlParts {
  explicit UrlParts(const std::string& url)
      : stem(url.substr(0, url.find_first_of("?#"))), query(url.substr(stem.size())) {
    is_megatron = stem.ends_with(".idx") || stem.ends_with(".bin");
    if (is_megatron) stem.resize(stem.rfind('.'));
  }

  // The copy keeps the end of the URL's file name, which tells its format.
  std::string cache_name() const {
    constexpr size_t kLongestName = 100;
    std::string name = stem.substr(stem.rfind('/') + 1);
    if (name.size() > kLongestName) name.erase(0, name.size() - kLongestName);
    if (name.empty() || name.starts_with('.')) name.insert(0, "data");
    return fmt::format("{}/{}", Checksum().add_fields(stem, query).text128(), name);
  }

  std::string stem;
  std::string query;
  bool is_megatron = false;
};

// The downloaded copy is named after the redacted URL. A run stores only that URL, and must find the copy
// again from its own config.json.
fs::path fetch_url(const std::string& url, Cache& cache, const DataObserver& observer) {
  const UrlParts given(url);
  const std::string name = UrlParts(redact_url(url)).cache_name();
  const auto fetch_file = [&](const std::string& extension) {
    // Runs of checkpoint format 1 named the copy after the whole URL, whose signature may have expired since.
    const std::string former = "downloads/" + given.cache_name() + extension;
    cache.link(former, "downloads/" + name + extension);
    if (const auto found = cache.find(former); !found.empty()) return found.front();
    if (is_redacted(url) && cache.find("downloads/" + name + extension).empty()) {
      throw InputError(
          "the URL {} lacks its password or signature, which Baton never stores, and the cache has no copy "
          "of its file. Give the whole URL again, in your own config or with --set.",
          url);
    }
    return fetch(given.stem + extension + given.query, name + extension, cache, observer);
  };
  if (!given.is_megatron) return fetch_file("");
  // An index is fetched first, so a cached .bin without one is a shard of llm.c or nanoGPT.
  const bool may_be_shard = url.substr(given.stem.size()).starts_with(".bin");
  try {
    if (!may_be_shard || cache.find("downloads/" + name + ".bin").empty()) fetch_file(".idx");
  } catch (const HttpError& error) {
    // Cloud storage answers 403 for what is missing, and for what a signature does not cover.
    if (!may_be_shard || error.transient || error.response.status < 400) throw;
  }
  return fetch_file(".bin");
}

}  // namespace

bool is_url(const std::string& source) {
  const std::string lower = lower_case(source);
  return lower.starts_with("http://") || lower.starts_with("https://");
}

bool is_hub_source(const std::string& source) { return source.starts_with("hf://"); }

bool is_named_set(const std::string& source) { return find_named(source, Split::Train) != nullptr; }

std::optional<fs::path> fetch_source(const std::string& source, Split split, Cache& cache,
                                     const DataObserver& observer) {
  if (is_url(source)) return fetch_url(source, cache, observer);
  if (const NamedFile* named = find_named(source, split)) return fetch_named(*named, cache, observer);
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
  return source.find("://") != std::string::npos && !is_hub_source(source) ? printable_url(source) : source;
}

}  // namespace baton
