#include "data/net/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <exception>
#include <memory>
#include <new>
#include <thread>

#include "base/wording.h"

namespace baton {
namespace {

using Clock = std::chrono::steady_clock;

constexpr long kMaxRedirects = 10;
constexpr int kTooManyRequests = 429;
constexpr std::chrono::seconds kLongestBackoff{60};
constexpr std::chrono::seconds kLongestPause{600};  // Twice the window of the hub's rate limits.
constexpr std::chrono::milliseconds kPauseSlice{200};

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// Returns null if the URL is malformed. It may hold spaces, as a file's name does.
Owned<CURLU> parse_url(const std::string& url) {
  Owned<CURLU> parts(curl_url(), curl_url_cleanup);
  constexpr unsigned kFlags = CURLU_ALLOW_SPACE | CURLU_URLENCODE | CURLU_NON_SUPPORT_SCHEME;
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), kFlags) != CURLUE_OK) parts.reset();
  return parts;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\r\n")));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0) return std::nullopt;
  return value;
}

// A RateLimit header lists quotas, such as `"resolvers";r=0;t=55`: no request remains for 55 more seconds.
std::optional<int64_t> seconds_until_quota(std::string_view header) {
  std::optional<int64_t> longest;
  for (const std::string_view quota : split_at(header, ',')) {
    std::optional<int64_t> remaining;
    std::optional<int64_t> reset;
    for (std::string_view parameter : split_at(quota, ';')) {
      parameter = trimmed(parameter);
      if (parameter.starts_with("r=")) remaining = whole_number(parameter.substr(2));
      if (parameter.starts_with("t=")) reset = whole_number(parameter.substr(2));
    }
    if (remaining == 0) longest = std::max(longest, reset);
  }
  return longest;
}

bool is_transient(CURLcode code) {
  constexpr std::array kTransient{CURLE_COULDNT_RESOLVE_PROXY,
                                  CURLE_COULDNT_RESOLVE_HOST,
                                  CURLE_COULDNT_CONNECT,
                                  CURLE_SSL_CONNECT_ERROR,
                                  CURLE_GOT_NOTHING,
                                  CURLE_SEND_ERROR,
                                  CURLE_RECV_ERROR,
                                  CURLE_PARTIAL_FILE,
                                  CURLE_HTTP2,
                                  CURLE_HTTP2_STREAM};
  return std::ranges::find(kTransient, code) != kTransient.end();
}

// libcurl's short texts are used because its detailed ones may quote a URL.
std::string describe(CURLcode code) {
  switch (code) {
    case CURLE_PARTIAL_FILE:
      return "the transfer was truncated";
    case CURLE_UNSUPPORTED_PROTOCOL:
      return "it redirects to another protocol, or from https to http";
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return "the server's certificate cannot be verified; SSL_CERT_FILE names the authorities to trust";
    default:
      return curl_easy_strerror(code);
  }
}

class Transfer {
 public:
  Transfer(const HttpRequest& request, const HttpOptions& options) : request_(request), options_(options) {
    if (!curl_) throw std::bad_alloc();
    const std::string scheme = lower_case(request.url.substr(0, request.url.find("://")));
    if (scheme != "http" && scheme != "https")
      throw HttpError(request.url, "only http and https are supported", false);
    if (!url_) throw HttpError(request.url, curl_easy_strerror(CURLE_URL_MALFORMAT), false);
    set(CURLOPT_CURLU, url_.get());
    set(CURLOPT_NOBODY, request.on_body ? 0L : 1L);
    set(CURLOPT_USERAGENT, "baton");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    set(CURLOPT_REDIR_PROTOCOLS_STR, scheme == "https" ? "https" : "http,https");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    if (!options.bearer_token.empty()) {  // libcurl withholds it once a redirect leaves the origin.
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, options.bearer_token.c_str());
    }
    if (const auto file = first_variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"})) {
      set(CURLOPT_CAINFO, file->c_str());
    }
    if (const auto folder = first_variable({"SSL_CERT_DIR"})) set(CURLOPT_CAPATH, folder->c_str());

    headers_.reset(curl_slist_append(nullptr, "Accept-Encoding: identity"));
    for (const std::string& header : request.headers) curl_slist_append(headers_.get(), header.c_str());
    set(CURLOPT_HTTPHEADER, headers_.get());

    set(CURLOPT_HEADERFUNCTION, &receive<&Transfer::on_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &receive<&Transfer::on_body>);
    set(CURLOPT_WRITEDATA, this);

    set(CURLOPT_CONNECTTIMEOUT, stall_seconds_);
    set(CURLOPT_LOW_SPEED_TIME, stall_seconds_);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);  // Bytes a second.
  }

  HttpResponse perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (thrown_) std::rethrow_exception(thrown_);
    const int status = response_.status;
    if (status >= 400) {
      throw HttpError(request_.url, fmt::format("the server answered with HTTP status {}", status),
                      status == 408 || status == kTooManyRequests || (status >= 500 && status != 501),
                      response_);
    }
    if (answered_) return response_;
    if (code == CURLE_OPERATION_TIMEDOUT)
      throw HttpError(request_.url, fmt::format("nothing arrived for {} s", stall_seconds_), true);
    if (code != CURLE_OK) throw HttpError(request_.url, describe(code), is_transient(code));
    if (status >= 300)
      throw HttpError(request_.url, fmt::format("HTTP status {} leads nowhere", status), false);
    return response_;
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    if (const CURLcode code = curl_easy_setopt(curl_.get(), option, value); code != CURLE_OK) {
      throw HttpError(request_.url, curl_easy_strerror(code), false);
    }
  }

  // Exceptions must not pass through libcurl. A handler returns false to end the transfer.
  template <bool (Transfer::*handle)(std::string_view)>
  static size_t receive(char* bytes, size_t, size_t size, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      if ((transfer.*handle)({bytes, size})) return size;
    } catch (...) {
      transfer.thrown_ = std::current_exception();
    }
    return CURL_WRITEFUNC_ERROR;
  }

  // Copies the status and headers of the latest response. Each redirect starts another one.
  void read_response() {
    long status = 0;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl_.get(), CURLINFO_RETRY_AFTER, &retry_after);
    response_ = {.status = static_cast<int>(status), .retry_after = std::chrono::seconds(retry_after)};
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(curl_.get(), CURLH_HEADER, -1, header)) != nullptr) {
      response_.headers[lower_case(header->name)] = header->value;
    }
  }

  bool on_header(std::string_view line) {
    if (!trimmed(line).empty()) return true;  // An empty line ends the headers.
    read_response();
    answered_ = response_.headers.contains(request_.final_header) && !request_.on_body;
    return !answered_;
  }

  bool on_body(std::string_view bytes) {
    if (response_.status < 300 && request_.on_body) request_.on_body(response_, bytes);
    return response_.status < 400;
  }

  const HttpRequest& request_;
  const HttpOptions& options_;
  long stall_seconds_ = std::chrono::ceil<std::chrono::seconds>(options_.stall_timeout).count();
  Owned<CURLU> url_ = parse_url(request_.url);
  Owned<curl_slist> headers_{nullptr, curl_slist_free_all};
  Owned<CURL> curl_{curl_easy_init(), curl_easy_cleanup};
  HttpResponse response_;
  bool answered_ = false;
  std::exception_ptr thrown_;
};

}  // namespace

std::string_view HttpResponse::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::optional<int64_t> HttpResponse::number(std::string_view name) const {
  return whole_number(header(name));
}

std::chrono::seconds HttpResponse::requested_pause() const {
  std::chrono::seconds pause = retry_after;
  if (const auto reset = seconds_until_quota(header("ratelimit")); reset && status == kTooManyRequests) {
    pause = std::chrono::seconds(std::min(*reset, kLongestPause.count()) + 1);  // The server has rounded it.
  }
  return std::clamp(pause, std::chrono::seconds(0), kLongestPause);
}

HttpError::HttpError(const std::string& url, std::string why, bool may_pass, HttpResponse answer)
    : InputError("cannot fetch {}: {}.", printable_url(url), why),
      cause(std::move(why)),
      transient(may_pass),
      response(std::move(answer)) {}

HttpResponse http_request(const HttpRequest& request, const HttpOptions& options) {
  return Transfer(request, options).perform();
}

void Retries::pause_after(const HttpError& error) {
  if (!error.transient || ++failures_ >= options_.attempts) throw;
  using std::chrono::milliseconds;
  const milliseconds backoff =
      std::min<milliseconds>(options_.first_pause * (1 << std::min(failures_ - 1, 16)), kLongestBackoff);
  const milliseconds pause = std::max<milliseconds>(backoff, error.response.requested_pause());
  observer_.notify(
      fmt::format("{} Trying again in {:g} s.", error.what(), std::chrono::duration<double>(pause).count()));
  const Clock::time_point end = Clock::now() + pause;
  while (Clock::now() + kPauseSlice < end) {
    std::this_thread::sleep_for(kPauseSlice);
    observer_.progress("waiting to ask the server again", 0, 0);
  }
  std::this_thread::sleep_until(end);
}

std::string printable_url(const std::string& url) {
  char* text = nullptr;
  if (const Owned<CURLU> parts = parse_url(url)) {
    for (const CURLUPart part : {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY, CURLUPART_FRAGMENT}) {
      curl_url_set(parts.get(), part, nullptr, 0);
    }
    curl_url_get(parts.get(), CURLUPART_URL, &text, 0);
  }
  if (const Owned<void> owner(text, curl_free); owner) return text;
  const std::string tail = url.substr(url.rfind('@') + 1);  // Malformed: a password may hold anything.
  return tail.substr(0, tail.find('?'));
}

std::string url_escaped(std::string_view text) {
  if (text.empty()) return {};  // libcurl takes a length of 0 to mean a C string.
  const Owned<void> escaped(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return static_cast<const char*>(escaped.get());
}

std::optional<std::string> first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

}  // namespace baton
