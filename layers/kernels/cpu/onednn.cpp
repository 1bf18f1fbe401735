#include "layers/kernels/cpu/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>

#include <array>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <optional>
#include <string_view>
#include <unordered_map>

namespace baton::cpu::onednn {
namespace {

dnnl::memory::desc describe(const Matrix& matrix, int64_t rows, int64_t columns) {
  using Type = dnnl::memory::data_type;
  const Dtype dtype = matrix.first.dtype;
  return {{rows, columns},
          dtype == Dtype::Fp32 ? Type::f32 : (dtype == Dtype::Bf16 ? Type::bf16 : Type::f16),
          dnnl::memory::dims{matrix.row_stride, matrix.column_stride}};
}

// A primitive with its arguments, which are pointed at new memory for each run.
struct Matmul {
  dnnl::matmul primitive;
  std::unordered_map<int, dnnl::memory> arguments;
};

std::optional<Matmul> make_matmul(const dnnl::engine& engine, const Product& p) {
  try {
    const auto a = describe(p.a, p.rows, p.depth);
    const auto b = describe(p.b, p.depth, p.columns);
    const auto c = describe(p.c, p.rows, p.columns);
    dnnl::post_ops then;
    if (p.accumulate) then.append_sum();
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(then);
    const auto bias = p.bias ? describe({p.bias, p.columns}, 1, p.columns) : dnnl::memory::desc();
    const dnnl::matmul::primitive_desc description(engine, a, b, bias, c, attributes);
    if (std::string_view(description.impl_info_str()).starts_with("ref")) return std::nullopt;
    Matmul matmul{dnnl::matmul(description),
                  {{DNNL_ARG_SRC, {a, engine, DNNL_MEMORY_NONE}},
                   {DNNL_ARG_WEIGHTS, {b, engine, DNNL_MEMORY_NONE}},
                   {DNNL_ARG_DST, {c, engine, DNNL_MEMORY_NONE}}}};
    if (p.bias) matmul.arguments.emplace(DNNL_ARG_BIAS, dnnl::memory(bias, engine, DNNL_MEMORY_NONE));
    return matmul;
  } catch (const dnnl::error& error) {
    // Only an unsupported product may fall back. Doing so after a transient error, such as a lack of memory,
    // would silently change the bits.
    if (error.status != dnnl_unimplemented && error.status != dnnl_invalid_arguments) throw;
    return std::nullopt;
  }
}

// An expert's number of rows keeps changing, so the cache needs a limit.
constexpr size_t kMostPrimitives = 512;

struct ThreadState {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  std::map<std::array<int64_t, 13>, std::optional<Matmul>> matmuls;
};

}  // namespace

bool has_bf16() {
  // Each instruction set's value holds the bits of those that it extends.
  static const bool has =
      (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
  return has;
}

std::string name() {
  const dnnl_version_t& version = *dnnl_version();
  return "oneDNN " + std::to_string(version.major) + "." + std::to_string(version.minor) + " " +
         dnnl_cpu_isa2str(dnnl_get_effective_cpu_isa());
}

bool multiply(const Product& p) {
  // The strides of a dimension of 1 are ambiguous, and some versions of oneDNN misread them.
  if (p.rows == 1 || p.columns == 1 || p.depth <= 1) return false;
  thread_local ThreadState state;
  const auto dtype = [](Array array) { return array ? static_cast<int64_t>(array.dtype) : -1; };
  const std::array<int64_t, 13> key{
      p.rows,           p.columns,         p.depth,        p.a.row_stride,   p.a.column_stride,
      p.b.row_stride,   p.b.column_stride, p.c.row_stride, dtype(p.a.first), dtype(p.b.first),
      dtype(p.c.first), dtype(p.bias),     p.accumulate};
  if (!state.matmuls.contains(key)) {
    if (state.matmuls.size() == kMostPrimitives) state.matmuls.clear();
    state.matmuls.emplace(key, make_matmul(state.engine, p));
  }
  std::optional<Matmul>& matmul = state.matmuls.at(key);
  if (!matmul) return false;
  if (p.bias) matmul->arguments.at(DNNL_ARG_BIAS).set_data_handle(p.bias.data);
  matmul->arguments.at(DNNL_ARG_SRC).set_data_handle(p.a.first.data);
  matmul->arguments.at(DNNL_ARG_WEIGHTS).set_data_handle(p.b.first.data);
  matmul->arguments.at(DNNL_ARG_DST).set_data_handle(p.c.first.data);
  matmul->primitive.execute(state.stream, matmul->arguments);
  state.stream.wait();
  return true;
}

}  // namespace baton::cpu::onednn
