#include "data/net/hub_repository.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <utility>

#include "base/checksum.h"
#include "base/wording.h"
#include "data/net/download.h"
#include "data/net/partial_file.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// With a copy in the cache, a hub that is slow to answer is not worth waiting for.
constexpr std::chrono::milliseconds kCachedTimeout{10'000};

constexpr std::string_view kOfflineIsSet = "HF_HUB_OFFLINE is set";

constexpr size_t kMaxNameLength = 96;

// The hub's rule for an owner or a repository.
bool is_hub_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return c < 0x80 && (std::isalnum(c) != 0 || c == '_'); };
  return !name.empty() && name.size() <= kMaxNameLength && is_word(name.front()) && is_word(name.back()) &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; }) &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_commit(std::string_view text) { return is_hash(text, 40); }

bool is_present(const fs::path& file) {
  std::error_code ignored;
  return fs::is_regular_file(file, ignored);
}

std::string read_word(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

// The name of a file's blob: its Git or SHA-256 hash. Empty if the server's tag is neither.
std::string blob_name(const HttpResponse& response) {
  std::string_view tag =
      response.header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (tag.starts_with("W/")) tag.remove_prefix(2);
  if (tag.size() >= 2 && tag.front() == '"') tag = tag.substr(1, tag.size() - 2);
  return std::string(is_hash(tag, 40) || is_hash(tag, 64) ? tag : "");
}

bool is_missing_file(const HttpError& error) {
  const std::string_view code = error.response.header("x-error-code");
  return error.response.status == 404 && (code.empty() || code == "EntryNotFound");
}

// Another process may be making the same link.
void link(const fs::path& blob, const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (fs::is_symlink(file, error) && !is_present(file)) fs::remove(file, error);
  fs::create_symlink(blob.lexically_relative(file.parent_path()), file, error);
  if (!is_present(file)) fs::rename(blob, file, error);  // A file system without links.
  if (!is_present(file)) throw InputError("cannot write {}: {}.", file.string(), error.message());
}

}  // namespace

bool stays_in_folder(std::string_view name) {
  const fs::path path(name);
  const auto is_plain = [](const fs::path& part) { return !part.empty() && part != "." && part != ".."; };
  return !name.empty() && name.find('\0') == std::string_view::npos && path.is_relative() &&
         std::all_of(path.begin(), path.end(), is_plain);
}

bool is_hub_id(std::string_view id) {
  const size_t slash = id.find('/');
  return slash != std::string_view::npos && is_hub_name(id.substr(0, slash)) &&
         is_hub_name(id.substr(slash + 1));
}

HubRepository::HubRepository(HubKind kind, std::string id, std::string revision,
                             const std::optional<HubCommit>& known, HubSettings settings,
                             const DataObserver& observer)
    : kind_(kind),
      id_(std::move(id)),
      revision_(std::move(revision)),
      settings_(std::move(settings)),
      observer_(observer) {
  folder_ =
      settings_.cache / fmt::format("{}s--{}", noun(), std::string(id_).replace(id_.find('/'), 1, "--"));
  if (known) {
    commit_ = known->hash;
    served_ = known->served;
    offline_reason_ = settings_.offline ? kOfflineIsSet : known->offline_reason;
    return;
  }
  commit_ = is_commit(revision_) ? revision_ : read_word(folder_ / "refs" / revision_);
  if (!is_commit(commit_)) commit_.clear();
  if (!settings_.offline) {
    resolve_commit(kind_ == HubKind::Model ? "config.json" : "README.md");
    // A data set needs no README, and a mirror may name the commit only for a file that it has.
    if (kind_ == HubKind::Dataset && !served_) {
      if (const std::vector<std::string> files = list(""); !files.empty()) resolve_commit(files.back());
    }
  } else if (commit_.empty()) {
    throw InputError("{} is not in the cache {}, and HF_HUB_OFFLINE forbids fetching it.", id_,
                     settings_.cache.string());
  } else {
    offline_reason_ = kOfflineIsSet;
  }
}

// The hub names the commit in its answer about any file, even one that it lacks.
void HubRepository::resolve_commit(const std::string& probe) {
  std::error_code ignored;
  const bool cached = !commit_.empty() && fs::is_directory(snapshot(), ignored);
  HttpOptions options = settings_.http;
  if (cached) {
    options.attempts = 1;
    options.stall_timeout = std::min(options.stall_timeout, kCachedTimeout);
  }
  HttpResponse response;
  try {
    response = head(url(revision_, probe), options);
  } catch (const HttpError& error) {
    response = error.response;
    // A tokenizer on its own has no config.json.
    if (!is_missing_file(error) || (cached && is_present(snapshot() / probe))) {
      if (!cached) explain(error);
      offline_reason_ = fmt::format("the hub did not serve it ({})", error.cause);
      return observer_.notify(fmt::format("using the cached copy of {}, since {}.", id_, offline_reason_));
    }
  }
  const std::string_view commit = response.header("x-repo-commit");
  served_ = is_commit(commit);
  if (served_) {
    commit_ = commit;
  } else if (commit_.empty()) {
    const std::string key = url(revision_, "");
    commit_ = fmt::format("{:040x}", Checksum().add(key).value());
  }
}

// Percent-encodes all but the slashes of a relative path.
std::string HubRepository::escaped_path(std::string_view path) {
  std::string result;
  for (const std::string_view segment : split_at(path, '/'))
    result += (result.empty() ? "" : "/") + url_escaped(segment);
  return result;
}

std::string HubRepository::page_url() const {
  return fmt::format("{}/{}{}", settings_.endpoint, kind_ == HubKind::Dataset ? "datasets/" : "", id_);
}

std::string HubRepository::file_url(const std::string& file) const {
  return url(served_ ? commit_ : revision_, file);
}

std::string HubRepository::url(const std::string& revision, const std::string& file) const {
  return fmt::format("{}/resolve/{}/{}", page_url(), url_escaped(revision), escaped_path(file));
}

HttpResponse HubRepository::head(const std::string& address, const HttpOptions& options) const {
  for (Retries retries(options, observer_);;) {
    try {
      // The hub describes a large file in its redirect; the store behind it does not.
      HttpResponse response = http_request({.url = address, .final_header = "x-linked-etag"}, options);
      const bool from_hub = response.headers.contains("x-repo-commit") || response.status >= 300;
      if (!from_hub && response.header("content-type").starts_with("text/html")) {
        throw HttpError(address, "the answer is a web page, perhaps a proxy's, and not the file", false);
      }
      return response;
    } catch (const HttpError& error) {
      if (error.response.status == 405 || error.response.status == 501) return {};  // A server without HEAD.
      retries.pause_after(error);
    }
  }
}

std::optional<bool> HubRepository::known_to_have(const std::string& file) const {
  if (is_present(snapshot() / file)) return true;
  if (!offline_reason_.empty() || is_present(folder_ / ".no_exist" / commit_ / file)) return false;
  return std::nullopt;
}

bool HubRepository::has(const std::string& file) {
  if (const auto known = known_to_have(file)) return *known;
  try {
    return head(file_url(file), settings_.http).status != 0;
  } catch (const HttpError& error) {
    note_missing(file, error);
    return false;
  }
}

bool HubRepository::fetch(const std::string& file) {
  if (const auto known = known_to_have(file)) return *known;
  try {
    download_file(file);
    return true;
  } catch (const HttpError& error) {
    note_missing(file, error);
    return false;
  }
}

void HubRepository::download_file(const std::string& file) {
  const std::string address = file_url(file);
  const HttpResponse response = head(address, settings_.http);
  DownloadOptions options{settings_.http, response.number("x-linked-size")};
  if (!options.size && response.status == 200 && response.number("content-length") > 0) {
    options.size = response.number("content-length");
  }
  const std::string name = blob_name(response);
  if (name.empty()) return download(address, snapshot() / file, observer_, options);
  const fs::path blob = folder_ / "blobs" / name;
  if (!is_present(blob)) download(address, blob, observer_, options);
  link(blob, snapshot() / file);
}

// Throws unless `error` says that the file does not exist.
void HubRepository::note_missing(const std::string& file, const HttpError& error) const {
  if (!is_missing_file(error)) explain(error);
  if (error.response.header("x-repo-commit") != commit_) return;
  const fs::path mark = folder_ / ".no_exist" / commit_ / file;
  std::error_code ignored;  // The mark only saves a request.
  fs::create_directories(mark.parent_path(), ignored);
  std::ofstream(mark).close();
}

void HubRepository::explain(const HttpError& error) const {
  const std::string_view code = error.response.header("x-error-code");
  const int status = error.response.status;
  const char* token = settings_.http.bearer_token.empty()
                          ? "set HF_TOKEN to a token of an account that may read it"
                          : "check that your token (HF_TOKEN) may read it";
  if (code == "GatedRepo") {
    throw InputError("{} is a gated {}. Accept its terms at {}, and {}.", id_, noun(),
                     printable_url(page_url()), token);
  }
  if (code == "RevisionNotFound") throw InputError("{} has no branch, tag or commit \"{}\".", id_, revision_);
  if (code == "RepoNotFound" || status == 401 || status == 403) {
    throw InputError(
        "{} is {} that the hub shows (HTTP status {}). Check the spelling; if it is private, {}.", id_,
        kind_ == HubKind::Model ? "neither a local path nor a model" : "not a dataset", status, token);
  }
  throw InputError("{} Without the hub, give a local folder instead of {}.", error.what(), id_);
}

void HubRepository::publish() const {
  const fs::path ref = folder_ / "refs" / revision_;
  if (is_commit(revision_) || read_word(ref) == commit_) return;
  PartialFile file(ref, kCachedTimeout, [](int64_t) {});
  if (file.done()) return;
  file.append(commit_);
  file.commit();
}

}  // namespace baton
