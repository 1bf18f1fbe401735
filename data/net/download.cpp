#include "data/net/download.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <utility>

#include "data/net/partial_file.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kProgressInterval{200};
constexpr int kPartialContent = 206;
constexpr int kBadRequest = 400;
constexpr int kRangeNotSatisfiable = 416;

// The size of the whole file, from "bytes 0-99/1234".
std::optional<int64_t> complete_length(std::string_view content_range) {
  const std::string_view digits = content_range.substr(content_range.rfind('/') + 1);
  int64_t length = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), length).ec != std::errc())
    return std::nullopt;
  return length;
}

// Only a strong tag promises the same bytes.
std::string_view strong_tag(const HttpResponse& response) {
  return response.header("etag").starts_with('"') ? response.header("etag") : "";
}

class Download {
 public:
  Download(const std::string& url, const std::filesystem::path& destination, const DataObserver& observer,
           const DownloadOptions& options)
      : url_(url),
        observer_(observer),
        options_(options),
        activity_("downloading " + printable_url(url)),
        total_(options.size),
        in_ranges_(options.size > options.largest_whole_file),
        file_(destination, 2 * options.http.stall_timeout, [this](int64_t size) { report(size); }) {}

  void run() {
    Retries retries(options_.http, observer_);
    for (int64_t furthest = 0; !file_.done();) {
      try {
        if (!attempt()) continue;
        file_.commit();
        observer_.progress(activity_, file_.size(), file_.size());
      } catch (const HttpError& error) {
        if ((resumed_ || in_ranges_) && file_.size() > furthest) retries.forgive();
        furthest = std::max(furthest, file_.size());
        if (error.response.status == kRangeNotSatisfiable && can_continue_) {
          can_continue_ = false;
        } else if (error.response.status == kBadRequest && !in_ranges_) {
          in_ranges_ = true;  // A URL does not say how large its file is.
        } else {
          retries.pause_after(error);
        }
      }
    }
  }

 private:
  // Asks for the rest of the file, or for its next range. Returns whether the file is then whole.
  bool attempt() {
    bool started = false;
    const int64_t first = can_continue_ ? file_.size() : 0;
    HttpRequest request{.url = url_};
    request.on_body = [&](const HttpResponse& response, std::string_view bytes) {
      if (!std::exchange(started, true)) start(response);
      file_.append(bytes);
      if (total_ && file_.size() > *total_) {
        throw HttpError(url_, fmt::format("it is longer than the {} bytes announced", *total_), false);
      }
      report(file_.size());
    };
    if (in_ranges_) {
      const int64_t end = std::min(first + options_.range_bytes, can_continue_ ? *total_ : INT64_MAX);
      request.headers.push_back(fmt::format("Range: bytes={}-{}", first, end - 1));
    } else if (can_continue_) {
      request.headers.push_back(fmt::format("Range: bytes={}-", first));
    }
    if (can_continue_ && !version_.empty()) request.headers.push_back("If-Range: " + version_);
    resumed_ = false;
    const HttpResponse response = http_request(request, options_.http);
    if (!started) start(response);
    if (!total_ || file_.size() == *total_) return true;
    if (in_ranges_ && response.status == kPartialContent && file_.size() > first) return false;
    throw HttpError(url_, fmt::format("the transfer was truncated at {} of {} bytes", file_.size(), *total_),
                    true);
  }

  // Decides whether the body continues what is already here, or replaces it.
  void start(const HttpResponse& response) {
    const bool is_part = response.status == kPartialContent;
    const std::string_view range = response.header("content-range");
    const std::optional<int64_t> length =
        is_part ? complete_length(range) : response.number("content-length");
    if (is_part) {
      resumed_ = can_continue_ && range.starts_with(fmt::format("bytes {}-", file_.size())) &&
                 (!length || length == total_) &&
                 (response.header("etag").empty() || strong_tag(response) == version_);
      if (resumed_) return;
      if (!in_ranges_ || !length || !range.starts_with("bytes 0-")) {
        can_continue_ = false;
        throw HttpError(url_, "the server sent a part that was not asked for", true);
      }
    }
    file_.clear();
    total_ = options_.size ? options_.size : length;
    version_ = strong_tag(response);
    // Only a known size shows that the parts add up. A file that comes only in ranges has to do without a
    // tag.
    can_continue_ = total_ && (is_part || !version_.empty());
  }

  void report(int64_t size) {
    if (Clock::now() < next_report_) return;
    next_report_ = Clock::now() + kProgressInterval;
    observer_.progress(activity_, size, total_.value_or(0));
  }

  const std::string& url_;
  const DataObserver& observer_;
  const DownloadOptions& options_;
  std::string activity_;
  std::optional<int64_t> total_;
  bool in_ranges_;
  bool can_continue_ = false;  // Whether the rest of what is here may be asked for.
  std::string version_;        // The ETag of what is here.
  bool resumed_ = false;
  Clock::time_point next_report_;
  PartialFile file_;
};

}  // namespace

void download(const std::string& url, const std::filesystem::path& destination, const DataObserver& observer,
              const DownloadOptions& options) {
  Download(url, destination, observer, options).run();
}

}  // namespace baton
