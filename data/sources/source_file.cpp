#include "data/sources/source_file.h"

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/units.h"
#include "base/wording.h"
#include "data/formats/token_shard.h"
#include "data/sources/splits.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// The file `prefix` + `extension` in either case, or an empty path.
fs::path with_extension(const fs::path& prefix, std::string_view lower, std::string_view upper) {
  for (const std::string_view extension : {lower, upper}) {
    std::error_code ignored;
    if (fs::path file = prefix.string().append(extension); fs::exists(file, ignored)) return file;
  }
  return {};
}

fs::path index_of(const fs::path& prefix) { return with_extension(prefix, ".idx", ".IDX"); }
fs::path bin_of(const fs::path& prefix) { return with_extension(prefix, ".bin", ".BIN"); }
fs::path prefix_of(fs::path file) { return file.replace_extension(); }

bool is_lone_bin(const fs::path& file) {
  return lower_case(file.extension().native()) == ".bin" && index_of(prefix_of(file)).empty();
}

// What the start of a .bin file with no index says about it.
struct LoneBin {
  explicit LoneBin(const fs::path& path) {
    if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return;
    const PosixReader file(path);
    const std::string head = file.read_text(0, std::min<int64_t>(file.size(), 1 << 14));
    refuse_lfs_pointer(head, path.native());
    has_header = is_llmc_shard(head);
    objection = has_header ? std::nullopt : why_not_bare_ids(head, file.size(), path.native());
  }

  bool has_header = false;
  std::optional<std::string_view> objection = "it is not a regular file";
};

// Nothing tells such a file from a Megatron .bin of uint16 whose index has been lost.
void notify_bare_ids(const fs::path& first, int64_t more, const Notify& notify) {
  notify(fmt::format(
      "{} read as bare uint16 token ids, as nanoGPT writes them. If Megatron wrote it, put {}.idx beside it.",
      first.string() + (more > 0 ? " and " + plural(more, "more file") + " are" : " is"),
      prefix_of(first).filename().string()));
}

SourceFile file_or_pair(const InputFile& file) {
  const std::string extension = lower_case(file.path.extension().native());
  if (extension != ".idx" && extension != ".bin") return {file};
  SourceFile pair = pair_with_prefix(prefix_of(file.path), /*needs_index=*/false).value_or(SourceFile{file});
  pair.input.discovered = file.discovered;
  return pair;
}

}  // namespace

std::optional<SourceFile> pair_with_prefix(const fs::path& prefix, bool needs_index) {
  SourceFile pair{{index_of(prefix)}, bin_of(prefix)};
  if (pair.input.path.empty() && (needs_index || pair.bin.empty())) return std::nullopt;
  if (pair.bin.empty())
    throw InputError("{} is half of a Megatron dataset: {}.bin is missing.", pair.input.path.string(),
                     prefix.string());
  if (pair.input.path.empty()) {
    throw InputError(
        "{} is half of a Megatron dataset: {}.idx is missing. If llm.c or nanoGPT wrote it, give its whole "
        "name.",
        pair.bin.string(), prefix.string());
  }
  return pair;
}

SourceFile named_file(const fs::path& path, const Notify& notify) {
  if (!is_lone_bin(path)) return file_or_pair({path});
  const LoneBin bin(path);
  if (bin.objection) {
    throw InputError(
        "{} is not a shard of llm.c, and cannot be nanoGPT's bare uint16 ids, since {}. If it is half of a "
        "Megatron dataset, {}.idx is missing.",
        path.string(), *bin.objection, prefix_of(path).string());
  }
  if (!bin.has_header) notify_bare_ids(path, 0, notify);
  return {{path}, path};
}

std::vector<SourceFile> found_files(std::span<const std::string> paths, std::string_view source,
                                    const Notify& notify) {
  const bool are_all_lone = std::ranges::all_of(paths, is_lone_bin);
  const bool asks_for_bins = lower_case(source).ends_with(".bin");
  std::vector<SourceFile> files;
  std::set<fs::path> pairs;
  std::vector<fs::path> bare;
  for (const std::string& name : paths) {
    const fs::path path = name;
    if (!is_lone_bin(path)) {
      SourceFile file = file_or_pair({path, true});
      if (file.bin.empty() || pairs.insert(file.bin).second) files.push_back(std::move(file));
      continue;
    }
    const LoneBin bin(path);
    const bool is_bare = !bin.has_header && !bin.objection && are_all_lone &&
                         (asks_for_bins || role_of(path.filename().native()) != SplitRole::None);
    if (is_bare) bare.push_back(path);
    files.push_back({{path, true}, is_bare || bin.has_header ? path : fs::path()});
  }
  if (!bare.empty()) notify_bare_ids(bare.front(), std::ssize(bare) - 1, notify);
  return files;
}

}  // namespace baton
