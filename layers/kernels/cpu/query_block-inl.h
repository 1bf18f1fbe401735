// A block of queries, for both passes of attention: which keys it sees, its masks, and its matrix products
// with one run of those keys. Scores are stored transposed, as [keys, kQueries], so each vector lane holds
// one query. The softmax then never reduces across a vector, and head_dim need not fill one.

#if defined(BATON_CPU_QUERY_BLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_CPU_QUERY_BLOCK_INL_H
#undef BATON_CPU_QUERY_BLOCK_INL_H
#else
#define BATON_CPU_QUERY_BLOCK_INL_H
#endif

#include <limits>

#include "layers/kernels/cpu/dropout-inl.h"
#include "layers/kernels/cpu/register_tile-inl.h"
#include "layers/kernels/cpu/routines.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline constexpr int64_t kQueries = 64;
inline constexpr int64_t kKeys = 64;
// Runs are shorter on the diagonal, where the causal mask hides half of the keys.
inline constexpr int64_t kDiagonalKeys = 32;

// `count` consecutive keys from `first`; both numbers are even. `lane` is the block's first query that can
// see any of them.
struct KeyRun {
  int64_t first = 0;
  int64_t count = 0;
  int64_t lane = 0;
};

// A head's keys or values, [length, head_dim], packed in words in the directions that a pass needs. An odd
// length is padded with a row of zeros.
template <class Operands>
struct KeyValueRows {
  float* along = nullptr;   // Words run along head_dim.
  float* across = nullptr;  // Words run along the length. With Fp32Operands, the two may be one.
  int64_t width = 0;        // head_dim, rounded up to whole vectors.

  float* along_at(int64_t key) const { return along + key * (width / Operands::kNumbers); }
  float* across_at(int64_t key) const { return across + key / Operands::kNumbers * width; }

  void copy(Matrix from, int64_t first, int64_t count, int64_t dim) const {
    if (along) {
      if (count % 2 == 1) std::fill_n(along_at(first + count), width / Operands::kNumbers, 0.f);
      copy_along<Operands>(from.from(first, 0), count, dim, along_at(first), width / Operands::kNumbers);
    }
    if (across && across != along) {
      if (count % 2 == 1) std::fill_n(across_at(first + count), width, 0.f);
      copy_across<Operands>(from.from(first, 0), count, dim, across_at(first), width);
    }
  }
};

template <class Operands>
class QueryBlock {
 public:
  QueryBlock(const Attention& attention, int64_t sample, int64_t head, int64_t first, Lookahead& lookahead)
      : a_(attention), sample_(sample), head_(head), first_(first), lookahead_(&lookahead) {
    for (int64_t lane = 0; lane < lanes(); ++lane) {
      const int64_t i = first + std::min(lane, count() - 1);  // Spare lanes repeat the last query's mask.
      const int64_t start = a_.document_starts ? a_.document_starts[sample * a_.shape.length + i] : 0;
      earliest_[lane] =
          std::clamp<int64_t>(start, a_.window > 0 ? std::max<int64_t>(i - a_.window + 1, 0) : 0, i);
      local_[lane] = std::max<int64_t>(earliest_[lane], a_.sparse_block ? i - i % a_.sparse_block : 0);
      latest_local_ = std::max<int64_t>(latest_local_, local_[lane]);
    }
  }

  int64_t first() const { return first_; }
  int64_t count() const { return std::min(kQueries, a_.shape.length - first_); }
  int64_t lanes() const { return round_up(count(), kLanes); }

  float* logsumexp() const {
    return a_.logsumexp + (sample_ * a_.shape.heads + head_) * a_.shape.length + first_;
  }

  // Copies [queries, head_dim] to [words, kQueries], with zeros in the spare lanes.
  void to_lanes(Matrix rows, float* columns) const {
    if (count() < lanes()) std::fill_n(columns, a_.shape.head_dim * kQueries, 0.f);
    transpose<Operands>(rows, count(), a_.shape.head_dim, matrix_of(columns, kQueries));
  }
  void from_lanes(float* columns, Matrix rows) const {
    transpose(matrix_of(columns, kQueries), a_.shape.head_dim, count(), rows);
  }

  // Calls `visit` with runs, in ascending order, that cover every key that any of the queries sees. So the
  // work follows the window and the lengths of the documents, and not the sample's length.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    const int64_t earliest = *std::min_element(earliest_, earliest_ + count()) & ~1;
    const int64_t local = *std::min_element(local_, local_ + count()) & ~1;
    const int64_t global_end = std::min(round_up(a_.sparse_global, 2), local);
    const int64_t end = round_up(first_ + count(), 2);
    for (int64_t key = earliest; key < end;) {
      if (key >= global_end) key = std::max(key, local);
      const int64_t stop = key >= first_ ? std::min(key + kDiagonalKeys, end)
                                         : std::min(key + kKeys, key < global_end ? global_end : first_);
      visit(KeyRun{key, stop - key, std::max<int64_t>(key - first_, 0)});
      key = stop;
    }
  }

  // scores [keys, kQueries] = by_key[run] [keys, head_dim] x columns [head_dim, kQueries]. `columns` comes
  // from `to_lanes`. This computes Q K^T and dO V^T, transposed.
  void score(const KeyRun& run, const KeyValueRows<Operands>& by_key, const float* columns,
             float* scores) const {
    multiply_block<Operands>({.rows = run.count,
                              .columns = lanes() - run.lane,
                              .depth = words_in<Operands>(a_.shape.head_dim),
                              .a = by_key.along_at(run.first),
                              .a_row = by_key.width / Operands::kNumbers,
                              .b = columns + run.lane,
                              .b_depth = kQueries,
                              .c = scores + run.lane,
                              .c_row = kQueries,
                              .lookahead = lookahead_});
  }

  // columns [head_dim, kQueries] += by_key[run]^T x weights [keys, kQueries]. `weights` is packed in words
  // across the keys. This computes P V and dS K, transposed.
  void add_to_queries(const KeyRun& run, const KeyValueRows<Operands>& by_key, const float* weights,
                      float* columns) const {
    multiply_block<Operands>({.rows = a_.shape.head_dim,
                              .columns = lanes() - run.lane,
                              .depth = words_in<Operands>(run.count),
                              .a = by_key.across_at(run.first),
                              .a_row = 1,
                              .a_depth = by_key.width,
                              .b = weights + run.lane,
                              .b_depth = kQueries,
                              .c = columns + run.lane,
                              .c_row = kQueries,
                              .start = columns + run.lane,
                              .start_row = kQueries,
                              .lookahead = lookahead_});
  }

  // by_key[run] [keys, head_dim] += weights [keys, kQueries] x by_query [kQueries, head_dim]. `by_query`
  // comes from `copy_across`. Its rows and those of `by_key` are padded to whole vectors. This computes dK
  // and dV.
  void add_to_keys(const KeyRun& run, const float* weights, const float* by_query, float* by_key) const {
    const int64_t width = round_up(a_.shape.head_dim, kLanes), word = run.lane / Operands::kNumbers;
    float* sums = by_key + run.first * width;
    multiply_block<Operands>({.rows = run.count,
                              .columns = width,
                              .depth = words_in<Operands>(count() - run.lane),
                              .a = weights + word,
                              .a_row = kQueries / Operands::kNumbers,
                              .b = by_query + word * width,
                              .b_depth = width,
                              .c = sums,
                              .c_row = width,
                              .start = sums,
                              .start_row = width,
                              .lookahead = lookahead_});
  }

  // What the scores are to be multiplied by. Under a soft cap, `cap` has left them between -1 and 1.
  float score_scale() const { return a_.softcap > 0 ? a_.softcap : a_.scale; }

  void cap(const KeyRun& run, float* scores) const {
    if (a_.softcap == 0) return;
    const Vector factor = splat(a_.scale / a_.softcap);
    for (float* row = scores; row < scores + run.count * kQueries; row += kQueries) {
      for (int64_t lane = run.lane; lane < lanes(); lane += kLanes)
        store(hyperbolic_tangent(load(row + lane) * factor), row + lane);
    }
  }

  // Sets the scores of the pairs that do not attend to minus infinity.
  void mask(const KeyRun& run, float* scores) const {
    if (run.first >= latest_local_ && run.first < first_) return;
    const hn::RebindToSigned<Floats> ints;
    const Vector minus_infinity = splat(-std::numeric_limits<float>::infinity());
    for (int64_t lane = run.lane; lane < lanes(); lane += kLanes) {
      const auto query = hn::Iota(ints, first_ + lane);
      const auto earliest = hn::LoadU(ints, earliest_ + lane), local = hn::LoadU(ints, local_ + lane);
      for (int64_t j = 0; j < run.count; ++j) {
        const auto key = hn::Set(ints, run.first + j);
        const auto masked = hn::Or(key > query, key < (run.first + j < a_.sparse_global ? earliest : local));
        float* score = scores + j * kQueries + lane;
        store(hn::IfThenElse(hn::RebindMask(kFloats, masked), minus_infinity, load(score)), score);
      }
    }
  }

  // What dropout multiplies each probability by, laid out as scores are.
  HWY_NOINLINE void draw_dropout(const KeyRun& run, float* factors) const {
    HWY_ALIGN float by_query[kQueries * kKeys];
    HWY_ALIGN float buffer[kKeys + kDropoutSlack];
    const int64_t length = a_.shape.length;
    for (int64_t lane = run.lane; lane < lanes(); ++lane) {
      const int64_t element = ((a_.first_head + head_) * length + first_ + lane) * length + run.first;
      std::copy_n(dropout_factors(a_.dropout, sample_, element, run.count, buffer), run.count,
                  by_query + lane * kKeys);
    }
    transpose(matrix_of(by_query + run.lane * kKeys, kKeys), lanes() - run.lane, run.count,
              matrix_of(factors + run.lane, kQueries));
  }

 private:
  const Attention& a_;
  int64_t sample_;
  int64_t head_;
  int64_t first_;
  Lookahead* lookahead_;
  // Query i sees the keys from local_[i] up to its own position, and the global keys from earliest_[i] on,
  // where its document or its window starts.
  int32_t earliest_[kQueries];
  int32_t local_[kQueries];
  int64_t latest_local_ = 0;
};

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
