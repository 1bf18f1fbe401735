// The adapter between tensors and the routines. It checks what they take on trust, and allocates their
// results and scratch as tensors, so that the pool reuses and counts them.

#include "layers/kernels/cpu/cpu_kernels.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "base/nf4.h"
#include "layers/kernels/cpu/onednn.h"
#include "layers/kernels/cpu/routines.h"
#include "layers/kernels/kernels.h"

namespace baton {
namespace {

using at::Tensor;

void check(const Tensor& t, int64_t count) {
  TORCH_CHECK(t.is_cpu() && t.is_contiguous() && t.numel() == count, "a tuned kernel expected ", count,
              " contiguous elements on the CPU, and got sizes ", t.sizes(), " with strides ", t.strides(),
              " on ", t.device());
}

cpu::Dtype dtype_of(at::ScalarType type) {
  if (type == at::kBFloat16) return cpu::Dtype::Bf16;
  if (type == at::kHalf) return cpu::Dtype::Fp16;
  TORCH_CHECK(type == at::kFloat, "a tuned kernel expected fp32, bf16 or fp16, and got ", type);
  return cpu::Dtype::Fp32;
}

// A tensor that must have `count` elements, or be undefined.
cpu::Array array(const Tensor& t, int64_t count) {
  if (!t.defined()) return {};
  check(t, count);
  return {t.data_ptr(), dtype_of(t.scalar_type())};
}

cpu::Array array(const Tensor& t) { return array(t, t.numel()); }

template <class T>
T* pointer(const Tensor& t, int64_t count) {
  if (!t.defined()) return nullptr;
  check(t, count);
  return t.data_ptr<T>();
}

Tensor empty_fp32(at::IntArrayRef sizes) { return at::empty(sizes, at::kFloat); }
Tensor empty_as(const Tensor& t) { return at::empty(t.sizes(), t.options()); }

Tensor empty_as(const Tensor& t, int64_t features) {
  at::DimVector sizes(t.sizes());
  sizes.back() = features;
  return at::empty(sizes, t.options());
}

int64_t rows_of(const Tensor& t) { return t.numel() / std::max<int64_t>(t.size(-1), 1); }
cpu::Matrix matrix(const Tensor& t, int64_t rows, int64_t columns) {
  return {array(t, rows * columns), columns};
}

// A matrix whose rows or whose columns are contiguous.
cpu::Matrix strided(const Tensor& t, int64_t rows, int64_t columns) {
  TORCH_CHECK(
      t.is_cpu() && t.sizes() == at::IntArrayRef({rows, columns}) && (t.stride(0) == 1 || t.stride(1) == 1),
      "a tuned kernel expected a matrix of ", rows, " x ", columns, " on the CPU, and got sizes ", t.sizes(),
      " with strides ", t.strides());
  return {{t.data_ptr(), dtype_of(t.scalar_type())}, t.stride(0), t.stride(1)};
}

cpu::Heads heads_of(int64_t batch, int64_t length, const HeadLayout& layout) {
  TORCH_CHECK(layout.kv_heads > 0 && layout.heads % layout.kv_heads == 0, layout.heads,
              " query heads cannot share ", layout.kv_heads, " key heads");
  return {batch, length, layout.heads, layout.kv_heads, layout.head_dim};
}

cpu::Attention attention_of(const Tensor& qkv, const Kernels::Attended& attended,
                            const AttentionOptions& options, const Tensor& document_starts) {
  const cpu::Heads shape = heads_of(qkv.size(0), qkv.size(1), options.layout);
  const int64_t rows = shape.batch * shape.length;
  return {.shape = shape,
          .scale = static_cast<float>(options.scale),
          .softcap = static_cast<float>(options.softcap),
          .window = options.window,
          .document_starts = pointer<int64_t>(document_starts, rows),
          .sparse_block = options.sparse_block,
          .sparse_global = options.sparse_global,
          .dropout = options.dropout,
          .first_head = options.first_head,
          .qkv = array(qkv, rows * shape.qkv_width()),
          .output = array(attended.output, rows * shape.heads * shape.head_dim),
          .logsumexp = pointer<float>(attended.logsumexp, rows * shape.heads)};
}

Tensor as_indices(const Tensor& t) { return t.defined() ? t.to(at::kLong).contiguous() : t; }

const int64_t* tokens_of(const Tensor& indices, int64_t count, int64_t lowest, int64_t vocabulary) {
  const int64_t* tokens = pointer<int64_t>(indices, count);
  for (int64_t i = 0; i < count; ++i) {
    TORCH_CHECK(tokens[i] >= lowest && tokens[i] < vocabulary, "token ", tokens[i],
                " is outside a vocabulary of ", vocabulary);
  }
  return tokens;
}

class CpuKernels final : public Kernels {
 public:
  std::string name() const override {
    const std::string tuned = std::string("tuned ") + routines_.instruction_set;
    return routines_.bf16_goes_to_onednn ? tuned + ", bf16 by " + cpu::onednn::name() : tuned;
  }

  Tensor linear(const Tensor& x, const Tensor& w, const Tensor& bias) const override {
    const int64_t rows = rows_of(x), out = w.size(0), in = w.size(1);
    Tensor y = empty_as(x, out);
    routines_.multiply({rows, out, in, matrix(x, rows, in), matrix(w, out, in).transposed(),
                        matrix(y, rows, out), array(bias, out)});
    return y;
  }

  Tensor linear_backward_input(const Tensor& dy, const Tensor& w) const override {
    const int64_t rows = rows_of(dy), out = w.size(0), in = w.size(1);
    Tensor dx = empty_as(dy, in);
    routines_.multiply({rows, in, out, matrix(dy, rows, out), matrix(w, out, in), matrix(dx, rows, in)});
    return dx;
  }

  void linear_backward_weight(const Tensor& dy, const Tensor& x, const Tensor& dw,
                              const Tensor& dbias) const override {
    const int64_t rows = rows_of(dy), out = dy.size(-1), in = x.size(-1);
    routines_.multiply({out,
                        in,
                        rows,
                        matrix(dy, rows, out).transposed(),
                        matrix(x, rows, in),
                        cpu::matrix_of(pointer<float>(dw, out * in), in),
                        {},
                        true});
    if (dbias.defined()) routines_.add_column_sums(array(dy), rows, out, pointer<float>(dbias, out));
  }

  Tensor sum_rows(const Tensor& x) const override {
    Tensor sum = empty_fp32(x.size(-1)).zero_();
    routines_.add_column_sums(array(x), rows_of(x), x.size(-1), sum.data_ptr<float>());
    return sum;
  }

  void add_product(const Tensor& c, const Tensor& a, const Tensor& b) const override {
    const int64_t rows = c.size(0), columns = c.size(1), depth = a.size(1);
    TORCH_CHECK(c.stride(1) == 1, "the result of a product needs contiguous rows");
    routines_.multiply({rows,
                        columns,
                        depth,
                        strided(a, rows, depth),
                        strided(b, depth, columns),
                        strided(c, rows, columns),
                        {},
                        true});
  }

  Tensor gram(const Tensor& x, double scale, double shift) const override {
    const int64_t size = x.size(0), depth = x.size(1);
    Tensor y = at::empty({size, size}, x.options());
    routines_.gram({size, depth, strided(x, size, depth), static_cast<float>(scale),
                    static_cast<float>(shift), array(y)});
    return y;
  }

  Tensor expand_nf4(const Tensor& records, int64_t count, at::ScalarType dtype) const override {
    const int64_t groups = records.size(0), group = count / groups;
    Tensor values = at::empty({count}, dtype);
    routines_.expand_nf4(pointer<uint8_t>(records, groups * nf4::record_bytes(group)), groups, group,
                         array(values, groups * group));
    return values;
  }

  void embedding_backward(const Tensor& dy, const Tensor& ids, const Tensor& dw) const override {
    const int64_t rows = rows_of(dy), features = dy.size(-1);
    const Tensor indices = as_indices(ids);
    routines_.add_rows_at(array(dy), tokens_of(indices, rows, 0, dw.size(0)), rows, features,
                          pointer<float>(dw, dw.size(0) * features));
  }

  Normalized norm(const Tensor& x, const Tensor& gain, const Tensor& bias,
                  const NormOptions& options) const override {
    const int64_t rows = rows_of(x), features = x.size(-1);
    Normalized result{empty_as(x), options.kind == NormKind::LayerNorm ? empty_fp32(rows) : Tensor(),
                      empty_fp32(rows)};
    routines_.norm({rows, features, static_cast<float>(options.eps), options.gain_offset, array(x),
                    array(gain, features), array(bias, features), array(result.y),
                    pointer<float>(result.mean, rows), pointer<float>(result.rstd, rows)});
    return result;
  }

  NormGradients norm_backward(const Tensor& dy, const Tensor& x, const Tensor& gain, const Tensor& mean,
                              const Tensor& rstd, const Tensor& residual,
                              const NormOptions& options) const override {
    const int64_t rows = rows_of(x), features = x.size(-1);
    NormGradients result{empty_as(x), empty_fp32(features), mean.defined() ? empty_fp32(features) : Tensor()};
    const Tensor scratch = empty_fp32(routines_.norm_backward_scratch(rows, features));
    routines_.norm_backward({.rows = rows,
                             .features = features,
                             .gain_offset = options.gain_offset,
                             .x = array(x),
                             .gain = array(gain, features),
                             .mean = pointer<float>(mean, rows),
                             .rstd = pointer<float>(rstd, rows),
                             .dy = array(dy, x.numel()),
                             .residual = array(residual, x.numel()),
                             .dx = array(result.dx),
                             .dgain = pointer<float>(result.dgain, features),
                             .dbias = pointer<float>(result.dbias, features),
                             .scratch = scratch.data_ptr<float>()});
    return result;
  }

  Tensor activate(const Tensor& x, Activation activation) const override {
    const int64_t parts = is_gated(activation) ? 2 : 1;
    Tensor y = empty_as(x, x.size(-1) / parts);
    routines_.activate({activation, rows_of(y), y.size(-1), array(x, parts * y.numel()), array(y)});
    return y;
  }

  Tensor activate_backward(const Tensor& dy, const Tensor& x, Activation activation) const override {
    const int64_t parts = is_gated(activation) ? 2 : 1;
    Tensor dx = empty_as(x);
    routines_.activate_backward(
        {activation, rows_of(dy), dy.size(-1), array(x, parts * dy.numel()), {}, array(dy), array(dx)});
    return dx;
  }

  Tensor add(const Tensor& a, const Tensor& b, const Tensor& c) const override {
    Tensor sum = empty_as(a);
    routines_.add(array(a), array(b, a.numel()), array(c, a.numel()), a.numel(), array(sum));
    return sum;
  }

  Tensor dropout(const Tensor& x, const Dropout& site) const override {
    Tensor y = empty_as(x);
    routines_.dropout(array(x), x.size(0), x.numel() / std::max<int64_t>(x.size(0), 1), site, array(y));
    return y;
  }

  void rotate(const Tensor& qkv, const HeadLayout& layout, const Tensor& cos, const Tensor& sin,
              bool inverse) const override {
    const cpu::Heads shape = heads_of(qkv.size(0), qkv.size(1), layout);
    const int64_t pairs = cos.size(-1);
    TORCH_CHECK(2 * pairs <= shape.head_dim, "cannot turn ", pairs, " pairs in a head of ", shape.head_dim);
    routines_.rotate({shape, array(qkv, shape.batch * shape.length * shape.qkv_width()), pairs,
                      array(cos, shape.length * pairs), array(sin, shape.length * pairs), inverse});
  }

  Attended attend(const Tensor& qkv, const AttentionOptions& options) const override {
    const HeadLayout& layout = options.layout;
    Attended result{empty_as(qkv, layout.heads * layout.head_dim),
                    empty_fp32({qkv.size(0), layout.heads, qkv.size(1)})};
    const Tensor document_starts = as_indices(options.document_starts);
    cpu::Attention attention = attention_of(qkv, result, options, document_starts);
    const Tensor scratch = empty_fp32(routines_.attend_scratch(attention.shape));
    attention.scratch = scratch.data_ptr<float>();
    routines_.attend(attention);
    return result;
  }

  Tensor attend_backward(const Tensor& doutput, const Tensor& qkv, const Attended& attended,
                         const AttentionOptions& options) const override {
    Tensor dqkv = empty_as(qkv);
    const Tensor document_starts = as_indices(options.document_starts);
    cpu::Attention attention = attention_of(qkv, attended, options, document_starts);
    const Tensor scratch = empty_fp32(routines_.attend_backward_scratch(attention.shape));
    attention.doutput = array(doutput, attended.output.numel());
    attention.dqkv = array(dqkv);
    attention.scratch = scratch.data_ptr<float>();
    routines_.attend_backward(attention);
    return dqkv;
  }

  LossResult head_loss(const Tensor& x, const Tensor& w, const Tensor& bias, const Tensor& targets,
                       const LossOptions& options) const override {
    const int64_t rows = rows_of(x), vocabulary = w.size(0), hidden = w.size(1);
    const Tensor indices = as_indices(targets);
    const int64_t* tokens = tokens_of(indices, rows, std::numeric_limits<int64_t>::min(), vocabulary);
    const IndexRange sections = sections_of(options, vocabulary);
    LossResult result{.loss = at::empty({}, at::kDouble)};
    if (options.backward) result.dx = sections.begin == 0 ? empty_as(x) : empty_fp32(x.sizes());
    const int64_t softmax_size = routines_.head_loss_softmax_size(rows, options.sequence_size);
    if (options.part) {
      const Tensor& so_far = options.part->softmax;
      result.softmax = so_far.defined() ? so_far.clone() : empty_fp32(softmax_size).zero_();
    }
    const Tensor scratch = empty_fp32(routines_.head_loss_scratch(
        rows, options.sequence_size, hidden, vocabulary, sections, dtype_of(x.scalar_type())));
    *result.loss.data_ptr<double>() = routines_.head_loss(
        {rows, hidden, vocabulary, array(x, rows * hidden), array(w), array(bias, vocabulary), tokens,
         static_cast<float>(options.loss_weight), static_cast<float>(options.softcap),
         static_cast<float>(options.z_loss), array(result.dx, x.numel()),
         pointer<float>(options.dw, w.numel()), pointer<float>(options.dbias, vocabulary),
         pointer<double>(options.log_probabilities, rows), scratch.data_ptr<float>(), sections,
         pointer<float>(result.softmax, softmax_size),
         array(options.part ? options.part->later_dx : Tensor(), x.numel()), options.sequence_size});
    return result;
  }

  int64_t head_sections(int64_t vocabulary, const LossOptions&) const override {
    return routines_.head_loss_sections(vocabulary);
  }

  int64_t rowwise_scratch(int64_t, at::ScalarType) const override { return 0; }
  int64_t sum_rows_scratch(int64_t, int64_t, at::ScalarType) const override { return 0; }
  int64_t linear_scratch(int64_t, int64_t, int64_t, at::ScalarType) const override { return 0; }

  int64_t attention_scratch(int64_t batch, int64_t length, const AttentionOptions& options,
                            at::ScalarType) const override {
    return int64_t{sizeof(float)} *
           routines_.attend_backward_scratch(heads_of(batch, length, options.layout));
  }

  int64_t head_scratch(int64_t rows, int64_t hidden, int64_t vocabulary, const LossOptions& options,
                       at::ScalarType dtype) const override {
    return int64_t{sizeof(float)} * routines_.head_loss_scratch(rows, options.sequence_size, hidden,
                                                                vocabulary, sections_of(options, vocabulary),
                                                                dtype_of(dtype));
  }

  Tensor block_sums_of_squares(const Tensor& x, int64_t block) const override {
    TORCH_CHECK(block > 0, "a block needs at least one element");
    Tensor sums = at::empty(cpu::divide_up(x.numel(), block), at::kDouble);
    routines_.block_sums_of_squares(array(x), x.numel(), block, sums.data_ptr<double>());
    return sums;
  }

  void adam(const AdamStep& step, const Tensor& w, const Tensor& gradient, const Tensor& m, const Tensor& v,
            const Tensor& rounded) const override {
    const int64_t count = w.numel();
    routines_.adam({count, step.gradient_scale, step.clip_value, step.l2, step.decay, step.beta1, step.beta2,
                    step.step_size, step.inverse_sqrt_correction, step.eps, array(w), array(gradient, count),
                    array(m, count), array(v, count), array(rounded, count)});
  }

 private:
  IndexRange sections_of(const LossOptions& options, int64_t vocabulary) const {
    return options.part ? options.part->sections : IndexRange{0, head_sections(vocabulary, options)};
  }

  cpu::Routines routines_ = cpu::best_routines();
};

}  // namespace

std::shared_ptr<const Kernels> cpu_kernels() { return std::make_shared<const CpuKernels>(); }

bool cpu_has_fast_bf16() {
  const cpu::Routines routines = cpu::best_routines();
  return routines.multiplies_bf16 || routines.bf16_goes_to_onednn;
}

}  // namespace baton
