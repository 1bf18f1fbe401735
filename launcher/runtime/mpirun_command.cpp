#include "launcher/runtime/mpirun_command.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "base/error.h"
#include "base/units.h"
#include "launcher/runtime/proc_files.h"

namespace baton {
namespace {

// mpirun starts the ranks of other nodes through ssh, which passes on no variable unless it is asked to.
constexpr std::array<std::string_view, 9> kExportedPrefixes{
    "PATH=", "LD_LIBRARY_PATH=", "SSL_CERT_FILE=", "BATON_", "HF_", "NCCL_",
    "OMP_",  "WANDB_",           "XDG_CACHE_HOME="};

// On one machine shared memory is enough, so no network has to be probed, and ranks may outnumber the cores.
constexpr std::array<std::pair<const char*, const char*>, 3> kOneMachineSettings{
    {{"OMPI_MCA_btl", "self,sm"},
     {"OMPI_MCA_pml", "ob1"},
     {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"}}};

// mpirun takes each of its flags with one dash or two.
bool has_flag(const MpirunRequest& request, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(request.arguments, [&](std::string_view word) {
    const size_t start = word.find_first_not_of('-');
    if (start == 0 || start == std::string_view::npos) return false;
    return std::ranges::count(names, word.substr(start, word.find('=') - start)) > 0;
  });
}

bool may_span_nodes(const MpirunRequest& request) {
  for (const char* allocation : {"PBS_NODEFILE", "LSB_HOSTS", "PE_HOSTFILE"}) {
    if (std::getenv(allocation) != nullptr) return true;
  }
  const char* nodes = std::getenv("SLURM_JOB_NUM_NODES");
  return has_flag(request, {"H", "host", "hostfile", "default-hostfile", "machinefile", "rankfile"}) ||
         (nodes != nullptr && proc::number(nodes) > 1);
}

int64_t ranks_on_this_machine(const MpirunRequest& request) {
  const int64_t ranks = request.ranks > 0 ? request.ranks : std::max(request.gpus, request.fewest_ranks);
  if (request.gpus == 0 || ranks <= request.gpus || has_flag(request, {"oversubscribe"})) return ranks;
  throw InputError(
      "{} {} ranks, but this machine has {}. {}, or name more machines with `-- --hostfile FILE`. To let "
      "ranks share a GPU, add `-- --oversubscribe`; to use no GPU, add `--set device=cpu`.",
      request.ranks > 0 ? "-np asks for" : "the config's layout needs", ranks, plural(request.gpus, "GPU"),
      request.fewest_ranks <= request.gpus
          ? fmt::format("Use -np {}", request.gpus - request.gpus % request.fewest_ranks)
          : "Choose a layout of fewer ranks with `baton plan`");
}

void set_default(const char* variable, const char* value) { setenv(variable, value, /*overwrite=*/0); }

bool is_set(const std::pair<const char*, const char*>& setting) {
  const char* value = std::getenv(setting.first);
  return value != nullptr && std::string_view(value) == setting.second;
}

// A `scripts/run` shell has them, and has turned off UCX's memory hooks. No job on several nodes can run so.
void unset_one_machine_settings() {
  if (!is_set(kOneMachineSettings.front())) return;
  for (const auto& setting : kOneMachineSettings) {
    if (is_set(setting)) unsetenv(setting.first);
  }
  unsetenv("UCX_MEM_EVENTS");
}

}  // namespace

std::vector<std::string> prepare_mpirun(const MpirunRequest& request) {
  if (has_flag(request, {"np", "n", "c"}))
    throw InputError(
        "the number of ranks is among the arguments for mpirun. Give it before the --, as -np N.");
  set_default("OMPI_ALLOW_RUN_AS_ROOT", "1");
  set_default("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
  set_default("PRTE_MCA_hwloc_default_binding_policy", "none");  // The ranks share out the cores themselves.
  // If these probes find a node gone, mpirun exits with 0.
  set_default("PRTE_MCA_oob_tcp_keepalive_time", "0");

  std::vector<std::string> words{"mpirun"};
  const bool is_mapped = has_flag(request, {"map-by", "N", "npernode", "pernode", "rankfile"});
  int64_t ranks = request.ranks;
  if (!may_span_nodes(request)) {
    if (ranks > 0 || !is_mapped) ranks = ranks_on_this_machine(request);
    for (const auto& [variable, value] : kOneMachineSettings) set_default(variable, value);
  } else {
    unset_one_machine_settings();
    // Every node is taken to have as many GPUs as this one. Without GPUs, mpirun fills the nodes' slots.
    if (request.gpus > 0 && !is_mapped && !has_flag(request, {"oversubscribe"}))
      words.insert(words.end(), {"--map-by", fmt::format("ppr:{}:node:oversubscribe", request.gpus)});
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string_view variable = *entry;
      if (std::ranges::any_of(kExportedPrefixes, [&](auto prefix) { return variable.starts_with(prefix); }))
        words.insert(words.end(), {"-x", std::string(variable.substr(0, variable.find('=')))});
    }
  }
  if (ranks > 0) words.insert(words.end(), {"-np", std::to_string(ranks)});
  words.insert(words.end(), request.arguments.begin(), request.arguments.end());
  return words;
}

}  // namespace baton
