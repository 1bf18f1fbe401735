#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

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

// One revision of a model on the hub, kept in the cache that transformers uses:
//   models--OWNER--NAME/refs/REVISION           holds the commit
//                      /blobs/HASH              a file's bytes
//                      /snapshots/COMMIT/FILE   a link to its blob
//                      /.no_exist/COMMIT/FILE   marks a file that the commit lacks
class HubRepository {
 public:
  // Unless the commit is `known`, asks the hub which commit the revision means. If the hub is not to be used
  // or does not answer, the cache says. Every file then comes from that commit, even if the revision moves.
  HubRepository(std::string id, std::string revision, const std::optional<HubCommit>& known,
                HubSettings settings, const DataObserver& observer);

  // Puts a file in the snapshot. False if the model has no such file or, without the hub, if the cache lacks
  // it.
  bool fetch(const std::string& file);

  // The same answer, without fetching.
  bool has(const std::string& file);

  // Points the revision at this snapshot. Called last, so that a broken update leaves the older one in use.
  void publish() const;

  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }

  HubCommit commit() const { return {commit_, served_, offline_reason_}; }

  // Why only the cache is used, or empty if the hub is.
  const std::string& offline_reason() const { return offline_reason_; }

 private:
  void resolve_commit();
  std::optional<bool> known_to_have(const std::string& file) const;
  std::string url(const std::string& revision, const std::string& file) const;
  std::string file_url(const std::string& file) const;
  HttpResponse head(const std::string& address, const HttpOptions& options) const;
  void download_file(const std::string& file);
  void note_missing(const std::string& file, const HttpError& error) const;
  [[noreturn]] void explain(const HttpError& error) const;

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
