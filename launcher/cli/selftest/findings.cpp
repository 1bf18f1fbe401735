#include "launcher/cli/selftest/selftest.h"

namespace baton {

void Findings::add(std::string_view check, const std::string& problem, std::string_view detail) {
  const Communicator& world = job_.world();
  const int64_t failures = world.sum(problem.empty() ? 0 : 1);
  if (failures == 0) {
    ++passed_;
    print("ok", check, detail);
    return;
  }
  ++failed_;
  const auto first = static_cast<int>(world.min(problem.empty() ? world.size() : world.rank()));
  print("FAILED", check,
        fmt::format("on rank {}{}: {}", first, failures > 1 ? fmt::format(" and {} more", failures - 1) : "",
                    world.broadcast(problem, first)));
}

void Findings::skip(std::string_view check, std::string_view reason) { print("skipped", check, reason); }

void Findings::print(std::string_view verdict, std::string_view check, std::string_view detail) {
  job_.console().line(printable(fmt::format("{:<9}{:<30} {}", verdict, check, detail)));
}

}  // namespace baton
