#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "engine/comm/trace.h"

namespace baton {

// What this rank is doing, kept for the watchdog and for error messages. Thread-safe.
class Activity {
 public:
  // Trivially copyable, so that it travels as bytes.
  struct Status {
    int64_t step = 0;   // 0 before the first.
    int64_t beats = 0;  // Grows for as long as the rank makes progress.
    int32_t stage = -1;
    int32_t waits = 0;  // Threads that are blocked on other ranks.
    std::array<char, 160> operation{};
  };

  // Marks the rank as blocked on others for as long as it lives.
  class Waiting {
   public:
    explicit Waiting(Activity& activity);
    ~Waiting();
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;

   private:
    Activity& activity_;
    Trace::Span span_;
  };

  // Starts an operation, named so that it can follow "while", such as "loading the weights". Like `beat`, it
  // is a heartbeat: it shows the watchdog that this rank makes progress.
  void begin(std::string_view operation);
  void beat();
  void set_step(int64_t step);
  void set_stage(int stage);
  Status status() const;

  Trace& trace() { return trace_; }

 private:
  mutable std::mutex mutex_;
  Status status_;
  Trace trace_;
};

}  // namespace baton
