#include "launcher/runtime/mpirun.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <initializer_list>

#include "launcher/runtime/proc_files.h"

namespace baton {
namespace {

// The nearest process above this one with one of these names, or 0.
int64_t ancestor(std::initializer_list<std::string_view> names) {
  for (int64_t pid = getppid(); pid > 1;
       pid = proc::number(proc::field(fmt::format("/proc/{}/status", pid), "PPid"))) {
    if (std::ranges::count(names, proc::field(fmt::format("/proc/{}/comm", pid))) > 0) return pid;
  }
  return 0;
}

// An MCA parameter of mpirun or of its daemon, which take it from a flag or else from their environment.
std::optional<int64_t> mca_parameter(int64_t launcher, const std::string& name) {
  std::ifstream words(fmt::format("/proc/{}/cmdline", launcher));
  for (std::string word; std::getline(words, word, '\0');) {
    if (word == name && std::getline(words, word, '\0')) return proc::number(word);
  }
  const std::string prefix = fmt::format("PRTE_MCA_{}=", name);
  std::ifstream variables(fmt::format("/proc/{}/environ", launcher));
  for (std::string variable; std::getline(variables, variable, '\0');) {
    if (variable.starts_with(prefix)) return proc::number(variable.substr(prefix.size()));
  }
  return std::nullopt;
}

int width_of(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

bool started_by_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

int terminal_width(int descriptor) {
  const char* term = std::getenv("TERM");
  if (term != nullptr && std::string_view(term) == "dumb") return 0;
  if (!started_by_mpirun()) return width_of(descriptor);

  // mpirun gives every rank a terminal wherever its own output goes, so it is mpirun's that counts.
  const std::string output =
      fmt::format("/proc/{}/fd/{}", ancestor({"prterun", "mpirun", "mpiexec", "orterun"}), descriptor);
  std::error_code absent;
  if (!std::filesystem::is_character_file(output, absent)) return 0;
  const int terminal = open(output.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (terminal < 0) return 0;
  const int width = width_of(terminal);
  close(terminal);
  return width;
}

std::optional<double> longest_node_silence() {
  const int64_t launcher = ancestor({"prterun", "prted"});
  if (launcher == 0 || mca_parameter(launcher, "oob_tcp_keepalive_time").value_or(300) <= 0)
    return std::nullopt;
  // The first probe may be due just as the node is lost, so only the time of the probes themselves is
  // certain.
  const int64_t probing_seconds = mca_parameter(launcher, "oob_tcp_keepalive_probes").value_or(9) *
                                  mca_parameter(launcher, "oob_tcp_keepalive_intvl").value_or(20);
  return std::max(2.0, static_cast<double>(probing_seconds) * 2 / 3);
}

void end_mpirun_if_it_lingers() {
  // Only mpirun sets this. The daemons of a standing virtual machine serve other jobs too.
  if (std::getenv("OMPI_TOOL_NAME") == nullptr) return;
  const auto launcher = static_cast<int>(syscall(SYS_pidfd_open, ancestor({"prterun", "prted"}), 0));
  if (launcher < 0 || syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) != 0)
    return;  // A fork that runs no library's handlers.

  setsid();
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    if (descriptor != launcher) close(descriptor);
  }
  pollfd gone{launcher, POLLIN, 0};
  // It takes three TERMs to make mpirun give up.
  for (int attempt = 0; attempt < 6 && poll(&gone, 1, attempt == 0 ? 2000 : 300) == 0; ++attempt) {
    syscall(SYS_pidfd_send_signal, launcher, attempt < 5 ? SIGTERM : SIGKILL, nullptr, 0);
  }
  _exit(0);
}

}  // namespace baton
