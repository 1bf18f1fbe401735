#include "engine/device/slow_paths.h"

#include <fmt/ranges.h>

#include <sstream>

#include "layers/kernels/kernels.h"

namespace baton {

SlowPathNotices::SlowPathNotices(std::shared_ptr<const Kernels> kernels, Notify notify)
    : kernels_(std::move(kernels)), notify_(std::move(notify)) {
  kernels_->take_slow_paths();
}

void SlowPathNotices::operator()(const Communicator& ranks) {
  for (const std::string& own : ranks.gather(fmt::to_string(fmt::join(kernels_->take_slow_paths(), "\n")))) {
    std::istringstream lines(own);
    for (std::string line; std::getline(lines, line);) {
      if (told_.insert(line).second) notify_(line);
    }
  }
}

}  // namespace baton
