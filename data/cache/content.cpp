#include "data/cache/content.h"

#include <chrono>

#include "base/checksum.h"
#include "base/units.h"
#include "data/formats/file_name.h"
#include "data/io/meter.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

std::chrono::nanoseconds since_epoch(const timespec& time) { return time.tv_sec * 1s + time.tv_nsec * 1ns; }

// File times advance in ticks. A file that was changed during the present tick could change again and keep
// the same time.
bool is_settled(const struct stat& status) {
  const auto age = std::chrono::system_clock::now().time_since_epoch() - since_epoch(status.st_ctim);
  return std::chrono::abs(age) > (status.st_ctim.tv_nsec == 0 ? 2000ms : 20ms);
}

}  // namespace

FileStamps::FileStamps(std::span<const InputFile> files, int64_t most_bytes) {
  Checksum paths;
  Checksum stamps;
  std::error_code ignored;
  paths.add_fields(files.front().path.is_absolute() ? "" : std::filesystem::current_path(ignored).native());
  for (const InputFile& file : files) {
    struct stat status{};
    if (stat(file.path.c_str(), &status) != 0) refuse_read(file.path);
    if (!S_ISREG(status.st_mode)) {
      throw InputError("{} is a pipe or a device, which cannot be read twice. Save its data to a file.",
                       file.path.string());
    }
    if (!files_.empty() && bytes_ + status.st_size > most_bytes) break;
    files_ = files.first(files_.size() + 1);
    bytes_ += status.st_size;
    settled_ = settled_ && is_settled(status);
    paths.add_fields(file.path.native(), static_cast<int64_t>(name_hint(file.path.native())),
                     file.discovered);
    stamps.add_fields(status.st_size, static_cast<int64_t>(status.st_ino));
    stamps.add_fields(since_epoch(status.st_mtim).count(), since_epoch(status.st_ctim).count());
  }
  paths_hash_ = paths.text128();
  stamps_hash_ = stamps.text128();
}

std::string FileStamps::label() const {
  const std::string first = files_.front().path.string();
  return files_.size() == 1 ? first : first + " and " + plural(std::ssize(files_) - 1, "more file");
}

std::string FileStamps::content_hash(Cache& cache, const DataObserver& observer) const {
  const std::string memo_name = paths_hash_ + ".hash";
  const auto memo = [&](const std::string& hash) {
    return fmt::format("{} {}\n", hash, Checksum().add_fields(hash, stamps_hash_).text128());
  };
  for (const std::string& text : cache.recall(memo_name)) {
    if (std::string hash = text.substr(0, text.find(' ')); text == memo(hash)) return hash;
  }

  Meter meter(observer, "hashing " + label(), bytes_);
  Checksum content;
  for (const InputFile& file : files_) {
    FileStream stream(file.path, [&](int64_t bytes) { meter.advance(bytes); });
    Checksum bytes;
    for (std::string_view block; !(block = stream.next()).empty();) bytes.add(block);
    content.add_fields(bytes.text128(), static_cast<int64_t>(name_hint(file.path.native())), file.discovered);
  }
  check_unchanged();
  if (settled_) cache.remember(memo_name, memo(content.text128()));
  return content.text128();
}

void FileStamps::check_unchanged() const {
  if (FileStamps(files_, bytes_).stamps_hash_ == stamps_hash_) return;
  throw InputError("{} changed while being read. Start again when nothing is writing there.", label());
}

}  // namespace baton
