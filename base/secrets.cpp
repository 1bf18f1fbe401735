#include "base/secrets.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/checksum.h"
#include "base/wording.h"

namespace baton {
namespace {

constexpr std::string_view kRedacted = "REDACTED";
constexpr std::string_view kSchemeEnd = "://";
constexpr size_t kHashDigits = 12;

constexpr std::string_view kHarmlessParameters[] = {
    "alt",    "branch",     "config", "dataset",  "dl",    "download", "export", "file",    "filename",
    "format", "generation", "id",     "index",    "lang",  "name",     "page",   "part",    "path",
    "raw",    "ref",        "rev",    "revision", "shard", "split",    "v",      "version", "versionid"};

// People choose these, so even a hash of one could be matched by guessing.
constexpr std::string_view kPasswordParameters[] = {"pass", "passwd", "password", "pw", "pwd"};

// The parameters that sign a URL for S3 and Cloud Storage (version 2), CloudFront and Azure. They grant
// access to the object that the rest of the URL names.
constexpr std::string_view kSignedUrlParameters[] = {"awsaccesskeyid", "expires", "googleaccessid",
                                                     "key-pair-id",    "policy",  "signature"};
constexpr std::string_view kAzureParameters[] = {"se",  "sig", "si",    "sip", "ske", "skoid",
                                                 "sks", "skt", "sktid", "skv", "sp",  "spr",
                                                 "sr",  "srt", "ss",    "st",  "sv"};

bool is_one_of(std::span<const std::string_view> words, std::string_view word) {
  return std::ranges::find(words, word) != words.end();
}

std::string hashed(std::string_view secret) {
  if (secret.starts_with(kRedacted)) return std::string(secret);
  const uint64_t hash = Checksum().add(secret).value();
  return fmt::format("{}-{:0{}x}", kRedacted, hash >> (64 - 4 * kHashDigits), kHashDigits);
}

std::string parameter_name(std::string_view parameter) {
  return lower_case(parameter.substr(0, parameter.find('=')));
}

std::string redact_query(std::string_view query) {
  const std::vector<std::string_view> parameters = split_at(query, '&');
  const auto has = [&](std::string_view name) {
    return std::ranges::find(parameters, name, parameter_name) != parameters.end();
  };
  const bool is_signed = has("signature") && (has("expires") || has("policy"));
  const bool is_azure = has("sig") && has("sv");

  std::vector<std::string> redacted;
  for (const std::string_view parameter : parameters) {
    const std::string name = parameter_name(parameter);
    // A parameter with no name, or with only Base64's padding after it, is all value.
    const bool has_name = parameter.find_first_not_of('=', name.size()) != std::string_view::npos;
    const std::string_view prefix = parameter.substr(0, has_name ? name.size() + 1 : 0);
    const std::string_view value = parameter.substr(prefix.size());
    const bool is_flag = value.size() <= 2 || value == "true" || value == "false";
    const bool holds_url = value.find_first_of("?@;\\") != std::string_view::npos ||
                           lower_case(value).find("%3a%2f%2f") != std::string::npos;
    if (is_one_of(kPasswordParameters, name) || name.starts_with("x-amz-") || name.starts_with("x-goog-") ||
        (is_signed && is_one_of(kSignedUrlParameters, name)) ||
        (is_azure && is_one_of(kAzureParameters, name))) {
      redacted.push_back(fmt::format("{}{}", prefix, kRedacted));
    } else if (is_flag || (is_one_of(kHarmlessParameters, name) && !holds_url)) {
      redacted.emplace_back(parameter);
    } else {
      redacted.push_back(fmt::format("{}{}", prefix, hashed(value)));
    }
  }
  return fmt::to_string(fmt::join(redacted, "&"));
}

// The length of "user:password@" at the start of what follows a URL's scheme, or 0.
size_t user_info_size(std::string_view rest) {
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  if (const size_t at = authority.rfind('@'); at != std::string_view::npos) return at + 1;
  const size_t colon = authority.starts_with('[') ? std::string_view::npos : authority.find(':');
  if (colon == std::string_view::npos ||
      authority.find_first_not_of("0123456789", colon + 1) == std::string_view::npos) {
    return 0;
  }
  // What follows the colon is no port. It is a password with an unescaped slash, or one that was cut short.
  return rest.find('@') == std::string_view::npos ? rest.size() : rest.rfind('@') + 1;
}

// Where the URL whose "://" is at `scheme_end` ends. One that begins a quoted string may hold spaces.
size_t url_end(std::string_view text, size_t scheme_end) {
  const size_t before =
      text.substr(0, scheme_end)
          .find_last_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+");
  const bool quoted = before != std::string_view::npos && text[before] == '"';
  const std::string_view stops = quoted ? "\"\n" : "\"\n\t ";
  size_t end = scheme_end;
  while (end < text.size() && stops.find(text[end]) == std::string_view::npos) {
    // In JSON, an escaped quote or line feed ends a URL that stands inside a longer string.
    if (!quoted && (text.substr(end).starts_with("\\\"") || text.substr(end).starts_with("\\n"))) break;
    end += text[end] == '\\' ? 2 : 1;
  }
  end = std::min(end, text.size());
  return quoted ? end
                : std::max(text.find_last_not_of(".,:;')", end - 1) + 1, scheme_end + kSchemeEnd.size());
}

}  // namespace

std::string redact_url(std::string_view url) {
  const size_t scheme_end = url.find(kSchemeEnd);
  const bool is_hub_glob = url.starts_with("hf://datasets/") && url.find('=') == std::string_view::npos;
  if (scheme_end == std::string_view::npos || is_hub_glob) return std::string(url);
  std::string result(url.substr(0, scheme_end + kSchemeEnd.size()));
  std::string_view rest = url.substr(result.size());

  if (const size_t size = user_info_size(rest); size > 0) {
    // Two users may see different files at one address.
    result += hashed(rest.substr(0, std::min(rest.find(':'), size - 1))) + '@';
    rest.remove_prefix(size);
  }
  rest = rest.substr(0, rest.find('#'));  // A fragment is never sent to the server.
  const size_t query = rest.find('?');
  result += rest.substr(0, query);
  return query == std::string_view::npos ? result : result + '?' + redact_query(rest.substr(query + 1));
}

std::string redact_urls(std::string_view text) {
  std::string result;
  for (size_t at = 0; (at = text.find(kSchemeEnd)) != std::string_view::npos;) {
    const size_t end = url_end(text, at);
    result.append(text.substr(0, at)).append(redact_url(text.substr(at, end - at)));
    text.remove_prefix(end);
  }
  return result.append(text);
}

bool is_redacted(std::string_view url) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{kSchemeEnd, "?", "&", "="},
      [&](std::string_view before) { return url.find(fmt::format("{}{}", before, kRedacted)) != url.npos; });
}

std::string without_secret_hashes(std::string text) {
  const std::string mark = fmt::format("{}-", kRedacted);
  for (size_t at = 0; (at = text.find(mark, at)) != std::string::npos;)
    text.erase(at + kRedacted.size(), 1 + kHashDigits);
  return text;
}

}  // namespace baton
