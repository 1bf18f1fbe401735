#pragma once

#include <baton/config.h>
#include <baton/spec.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "base/error.h"
#include "engine/plan/rounds.h"
#include "engine/schedule/program.h"

namespace baton {

// The most pipeline sends, and the most gradient exchanges, that a rank has in flight. Starting one more
// waits for the oldest. Higher limits would hide more of a slow link's delay, but hold more memory.
inline constexpr size_t kSendsInFlight = 2;
inline constexpr size_t kReductionsInFlight = 2;

// Layers `begin` up to but not including `end`.
struct LayerRange {
  int begin = 0;
  int end = 0;

  std::span<const LayerSpec> of(std::span<const LayerSpec> specs) const {
    return specs.subspan(begin, end - begin);
  }
  bool operator==(const LayerRange&) const = default;
};

// The unit of activation checkpointing: consecutive layers of one chunk. When a micro-batch is recomputed, a
// `recomputable` segment keeps only its input, and runs forward again just before its backward pass. Other
// segments keep their saved activations.
struct Segment {
  LayerRange layers;
  bool recomputable = false;
};

// A rank's bytes of tensors at its peak.
struct RankMemory {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;  // Moments, and the fp32 master weights under bf16 or fp16.
  int64_t activations = 0;
  int64_t buffers = 0;  // Transfers and gradient exchanges in flight, and a background save's snapshot.

  int64_t peak() const { return weights + gradients + optimizer + activations + buffers; }
};

// A rank's index on the data-parallel, pipeline-parallel and tensor-parallel axes of the device mesh.
struct MeshCoordinate {
  int replica = 0;
  int stage = 0;
  int tensor = 0;
};

// Everything about a run's layout, decided before anything is built, and the same on every rank.
struct Plan {
  int stages = 1;
  int replicas = 1;
  int tensor_size = 1;     // The size of a tensor-parallel group.
  int expert_size = 1;     // The size of an expert-parallel group, made of consecutive replicas.
  int sequence_size = 1;   // Likewise for a sequence-parallel group, whose replicas share each micro-batch.
  int64_t parameters = 0;  // A shared weight counts once.
  Rounds rounds;

  // The ranks of the job's largest node, which the engine fills in. It decides the routes of gradients and
  // weights, and which replica owns which shard.
  int ranks_per_node = 1;

  ScheduleKind schedule_kind = ScheduleKind::OneFOneB;  // Never Auto.
  Schedule schedule;                                    // Its micro-batches are the slots of `rounds`.
  std::vector<Program> programs;                        // By stage.
  std::vector<LayerRange> chunks;
  std::vector<std::vector<Segment>> segments;  // By chunk.
  Recompute recompute = Recompute::Never;

  bool shards_optimizer = false;    // ZeRO 1 and up, on more than one replica.
  bool shards_gradients = false;    // ZeRO 2 and up, if each gradient group is one micro-batch.
  bool shards_weights = false;      // ZeRO 3, on more than one replica.
  bool offloads_optimizer = false;  // Its state and the master weights are in the host's memory.
  bool snapshots_state = false;     // The step interval calls for background saves, which need a copy.

  double bubble_fraction = 0;      // Idle time over step time with free transfers, averaged over the stages.
  std::vector<RankMemory> memory;  // By stage.

  // How many micro-batches run side by side. Without sequence parallelism, each replica is a group.
  int sequence_groups() const { return replicas / sequence_size; }

  int ranks() const { return replicas * stages * tensor_size; }

  // Ranks are numbered with the tensor axis innermost, then the replicas of a sequence-parallel group, then
  // the pipeline, and then those groups. The ranks that communicate most are therefore neighbours, and tend
  // to share a node.
  MeshCoordinate coordinate_of(int rank) const {
    const int place = rank / tensor_size / sequence_size;
    return {place / stages * sequence_size + rank / tensor_size % sequence_size, place % stages,
            rank % tensor_size};
  }
  int rank_at(const MeshCoordinate& at) const {
    const int place = at.replica / sequence_size * stages + at.stage;
    return (place * sequence_size + at.replica % sequence_size) * tensor_size + at.tensor;
  }
  ModelParallelRank mp_rank_at(const MeshCoordinate& at) const {
    return {{at.tensor, tensor_size}, {at.replica % expert_size, expert_size}};
  }

  // How many consecutive replicas must all run whenever one of them does.
  int coupled_replicas() const { return std::lcm(expert_size, sequence_size); }

  bool recomputes(int slot) const {
    return recompute == Recompute::Always ||
           (recompute == Recompute::ExceptLast && slot + 1 < schedule.micro_batches);
  }

  std::vector<int> chunks_of(int stage) const;
  std::vector<int> units_by_chunk() const;

  // The peak of the fullest rank.
  int64_t peak_bytes() const { return std::ranges::max(memory, {}, &RankMemory::peak).peak(); }
};

// The most micro-batches x chunks in one pipeline's step. A plan's size grows with it.
inline constexpr int64_t kMostForwardPasses = int64_t{1} << 21;

// The config's batch and precision must be resolved. The `profile` partition reads the specs' costs just as
// `cost` does, so the caller must measure them first. An impossible layout throws an InputError that names
// the nearest one that works. The `auto` schedule is the fastest that fits in `device_memory` bytes on each
// rank (0 is unlimited), or the smallest if none fits.
Plan make_plan(const Config& config, std::span<const LayerSpec> specs, int64_t ranks, const Notify& notify,
               int64_t device_memory = 0);

// The part of a plan that needs no model: stages, replicas, rounds, recomputation and sharding.
Plan outline_plan(const Config& config, int64_t ranks);

// The cost of all passes of all these layers.
double total_cost(std::span<const LayerSpec> layers);

// The number of frozen layers, which always come before the others.
int frozen_count(std::span<const LayerSpec> layers);

// The elements of the layers' parameters, a shared weight counting once for each layer that uses it.
int64_t parameter_uses(std::span<const LayerSpec> layers);

// The same, with a shared weight counting once.
int64_t distinct_parameters(std::span<const LayerSpec> specs, std::optional<Role> only = std::nullopt);

}  // namespace baton
