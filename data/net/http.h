#pragma once

// Requests over http and https, with redirects and retries.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "data/io/progress.h"

namespace baton {

struct HttpOptions {
  std::string bearer_token;  // Goes to the URL's own host and port alone.
  int attempts = 5;
  std::chrono::milliseconds first_pause{500};       // Doubles after each failure.
  std::chrono::milliseconds stall_timeout{30'000};  // Rounded up to whole seconds.
};

struct HttpResponse {
  int status = 0;                                           // 0 if no server answered.
  std::map<std::string, std::string, std::less<>> headers;  // Names in lower case.
  std::chrono::seconds retry_after{0};

  // Empty if there is no such header.
  std::string_view header(std::string_view name) const;
  std::optional<int64_t> number(std::string_view name) const;

  // How long the server wants to be left alone, by its RateLimit or Retry-After header.
  std::chrono::seconds requested_pause() const;
};

// A request that failed. The text holds the cause and no credentials.
class HttpError : public InputError {
 public:
  HttpError(const std::string& url, std::string why, bool may_pass, HttpResponse answer = {});

  std::string cause;
  bool transient;  // Whether another attempt may succeed.
  HttpResponse response;
};

struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  // "Name: value"

  // Receives the body of a successful response, a piece at a time. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view bytes)> on_body;

  // A redirect with this header is the answer, and is not followed.
  std::string final_header;
};

// One attempt. Throws HttpError unless it succeeds, and passes on whatever `on_body` throws.
HttpResponse http_request(const HttpRequest& request, const HttpOptions& options);

// Counts failures and paces the attempts between them.
class Retries {
 public:
  Retries(HttpOptions options, const DataObserver& observer)
      : options_(std::move(options)), observer_(observer) {}

  // Given the error being handled: returns when it is time for another attempt, or rethrows it. The pause
  // counts as progress, so that a job's timeout does not end it and a signal does.
  void pause_after(const HttpError& error);

  // For a failure that still brought the goal nearer.
  void forgive() { failures_ = 0; }

 private:
  HttpOptions options_;
  const DataObserver& observer_;
  int failures_ = 0;
};

// The URL without its user, password and query, any of which may be secret.
std::string printable_url(const std::string& url);

// Percent-encodes one segment of a URL's path.
std::string url_escaped(std::string_view text);

// The value of the first of these environment variables that is set and not empty.
std::optional<std::string> first_variable(std::initializer_list<const char*> names);

}  // namespace baton
