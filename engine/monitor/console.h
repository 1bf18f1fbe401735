#pragma once

#include <cstdio>
#include <mutex>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/printable.h"
#include "base/stopwatch.h"

namespace baton {

// Everything that the user sees. Only the job's first rank prints, so every rank may call every member.
// Thread-safe.
class Console {
 public:
  // Progress goes to `stream`, which is a terminal of `width` columns, or a log if that is 0.
  Console(bool prints, std::FILE* stream, int width) : prints_(prints), stream_(stream), width_(width) {}

  bool is_terminal() const { return width_ > 0; }

  // A command's result, on stdout, exactly as given.
  void write(std::string_view text);
  void line(std::string_view text) { write(fmt::format("{}\n", text)); }

  // One line each, on stderr.
  void notice(std::string_view text) { remark("notice", text); }
  void warning(std::string_view text) { remark("warning", text); }
  void error(std::string_view text) { remark("error", text); }
  // A minor notice. It is held back until after the other notices, and appears before the next result or
  // error.
  void last_notice(std::string_view text);
  Notify notifier() {
    return [this](const std::string& text) { notice(text); };
  }

  // On a terminal, redraws the last line with a bar; `fraction` is negative where it is unknown. In a log,
  // prints `text` if nothing else has been said for a while.
  void progress(double fraction, std::string_view text);

  // Takes the bar away, and prints the notices that were waiting.
  void flush() { write({}); }

 private:
  void remark(std::string_view kind, std::string_view text);
  void put(std::FILE* stream, std::string_view text);
  void put_last_notices();

  std::mutex mutex_;
  bool prints_;
  std::FILE* stream_;
  int width_;
  bool bar_shown_ = false;
  std::string last_notices_;
  Stopwatch since_output_;
};

}  // namespace baton
