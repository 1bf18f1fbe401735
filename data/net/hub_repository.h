#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/io/progress.h"
#include "data/net/http.h"
#include "data/net/hub.h"

namespace baton {

// What Hugging Face's environment variables and token file say.
struct HubSettings {
  static HubSettings from_environment();

  std::string endpoint;
  std::filesystem::path cache;
  bool offline = false;
  HttpOptions http;
};

// Whether a name is a relative path that stays below its folder.
bool stays_in_folder(std::string_view name);

// Whether a text has the form OWNER/NAME, by the hub's rules.
bool is_hub_id(std::string_view id);

enum class HubKind { Model, Dataset };

// One revision of a model or a data set on the hub, kept in the cache that huggingface_hub uses (with
// "datasets" for "models" where it is one):
//   models--OWNER--NAME/refs/REVISION           holds the commit
//                      /blobs/HASH              a file's bytes
//                      /snapshots/COMMIT/FILE   a link to its blob
//                      /.no_exist/COMMIT/FILE   marks a file that the commit lacks
//                      /listings/COMMIT/HASH    the files below one folder; only Baton keeps these
class HubRepository {
 public:
  // Unless the commit is `known`, asks the hub which commit the revision means. If the hub is not to be used
  // or does not answer, the cache says. Every file then comes from that commit, even if the revision moves.
  HubRepository(HubKind kind, std::string id, std::string revision, const std::optional<HubCommit>& known,
                HubSettings settings, const DataObserver& observer);

  // Puts a file in the snapshot. False if the commit has no such file or, without the hub, if the cache lacks
  // it.
  bool fetch(const std::string& file);

  // The same answer, without fetching.
  bool has(const std::string& file);

  // The paths of all files below a folder ("" for the root), sorted. None if there is no such folder. Without
  // the hub, and unless the folder has been listed before, they are those that the cache has.
  std::vector<std::string> list(const std::string& folder);

  // Points the revision at this snapshot. Called last, so that a broken update leaves the older one in use.
  void publish() const;

  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }

  HubCommit commit() const { return {commit_, served_, offline_reason_}; }

  // Why only the cache is used, or empty if the hub is.
  const std::string& offline_reason() const { return offline_reason_; }

 private:
  void resolve_commit(const std::string& probe);
  std::string_view noun() const { return kind_ == HubKind::Model ? "model" : "dataset"; }
  std::string page_url() const;
  std::optional<bool> known_to_have(const std::string& file) const;
  std::string url(const std::string& revision, const std::string& file) const;
  std::string file_url(const std::string& file) const;
  static std::string escaped_path(std::string_view path);
  HttpResponse head(const std::string& address, const HttpOptions& options) const;
  std::vector<std::string> list_on_hub(const std::string& folder) const;
  std::vector<std::string> list_snapshot(const std::string& folder) const;
  void download_file(const std::string& file);
  void note_missing(const std::string& file, const HttpError& error) const;
  [[noreturn]] void explain(const HttpError& error) const;

  HubKind kind_;
  std::string id_;
  std::string revision_;
  HubSettings settings_;
  const DataObserver& observer_;
  std::filesystem::path folder_;
  std::string commit_;
  bool served_ = true;
  std::string offline_reason_;
};

}  // namespace baton
