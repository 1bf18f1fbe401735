#pragma once

// Work is spread over OpenMP's threads, the pool that LibTorch also uses. For the bits to be the same on any
// number of threads, a task's results may depend only on its index, and never on which thread runs it or
// when.

#include <algorithm>
#include <cstdint>

#include "layers/kernels/cpu/array.h"

namespace baton::cpu {

int thread_count();

// Within a task, the index of the thread that runs it. It is less than what `thread_count()` gave outside the
// task.
int thread_number();

void run_tasks(int64_t count, void (*run)(const void* context, int64_t task), const void* context);

// Calls `task(0)` to `task(count - 1)`, handing them out in that order. Within a task, denormal numbers count
// as zero, since they are up to a hundred times slower, and libraries see a single thread.
template <class Task>
void parallel_for(int64_t count, const Task& task) {
  run_tasks(count, [](const void* context, int64_t i) { (*static_cast<const Task*>(context))(i); }, &task);
}

// Divides `count` items, each of `item_size` elements, into runs that are long enough to be worth a task, and
// calls `task(begin, end)` for each run.
template <class Task>
void parallel_runs(int64_t count, int64_t item_size, const Task& task) {
  constexpr int64_t kTaskElements = 16384;
  const int64_t run = divide_up(kTaskElements, std::max<int64_t>(item_size, 1));
  parallel_for(divide_up(count, run), [&](int64_t i) { task(i * run, std::min(count, (i + 1) * run)); });
}

}  // namespace baton::cpu
