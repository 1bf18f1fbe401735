#pragma once

// The KV cache. During generation an attention layer keeps the rotated keys and the values of the text so
// far, so that each new token costs one row of attention and not a pass over the whole text.

#include <baton/layer.h>

#include <algorithm>

namespace baton::layers {

// Appends `kv`, of [B, T, width], to the cache in `state`, and gives a view of all of it: [B, position + T,
// width]. A full cache doubles, but grows beyond `max_positions` only as far as it must.
inline at::Tensor append_to_kv_cache(DecodeState& state, const at::Tensor& kv, int64_t max_positions) {
  const int64_t length = state.position + kv.size(1);
  if (state.cache.empty()) state.cache = {kv.new_empty({kv.size(0), 0, kv.size(2)})};
  at::Tensor& cache = state.cache.front();
  if (cache.size(1) < length) {
    const int64_t capacity = std::max(length, std::min(2 * cache.size(1), max_positions));
    const at::Tensor larger = cache.new_empty({kv.size(0), capacity, kv.size(2)});
    larger.slice(1, 0, state.position).copy_(cache.slice(1, 0, state.position));
    cache = larger;
  }
  cache.slice(1, state.position, length).copy_(kv);
  return cache.slice(1, 0, length);
}

}  // namespace baton::layers
