#include "launcher/runtime/signals.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace baton {
namespace {

std::atomic<bool> signalled{false};

void catch_signal(int number) {
  struct sigaction action{};
  action.sa_handler = [](int) { signalled = true; };
  action.sa_flags = SA_RESTART | (number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
  sigaction(number, &action, nullptr);
}

}  // namespace

void catch_stop_signals() {
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) catch_signal(number);
  std::signal(SIGPIPE, SIG_IGN);  // A run outlives the reader of its output.
}

bool stop_signalled() { return signalled; }

InterruptCatcher::InterruptCatcher() { catch_signal(SIGINT); }

InterruptCatcher::~InterruptCatcher() {
  std::signal(SIGINT, SIG_DFL);
  signalled = false;
}

void ignore_file_size_signal() {
  struct sigaction action{};
  sigaction(SIGXFSZ, nullptr, &action);
  if (action.sa_handler == SIG_DFL) std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace baton
