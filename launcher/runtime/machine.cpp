#include "launcher/runtime/machine.h"

#include <fmt/format.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>
#include <vector>

#include "launcher/runtime/control_groups.h"
#include "launcher/runtime/proc_files.h"

namespace baton {
namespace {

using proc::field;
using proc::number;

// Hardware threads of one core share a name.
std::string core_of(int cpu) {
  const std::string siblings =
      field(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
  return siblings.empty() ? std::to_string(cpu) : siblings;
}

}  // namespace

int64_t cores_per_rank(const Communicator& world) {
  const Communicator node = world.split_by_node();
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<double> claims(CPU_SETSIZE);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) claims[cpu] = CPU_ISSET(cpu, &allowed) ? 1 : 0;
  node.all_reduce(claims);

  double share = 0;
  std::set<std::string> counted;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && counted.insert(core_of(cpu)).second) share += 1 / claims[cpu];
  }
  if (const auto quota = group_limits().cores) share = std::min(share, *quota / node.size());
  return world.min(std::max<int64_t>(1, static_cast<int64_t>(share + 1e-6)));
}

int64_t machine_cores() {
  std::set<std::string> cores;
  for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); ++cpu) cores.insert(core_of(cpu));
  return std::ssize(cores);
}

std::string processor_name() {
  const std::string name = field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

int64_t available_memory() {
  const int64_t bytes = number(field("/proc/meminfo", "MemAvailable")) * 1024;
  return std::clamp<int64_t>(group_limits().free_bytes.value_or(bytes), 0, bytes);
}

std::optional<int64_t> address_space_left() {
  std::optional<int64_t> left;
  for (const auto& [limit_key, use_key] :
       {std::pair{"Max address space", "VmSize"}, {"Max data size", "VmData"}}) {
    const int64_t limit = number(field("/proc/self/limits", limit_key));
    if (limit <= 0) continue;
    left = std::clamp<int64_t>(limit - number(field("/proc/self/status", use_key)) * 1024, 1,
                               left.value_or(limit));
  }
  return left;
}

int64_t thread_stack_bytes() {
  pthread_attr_t defaults;
  size_t bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  return static_cast<int64_t>(bytes);
}

int64_t anonymous_resident_bytes() { return number(field("/proc/self/status", "RssAnon")) * 1024; }

int64_t peak_resident_bytes() { return number(field("/proc/self/status", "VmHWM")) * 1024; }

void reset_peak_resident_bytes() { std::ofstream("/proc/self/clear_refs") << "5"; }

double seconds_since_process_start() {
  const std::string stat = field("/proc/self/stat");
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string start;
  for (int index = 3; index <= 22; ++index) fields >> start;  // See proc(5).
  return std::strtod(field("/proc/uptime").c_str(), nullptr) -
         static_cast<double>(number(start)) / static_cast<double>(sysconf(_SC_CLK_TCK));
}

}  // namespace baton
