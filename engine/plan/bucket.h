#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "layers/parallel/parameter_shard.h"

namespace baton {

// Norms are summed in blocks of this many elements of a parameter, and shards are cut between blocks, so
// that no partial sum depends on the number of replicas.
inline constexpr int64_t kNormBlock = 4096;

constexpr int64_t norm_blocks(int64_t elements) { return (elements + kNormBlock - 1) / kNormBlock; }

// Parameters that lie end to end in flat buffers, and are reduced, sharded and saved together. A bucket has
// either all of one layer's own parameters of one kind, or one tied weight. It holds one model-parallel
// rank's shard of each.
struct Bucket {
  // The part of one parameter that lies in some range of the bucket.
  struct Piece {
    int parameter = 0;
    int64_t offset = 0;  // From the start of this rank's part of the parameter.
    int64_t at = 0;      // From the start of the range.
    int64_t size = 0;
  };

  std::string name;
  std::vector<int> layers;  // Those that use it, ascending.
  std::vector<ParameterSpec> parameters;
  std::vector<ParameterShard> parameter_shards;
  std::vector<int64_t> offsets{0};  // Where each parameter starts, and then the total size.
  int first_parameter = 0;          // Counting over all of the model's buckets.
  int64_t nf4_group = 0;            // The elements in each of its NF4 records; 0 unless it is quantized.

  Role role() const { return parameters.front().role; }
  bool per_expert() const { return parameters.front().per_expert; }
  bool sums_over_tensor_ranks() const { return parameters.front().sums_over_tensor_ranks; }
  bool is_constant() const { return parameters.front().is_constant(); }

  // The type of its values, where that is not the compute dtype.
  std::optional<Precision> storage() const {
    if (role() == Role::Buffer) return Precision::Fp32;
    return is_constant() ? parameters.front().storage : std::nullopt;
  }

  int64_t size() const { return offsets.back(); }
  IndexRange range_of(int parameter) const { return {offsets[parameter], offsets[parameter + 1]}; }

  // Where some elements lie along the first dimension of its values, which counts records if it is quantized.
  IndexRange stored(IndexRange elements) const {
    return nf4_group == 0 ? elements : IndexRange{elements.begin / nf4_group, elements.end / nf4_group};
  }

  // The elements of one parameter that lie in a range of the bucket, counted from the parameter's own start.
  IndexRange part_of(int parameter, IndexRange range) const;

  // The ZeRO shard of one of the data-parallel ranks that hold the bucket. The first rank has all of a
  // buffer.
  IndexRange shard(GroupRank replica) const;
  std::vector<Piece> pieces(IndexRange range) const;
};

// The whole model's buckets, in the order of their first use.
std::vector<Bucket> make_buckets(std::span<const LayerSpec> specs, const ModelParallelRank& mp_rank = {});

}  // namespace baton
