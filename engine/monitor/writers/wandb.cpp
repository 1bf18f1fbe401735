// Weights & Biases, through a Python process that runs wandb_bridge.py, which describes the messages.

#include <fcntl.h>
#include <fmt/ranges.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/files.h"
#include "base/json_text.h"
#include "configs/settings.h"
#include "engine/monitor/writers/metrics_writer.h"

namespace baton {
namespace {

constexpr const char* kBridgeScript =
#include "wandb_bridge.py.inc"
    ;

class WandbWriter : public MetricsWriter {
 public:
  explicit WandbWriter(const MonitoredRun& run) : output_(run.folder / "wandb" / "bridge.log") {
    make_folders(output_.parent_path());
    start_bridge();
    const MonitorConfig::WeightsAndBiases& keys = run.config.monitors.wandb;
    unsent_ = fmt::format(
        R"({{"folder": {}, "host": {}, "project": {}, "group": {}, "team": {}, "config": {}, )"
        R"("samples": {}, "went_back": {}}})"
        "\n",
        json_text(run.folder.string()), json_text(keys.host), json_text(keys.project), json_text(keys.group),
        json_text(keys.team), json_text(to_json(run.config)), run.samples, run.went_back);
  }

  ~WandbWriter() override {
    if (socket_ >= 0) ::close(socket_);
  }

  void write(const TaggedStep& step) override {
    std::vector<std::string> values;
    values.reserve(step.values.size());
    for (const auto& [tag, value] : step.values) values.push_back(json_text(tag) + ": " + json_number(value));
    unsent_ += fmt::format("[{}, {{{}}}]\n", step.samples, fmt::join(values, ", "));
  }

  void flush() override {
    unsent_ += "\"flush\"\n";
    while (!unsent_.empty()) {
      const ssize_t sent = ::send(socket_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
      if (sent >= 0) {
        unsent_.erase(0, sent);
      } else if (errno != EINTR) {
        wait_for_bridge();
        fail();
      }
    }
  }

  void close() override {
    unsent_ += "\"end\"\n";
    flush();
    if (!wait_for_bridge()) fail();
  }

 private:
  void start_bridge() {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw Error("cannot make a socket for its client: {}", std::strerror(errno));

    // With its own output and process group, the bridge neither holds mpirun open nor dies of a Ctrl-C.
    posix_spawn_file_actions_t files;
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    ::posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output_.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                       0666);
    ::posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    ::posix_spawnattr_init(&attributes);
    ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

    const char* chosen = std::getenv("BATON_PYTHON");
    const char* python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
    const std::array<const char*, 4> words{python, "-c", kBridgeScript, nullptr};
    const int error = ::posix_spawnp(&bridge_, python, &files, &attributes,
                                     const_cast<char* const*>(words.data()), environ);
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
    ::close(ends[1]);
    if (error != 0) {
      ::close(ends[0]);
      throw Error("cannot start {}: {}. Set BATON_PYTHON to a Python that has the wandb package", python,
                  std::strerror(error));
    }
    socket_ = ends[0];
  }

  // Whether it ended well.
  bool wait_for_bridge() {
    ::close(std::exchange(socket_, -1));
    int status = 0;
    while (::waitpid(bridge_, &status, 0) < 0 && errno == EINTR) {
    }
    return status == 0;
  }

  [[noreturn]] void fail() const {
    std::string cause = "its client has ended";
    std::ifstream output(output_);
    for (std::string line; std::getline(output, line);) {
      if (line.starts_with("bridge: ")) cause = line.substr(line.find(' ') + 1);
    }
    throw Error("{} (see {})", cause, output_.string());
  }

  std::filesystem::path output_;
  pid_t bridge_ = 0;
  int socket_ = -1;
  std::string unsent_;
};

}  // namespace

std::unique_ptr<MetricsWriter> open_wandb(const MonitoredRun& run, const Notify& /*warn*/) {
  return std::make_unique<WandbWriter>(run);
}

}  // namespace baton
