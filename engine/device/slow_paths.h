#pragma once

#include <memory>
#include <set>
#include <string>

#include "base/error.h"
#include "engine/comm/communicator.h"

namespace baton {

class Kernels;

// Tells the user, once each, of the slow paths that any rank's kernels have taken.
class SlowPathNotices {
 public:
  // Slow paths that were taken earlier, for instance in the kernels' self-check, are not reported.
  SlowPathNotices(std::shared_ptr<const Kernels> kernels, Notify notify);

  // All of `ranks` call it together.
  void operator()(const Communicator& ranks);

 private:
  std::shared_ptr<const Kernels> kernels_;
  Notify notify_;
  std::set<std::string> told_;
};

}  // namespace baton
