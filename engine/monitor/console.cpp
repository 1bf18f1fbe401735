#include "engine/monitor/console.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/secrets.h"

namespace baton {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

}  // namespace

void Console::put(std::FILE* stream, std::string_view text) {
  if (bar_shown_) {
    bar_shown_ = false;
    put(stream_, kClearLine);
  }
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
  // A command whose result was cut short must fail. A training run's stdout is only its progress, and losing
  // that must not end the run.
  if (!written && stream == stdout && stream_ != stdout) {
    throw Error("cannot write to standard output: {}.", std::strerror(errno));
  }
  since_output_.lap();
}

void Console::put_last_notices() {
  if (!last_notices_.empty()) put(stderr, std::exchange(last_notices_, {}));
}

void Console::last_notice(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (prints_) last_notices_ += fmt::format("notice: {}\n", printable(redact_urls(text)));
}

void Console::write(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  put_last_notices();
  if (prints_) put(stdout, text.empty() ? "" : text);
}

void Console::remark(std::string_view kind, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (kind == "error") put_last_notices();
  if (prints_) put(stderr, fmt::format("{}: {}\n", kind, printable(redact_urls(text))));
}

void Console::progress(double fraction, std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (!prints_) return;
  if (!is_terminal()) {
    if (since_output_.seconds() >= 30) put(stream_, printable(text) + '\n');
    return;
  }
  if (bar_shown_ && since_output_.seconds() < 0.1) return;

  // A line that wraps could not be redrawn.
  const int free_columns = width_ - 1 - static_cast<int>(text.size());
  const int cells = fraction < 0 || free_columns < 8 ? 0 : std::min(30, free_columns - 3);
  const int filled = std::clamp(static_cast<int>(fraction * cells), 0, cells);
  const std::string bar = cells == 0 ? "" : fmt::format("[{:#<{}}{:-<{}}] ", "", filled, "", cells - filled);
  bar_shown_ = false;
  put(stream_, fmt::format("\r{}{}\033[K", bar, printable(text.substr(0, width_ - 1))));
  bar_shown_ = true;
}

}  // namespace baton
