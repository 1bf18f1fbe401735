#include "launcher/cli/verify/scratch_folder.h"

#include <random>

#include "base/files.h"
#include "engine/comm/failure.h"
#include "engine/run/checkpoint_search.h"

namespace baton {

ScratchFolder::ScratchFolder(const Communicator& world) : is_owner_(world.is_first()) {
  path_ = on_first(world, [] {
    const std::filesystem::path path = unused_path(std::filesystem::temp_directory_path(), "baton-verify-",
                                                   fmt::format("{:08x}", std::random_device()()));
    make_folders(path);
    return std::filesystem::absolute(path).string();
  });
  try {
    require_shared(path_, world);
  } catch (const AgreedExit&) {
    if (is_owner_) try_remove_tree(path_);
    throw AgreedExit(
        {ExitStatus::BadInput,
         "the run changed its settings at a checkpoint that has been pruned, so the replay has to "
         "save that again. Set TMPDIR to a folder that all nodes share."});
  }
}

ScratchFolder::~ScratchFolder() {
  if (is_owner_) try_remove_tree(path_);
}

}  // namespace baton
