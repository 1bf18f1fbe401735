#pragma once

namespace baton {

// From now on USR1, TERM and INT ask for a stop instead of ending the process. A second INT does end it.
void catch_stop_signals();

bool stop_signalled();

// While it exists, INT is noted and does not end the process. A second INT does.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  bool has_caught() const { return stop_signalled(); }
};

// From now on a write that passes the limit on file size fails with EFBIG, where SIGXFSZ would end the
// process without a message. A program that uses the library keeps any handler of its own.
void ignore_file_size_signal();

}  // namespace baton
