#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "base/error.h"
#include "data/formats/byte_stream.h"
#include "data/formats/foreign.h"

namespace baton {

// A file with all compression and archives taken off.
struct Member {
  const std::string& name;  // "corpus.tar/part/a.jsonl.zst"
  ByteStream& bytes;
  bool in_archive;
  bool is_plain_file = false;  // `name` is a regular file with just these bytes.
};

struct UnpackObserver {
  std::function<void(const Member&)> visit;
  std::function<void(const std::string& name, const ForeignFormat&)> skip;  // For a member that has no bytes.
  Notify notify;  // Each line begins with the file's path.
  ByteCounter count;
};

// Visits the file itself, or each file inside it in the archive's own order. A layer is recognised by its
// content, whatever its name. Throws InputError if one is damaged or truncated.
void unpack(const std::filesystem::path& path, const UnpackObserver& observer);

}  // namespace baton
