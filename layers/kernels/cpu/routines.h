#pragma once

// The tuned kernels over raw memory; layers/kernels/kernels.h says what each computes. They allocate
// nothing, touch nothing outside their arguments, and give the same bits at any alignment and on any
// number of threads. Where a forward and a backward pass share their arguments, the members named d...
// are the backward one's.

#include <baton/model_config.h>
#include <baton/spec.h>

#include <cstdint>

#include "layers/kernels/cpu/array.h"
#include "layers/kernels/philox.h"

namespace baton::cpu {

struct Gram {
  int64_t size = 0;
  int64_t depth = 0;
  Matrix x;  // [size, depth]
  float scale = 1;
  float shift = 0;
  Array y;  // [size, size]
};

struct Norm {
  int64_t rows = 0;
  int64_t features = 0;
  float eps = 0;
  float gain_offset = 0;
  Array x, gain, bias, y;
  float* mean = nullptr;  // Null for RMSNorm.
  float* rstd = nullptr;
  Array dy, residual, dx;
  float* dgain = nullptr;
  float* dbias = nullptr;
  float* scratch = nullptr;
};

struct Activate {
  Activation activation = Activation::Gelu;
  int64_t rows = 0;
  int64_t features = 0;  // Of y.
  Array x, y, dy, dx;
};

struct Heads {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;

  int64_t qkv_width() const { return (heads + 2 * kv_heads) * head_dim; }
};

struct Rotation {
  Heads shape;
  Array qkv;
  int64_t pairs = 0;
  Array cos, sin;  // [length, pairs]
  bool inverse = false;
};

struct Attention {
  Heads shape;
  float scale = 1;
  float softcap = 0;
  int64_t window = 0;
  const int64_t* document_starts = nullptr;
  int64_t sparse_block = 0;
  int64_t sparse_global = 0;
  Dropout dropout;
  int64_t first_head = 0;
  Array qkv, output;
  float* logsumexp = nullptr;
  Array doutput, dqkv;
  float* scratch = nullptr;
};

struct HeadLoss {
  int64_t rows = 0;
  int64_t hidden = 0;
  int64_t vocabulary = 0;
  Array x, w, bias;
  const int64_t* targets = nullptr;  // Each below `vocabulary`.
  float loss_weight = 1;
  float softcap = 0;
  float z_loss = 0;
  Array dx;  // Null asks for the loss alone. Unless `sections` starts at 0, it gets an unscaled fp32 sum.
  float* dw = nullptr;
  float* dbias = nullptr;
  double* log_probabilities = nullptr;
  float* scratch = nullptr;
  IndexRange sections;      // Of the vocabulary. The next two are only for a part of them.
  void* softmax = nullptr;  // `head_loss_softmax_size` floats, which start at zero and go from part to part.
  Array later_dx;           // The `dx` of the part that follows.
  int64_t sequence_size = 1;
};

struct Adam {
  int64_t count = 0;
  float gradient_scale = 1, clip_value = 0, l2 = 0, decay = 1;
  double beta1 = 0, beta2 = 0;
  float step_size = 0, inverse_sqrt_correction = 1, eps = 0;
  Array w, gradient, m, v, rounded;
};

// A `..._scratch` member gives the floats that `scratch` must hold.
struct Routines {
  const char* instruction_set;
  bool multiplies_bf16;  // With instructions for it, and not through oneDNN.
  bool bf16_goes_to_onednn;

  void (*multiply)(const Product&);
  void (*gram)(const Gram&);
  void (*expand_nf4)(const uint8_t* records, int64_t groups, int64_t group, Array values);
  void (*add_column_sums)(Array x, int64_t rows, int64_t columns, float* sums);
  void (*add_rows_at)(Array x, const int64_t* ids, int64_t rows, int64_t columns, float* table);

  void (*norm)(const Norm&);
  void (*norm_backward)(const Norm&);
  int64_t (*norm_backward_scratch)(int64_t rows, int64_t features);

  void (*activate)(const Activate&);
  void (*activate_backward)(const Activate&);
  void (*add)(Array a, Array b, Array c, int64_t count, Array sum);
  void (*dropout)(Array x, int64_t samples, int64_t sample_size, const Dropout&, Array y);
  void (*rotate)(const Rotation&);

  void (*attend)(const Attention&);
  int64_t (*attend_scratch)(const Heads&);
  void (*attend_backward)(const Attention&);
  int64_t (*attend_backward_scratch)(const Heads&);

  double (*head_loss)(const HeadLoss&);
  int64_t (*head_loss_sections)(int64_t vocabulary);
  int64_t (*head_loss_scratch)(int64_t rows, int64_t sequence_size, int64_t hidden, int64_t vocabulary,
                               IndexRange sections, Dtype dtype);
  int64_t (*head_loss_softmax_size)(int64_t rows, int64_t sequence_size);

  void (*block_sums_of_squares)(Array x, int64_t count, int64_t block, double* sums);
  void (*adam)(const Adam&);
};

// Those for the best instruction set that this CPU has.
Routines best_routines();

}  // namespace baton::cpu
