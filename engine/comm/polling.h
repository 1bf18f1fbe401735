#pragma once

#include <chrono>
#include <thread>

namespace baton {

// Polls with sleeps in between. The waits of MPI and CUDA spin, and so would take the core from a rank or a
// writer thread that has work to do.
template <typename Done>
void poll_until(const Done& done) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < 500us) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(waited < 5s ? 50us : 1000us);
    }
  }
}

}  // namespace baton
