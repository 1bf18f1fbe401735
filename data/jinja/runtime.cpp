#include "data/jinja/runtime.h"

namespace baton::jinja {

void Runtime::out_of_memory() const {
  throw InputError("it uses more than {} MiB of memory, which is the limit", limits_.memory >> 20);
}

void Runtime::out_of_steps() const {
  throw InputError("it takes more than {} steps, which is the limit", limits_.steps);
}

void Runtime::string_too_long() const {
  throw InputError("it makes a text of more than {} MiB, which is the limit", limits_.string_size >> 20);
}

void Runtime::too_deep() {
  throw InputError("its calls or values are nested more than {} deep, which is the limit", kMaxDepth);
}

}  // namespace baton::jinja
