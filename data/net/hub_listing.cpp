// Lists the files of a repository on the hub. The hub answers in pages, each of which names the next in its
// Link header. A commit never changes, so its listing is kept, and tells later which files a cached copy
// should have.

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checksum.h"
#include "base/units.h"
#include "base/wording.h"
#include "data/net/hub_repository.h"

namespace baton {
namespace {

constexpr size_t kMaxListingPages = 10'000;  // The hub puts 1,000 entries on a page.
constexpr size_t kMaxPageBytes = 64 << 20;

struct ListingPage {
  nlohmann::json entries;
  std::string next;  // Empty on the last.
};

// The target of rel="next" in a header such as `<https://host/a?cursor=x>; rel="next"`.
std::string_view next_link(std::string_view header) {
  for (const std::string_view link : split_at(header, '<')) {
    const size_t end = link.find('>');
    if (end != std::string_view::npos && link.find("next", end) != std::string_view::npos)
      return link.substr(0, end);
  }
  return {};
}

ListingPage fetch_page(const std::string& url, const HttpOptions& options, const DataObserver& observer) {
  for (Retries retries(options, observer);;) {
    try {
      std::string body;
      const auto collect = [&](const HttpResponse&, std::string_view bytes) {
        body += bytes;
        if (body.size() > kMaxPageBytes) throw HttpError(url, "the answer is too long for a listing", false);
      };
      const HttpResponse response = http_request({.url = url, .on_body = collect}, options);
      nlohmann::json entries = nlohmann::json::parse(body, nullptr, false);
      if (!entries.is_array()) throw HttpError(url, "the answer is not a list of files", false);
      return {std::move(entries), std::string(next_link(response.header("link")))};
    } catch (const HttpError& error) {
      retries.pause_after(error);
    }
  }
}

std::optional<std::vector<std::string>> read_listing(const std::filesystem::path& file) {
  const auto kept = nlohmann::json::parse(std::ifstream(file), nullptr, false);
  const auto is_path = [](const nlohmann::json& path) { return path.is_string(); };
  if (!kept.is_array() || !std::all_of(kept.begin(), kept.end(), is_path)) return std::nullopt;
  return kept.get<std::vector<std::string>>();
}

}  // namespace

std::vector<std::string> HubRepository::list(const std::string& folder) {
  const std::filesystem::path kept = folder_ / "listings" / commit_ / Checksum().add(folder).text();
  if (auto files = read_listing(kept); files) return std::move(*files);
  if (!offline_reason_.empty()) return list_snapshot(folder);
  std::vector<std::string> files = list_on_hub(folder);
  if (!served_) return files;
  std::error_code ignored;  // A listing that is not kept whole is not JSON, and is asked for again.
  std::filesystem::create_directories(kept.parent_path(), ignored);
  std::ofstream(kept) << nlohmann::json(files);
  return files;
}

std::vector<std::string> HubRepository::list_on_hub(const std::string& folder) const {
  const std::string address = fmt::format("{}/api/{}s/{}/tree/{}{}{}", settings_.endpoint, noun(), id_,
                                          url_escaped(served_ ? commit_ : revision_),
                                          folder.empty() ? "" : "/", escaped_path(folder));
  std::set<std::string> files;
  std::set<std::string> asked;
  try {
    for (std::string url = address + "?recursive=true&expand=false"; !url.empty();) {
      if (!asked.insert(url).second || asked.size() > kMaxListingPages)
        throw HttpError(url, "the pages of the listing do not end", false);
      observer_.progress("listing " + id_, 0, 0);
      const ListingPage page = fetch_page(url, settings_.http, observer_);
      for (const nlohmann::json& entry : page.entries) {
        if (!entry.contains("type") || entry["type"] != "file") continue;
        const auto path = entry.find("path");
        if (path == entry.end() || !path->is_string() || !stays_in_folder(path->get<std::string>()))
          throw HttpError(url, "the listing has a file that is not inside the repository", false);
        if (folder.empty() || path->get<std::string>().starts_with(folder + "/"))
          files.insert(path->get<std::string>());
      }
      // A mirror passes on the hub's own links. Only their query is used, so the token goes nowhere else.
      const bool is_own = page.next.empty() || page.next.starts_with(settings_.endpoint + "/");
      url = is_own ? page.next : address + page.next.substr(std::min(page.next.find('?'), page.next.size()));
    }
  } catch (const HttpError& error) {
    // A model is of use without a listing, and some mirrors of models refuse to give any.
    const bool is_absent =
        kind_ == HubKind::Model ? !error.transient : error.response.status == 404 && !folder.empty();
    if (!is_absent || asked.size() > 1) explain(error);
  }
  return {files.begin(), files.end()};
}

std::vector<std::string> HubRepository::list_snapshot(const std::string& folder) const {
  std::set<std::string> files;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(snapshot() / folder, error), end;
       !error && entry != end; entry.increment(error)) {
    if (std::error_code ignored; entry->is_regular_file(ignored))
      files.insert(entry->path().lexically_relative(snapshot()).string());
  }
  if (!files.empty()) {
    observer_.notify(fmt::format(
        "the cached copy of {} has {}{}{}. Whether the hub has more is not known, since {}.", id_,
        plural(std::ssize(files), "file"), folder.empty() ? "" : " in ", folder, offline_reason_));
  }
  return {files.begin(), files.end()};
}

}  // namespace baton
