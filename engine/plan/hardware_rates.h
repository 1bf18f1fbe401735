#pragma once

// The rates from which a step's time is estimated, and the hardware file that holds them.

#include <baton/config.h>

#include <array>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace baton {

// Operations per second, for each kind of `Work`.
struct KernelRates {
  double matmuls = 0;
  double attention = 0;
  double elementwise = 0;
};

struct LinkRates {
  double bandwidth = 0;    // Bytes per second in each direction; 0 if it is not known.
  double latency = 10e-6;  // Seconds for an exchange of next to nothing.
};

// The rates of computing and of memory are those of one GPU, or of one core of a CPU.
struct HardwareRates {
  std::string name;
  bool is_gpu = false;
  int64_t cores = 0;           // Of a node of CPUs; 0 is as many as the ranks ask for.
  int64_t memory = 0;          // Of a GPU, or of a node of CPUs; 0 is unlimited.
  int64_t ranks_per_node = 0;  // 0 puts all ranks on one node.

  std::array<KernelRates, 3> kernels;  // By Precision. Zeros if it is not known.
  double memory_bandwidth = 0;
  double host_bandwidth = 20e9;  // Of an offloaded update: its copies, and its passes over host memory.
  double launch_seconds = 0;     // The host's time for a product and the small kernels around it.
  double nondeterministic_attention_speedup = 1;

  LinkRates node;     // Of each rank, to others on its node.
  LinkRates network;  // Of each GPU, or of a whole node of CPUs, to other nodes.

  // Throws InputError if they are not known.
  const KernelRates& kernels_in(Precision precision) const;

  // What an automatic precision comes to: bf16 if that multiplies clearly faster, and otherwise fp32.
  Precision fastest_precision() const;

  // The ranks on the fullest node of a job, the threads of each, and the memory that each can have.
  int64_t node_ranks(int64_t ranks) const;
  int64_t threads(const Config& config, int64_t ranks) const;
  int64_t rank_memory(int64_t ranks) const { return is_gpu ? memory : memory / node_ranks(ranks); }
};

bool is_built_in_hardware(const std::string& name);

// Reads "h100", "a100", "cpu", or else a hardware file. Throws InputError.
HardwareRates read_hardware(const std::string& name_or_path);

// The text of a hardware file.
std::string hardware_json(const HardwareRates& hardware);

// What a plan assumes if it is told nothing: "cpu" if that is the config's device, and otherwise "h100".
HardwareRates assumed_hardware(const Config& config);

// Gives a slow but common rate to each link that a job of `ranks` uses and that has none, with a notice.
void assume_missing_links(HardwareRates& hardware, int64_t ranks, const Notify& notify);

}  // namespace baton
