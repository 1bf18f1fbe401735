#pragma once

#include <filesystem>

#include "engine/comm/communicator.h"

namespace baton {

// A folder under TMPDIR that all ranks see, for as long as this lives. All ranks construct it together.
class ScratchFolder {
 public:
  explicit ScratchFolder(const Communicator& world);
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  bool is_owner_;
  std::filesystem::path path_;
};

}  // namespace baton
