#pragma once

// Keeps the passwords, tokens and signatures of URLs out of everything that Baton stores, prints or sends.

#include <string>
#include <string_view>

namespace baton {

// The URL with REDACTED in place of its user and password, and of each value in its query that is not known
// to be harmless. A value that may also say which file is meant becomes REDACTED-<short hash>, so that URLs
// of different files stay different. Passwords and the signatures of cloud storage get no hash.
// Redacting the result again does not change it.
std::string redact_url(std::string_view url);

// Redacts every URL in a message, or in the text of a config.
std::string redact_urls(std::string_view text);

// Whether `redact_url` has removed something from this URL, so that it cannot be fetched.
bool is_redacted(std::string_view url);

// Redacted text without the hashes. Renewing a token does not change this form.
std::string without_secret_hashes(std::string text);

}  // namespace baton
