#include "launcher/cards.h"

#include <filesystem>

namespace baton {
namespace {

Census take_census() {
  if (accelerator() != nullptr) return accelerator()->census();
  std::error_code ignored;
  return {.why_none = "this build of Baton has no CUDA (`scripts/run --cuda` makes one that has)",
          .is_fault = std::filesystem::exists("/dev/nvidiactl", ignored)};
}

}  // namespace

std::optional<Card> open_card(Job& job, DeviceChoice choice) {
  if (choice == DeviceChoice::Cpu) return std::nullopt;
  const Communicator& world = job.world();
  const Census census = take_census();
  // A GPU that does not work is no reason to spend days on the CPU. Who has built Baton without CUDA wants
  // that.
  together(world, [&] {
    if (census.is_fault && accelerator() != nullptr)
      throw InputError(R"(the GPU cannot be used: {}. To do without it, set device to "cpu".)",
                       census.why_none);
  });
  if (choice == DeviceChoice::Auto && world.max(census.cards) == 0) {
    if (census.is_fault) job.console().notice("computing on the CPU, because " + census.why_none);
    return std::nullopt;
  }

  // A launcher that gives each rank its own CUDA_VISIBLE_DEVICES leaves one card to choose from.
  const int place_on_node = world.split_by_node().rank();
  Card card;
  together(world, [&] {
    if (census.cards == 0 && choice == DeviceChoice::Cuda)
      throw InputError(R"(device is "cuda", but {}. Set device to "cpu" or "auto".)", census.why_none);
    if (census.cards == 0) {
      throw InputError(R"(other ranks have a GPU, but here {}. Give each rank one, or set device to "cpu".)",
                       census.why_none);
    }
    card = accelerator()->open(place_on_node % census.cards);
  });
  return card;
}

}  // namespace baton
