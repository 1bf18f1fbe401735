#pragma once

// Sets of kernels that pass each call on to another set.

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

class Kernels;

// `tuned`, but with the portable twin of each named kernel, as its `name()` says.
// Both functions throw std::invalid_argument for a name that no check has.
std::shared_ptr<const Kernels> with_portable_twins(std::shared_ptr<const Kernels> tuned,
                                                   const std::vector<std::string>& names);

// `tuned`, but one kernel gives wrong results. It shows that a check would notice.
std::shared_ptr<const Kernels> with_broken_kernel(std::shared_ptr<const Kernels> tuned,
                                                  const std::string& name);

// Is called just before each kernel with no name, and just after it with the name of its member of `Kernels`.
using KernelObserver = std::function<void(std::string_view finished)>;
std::shared_ptr<const Kernels> with_observer(std::shared_ptr<const Kernels> kernels, KernelObserver observer);

}  // namespace baton
