#pragma once

#include <fmt/format.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <utility>

namespace baton {

// A failure that Baton can explain. Its text says what, where and what to do, with no "error:" prefix.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> text, Args&&... args)
      : std::runtime_error(fmt::format(text, std::forward<Args>(args)...)) {}
};

// A bad config, argument or input file: running the same command again cannot help. Exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

// Receives one line that the user should see, with no "notice:" prefix.
using Notify = std::function<void(const std::string&)>;

}  // namespace baton
