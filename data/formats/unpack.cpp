// Takes the layers of compression and archiving off a file, one at a time. libarchive recognises and reads
// them, except for gzip and zstd: gzip_stream.h and zstd_stream.h say what it lacks there.

#include "data/formats/unpack.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <exception>

#include "base/wording.h"
#include "data/formats/file_name.h"
#include "data/formats/gzip_stream.h"
#include "data/formats/tfrecord.h"
#include "data/formats/zstd_stream.h"

namespace baton {
namespace {

constexpr int kMaxLayers = 8;
constexpr size_t kTarBlock = 512;

using Archive = std::unique_ptr<archive, decltype(&archive_read_free)>;

// Stream is a single file, which libarchive decompresses if it finds xz, bzip2 or lz4.
enum class Container { Tar, Zip, Stream };

// Asks libarchive whether a file that begins with `head` is in the format that `support` enables.
bool is_in_format(int (*support)(archive*), std::string_view head) {
  const Archive probe(archive_read_new(), archive_read_free);
  support(probe.get());
  return archive_read_open_memory(probe.get(), head.data(), head.size()) == ARCHIVE_OK;
}

bool is_tar(std::string_view head, std::string_view name) {
  // libarchive would take any file that begins with a block of zeros for an empty tar file.
  if (!head.starts_with('\0') && is_in_format(archive_read_support_format_tar, head)) return true;
  // A file that is only named as a tar file is an empty or a damaged one, unless it is plain text.
  const bool is_text = head.size() == kTarBlock && head.find('\0') == std::string_view::npos;
  return name_hint(name) == NameHint::Tar && !is_text;
}

// libarchive drops a member's name if the thread's locale cannot spell it.
class Utf8Locale {
 public:
  Utf8Locale() : locale_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), previous_(uselocale(locale_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(previous_);
    if (locale_ != nullptr) freelocale(locale_);
  }

 private:
  locale_t locale_;
  locale_t previous_;
};

// One layer read by libarchive. As a stream, it gives the bytes of the current entry.
class ArchiveReader final : public ByteStream {
 public:
  ArchiveReader(ByteStream& source, Container container, std::string name)
      : source_(source), container_(container), name_(std::move(name)) {
    archive* reader = archive_.get();
    if (container == Container::Zip) {
      support_zip();
    } else if (container == Container::Tar) {
      archive_read_support_format_tar(reader);
      archive_read_set_format_option(reader, "tar", "read_concatenated_archives", "1");
    } else {
      archive_read_support_filter_xz(reader);
      archive_read_support_filter_bzip2(reader);
      archive_read_support_filter_lz4(reader);
      archive_read_support_format_raw(reader);
      archive_read_support_format_empty(reader);
    }
    if (archive_read_open(reader, this, nullptr, read_source, nullptr) != ARCHIVE_OK) fail();
  }

  // The source itself counts as one filter.
  bool decompresses() const { return archive_filter_count(archive_.get()) > 1; }

  // Null after the last.
  archive_entry* next_entry() {
    forget_peeked();
    const Utf8Locale locale;
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    in_entry_ = status == ARCHIVE_OK || status == ARCHIVE_WARN;  // Warnings are about names and owners.
    if (failure_ || (!in_entry_ && status != ARCHIVE_EOF)) fail();
    if (in_entry_) return entry;
    const int64_t trailer =
        archive_filter_bytes(archive_.get(), 0) - archive_read_header_position(archive_.get());
    if (container_ == Container::Tar && trailer < int64_t{kTarBlock})
      refuse_damaged(name_, "it has no end mark");
    return nullptr;
  }

 private:
  // A zip file's directory is at its end, and only that shows that no member is missing.
  void support_zip() {
    const auto* file = dynamic_cast<FileStream*>(&source_);
    if (file == nullptr || !file->seekable()) {
      archive_read_support_format_zip_streamable(archive_.get());
      return;
    }
    archive_read_support_format_zip_seekable(archive_.get());
    archive_read_set_seek_callback(archive_.get(), [](archive*, void* self, la_int64_t offset, int whence) {
      return guarded(
          self, [&](ByteStream& source) { return static_cast<FileStream&>(source).seek(offset, whence); });
    });
  }

  static la_ssize_t read_source(archive*, void* self, const void** data) {
    return guarded(self, [&](ByteStream& source) {
      const std::string_view block = source.next();
      *data = block.data();
      return std::ssize(block);
    });
  }

  // Exceptions must not pass through C.
  static la_int64_t guarded(void* self, const std::function<int64_t(ByteStream&)>& action) {
    auto& reader = *static_cast<ArchiveReader*>(self);
    try {
      return action(reader.source_);
    } catch (...) {
      if (!reader.failure_) reader.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  [[noreturn]] void fail() const {
    if (failure_) std::rethrow_exception(failure_);
    const char* cause = archive_error_string(archive_.get());
    refuse_damaged(name_, cause != nullptr ? cause : "it ends early");
  }

  std::string_view fetch() override {
    if (!in_entry_) return {};
    const la_ssize_t size = archive_read_data(archive_.get(), buffer_.get(), kBlockBytes);
    if (size < 0 || failure_) fail();
    in_entry_ = size > 0;
    return {buffer_.get(), static_cast<size_t>(size)};
  }

  ByteStream& source_;
  Container container_;
  std::string name_;
  std::exception_ptr failure_;
  bool in_entry_ = false;
  std::unique_ptr<char[]> buffer_ = std::make_unique_for_overwrite<char[]>(kBlockBytes);
  Archive archive_{archive_read_new(), archive_read_free};
};

// What a download tool saves when a server asks for a login or reports an error.
bool is_web_page(std::string_view head) {
  const std::string start = lower_case(first_line(head));
  return start.starts_with("<!doctype html") || start.starts_with("<html") ||
         (start.starts_with("<?xml") && head.find("<Error>") != std::string_view::npos);
}

bool leaves_archive(archive_entry* entry, const std::filesystem::path& path) {
  const char* link = archive_entry_symlink(entry);
  if (link == nullptr) return false;
  const std::filesystem::path target = (path.parent_path() / link).lexically_normal();
  return target.is_absolute() || target.native().starts_with("../");
}

void open_layers(const Member& outer, int depth, bool decompressed, const UnpackObserver& observer);

void open_entries(ArchiveReader& reader, const Member& outer, int depth, const UnpackObserver& observer) {
  while (archive_entry* entry = reader.next_entry()) {
    observer.count(0);
    const char* spelt = archive_entry_pathname(entry);
    const std::string_view path = spelt != nullptr ? spelt : "?";
    if (archive_entry_filetype(entry) == AE_IFDIR || is_hidden(path)) continue;
    std::string name = fmt::format("{}/{}", outer.name, path);
    for (char& c : name) c = static_cast<unsigned char>(c) < ' ' ? '?' : c;  // It may reach a terminal.
    if (archive_entry_is_encrypted(entry) != 0) throw InputError("{} is encrypted. Unpack it first.", name);
    if (leaves_archive(entry, path)) {
      observer.skip(name,
                    {"a link to a file outside its archive", named_as_data(path), "Pack the file itself"});
    } else if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr) {
      observer.skip(name, {.what = "a link or a special file", .is_data = false});
    } else {
      open_layers({name, reader, true}, depth, false, observer);
    }
  }
}

// For a file that is named as compressed, but in which no compression was found.
void check_uncompressed(const Member& member, const UnpackObserver& observer) {
  constexpr size_t kLongestHeader = 14;  // libarchive needs this much to recognise bzip2.
  if (member.bytes.peek(kLongestHeader).size() < kLongestHeader)
    refuse_damaged(member.name, "it has no header");
  if (is_web_page(member.bytes.peek(kTarBlock))) refuse_damaged(member.name, "it is a web page");
  observer.notify(member.name + " is not compressed, despite its name, and is read as it is.");
}

void open_layers(const Member& outer, int depth, bool decompressed, const UnpackObserver& observer) {
  if (known_foreign_format({}, outer.name)) return observer.visit(outer);  // Not to be opened as a zip file.
  const auto deeper = [&] {
    if (depth < kMaxLayers) return depth + 1;
    throw InputError("{} lies under more than {} layers of archives and compression.", outer.name,
                     kMaxLayers);
  };
  const auto open_decompressed = [&](ByteStream& bytes) {
    open_layers({outer.name, bytes, outer.in_archive}, deeper(), true, observer);
  };
  const auto visit_plain = [&](ByteStream& bytes) {
    const Member member{outer.name, bytes, outer.in_archive, outer.is_plain_file};
    if (!decompressed && named_as_packed(outer.name)) check_uncompressed(member, observer);
    observer.visit(member);
  };

  const std::string_view head = outer.bytes.peek(kTarBlock);
  if (begins_with_tfrecord(head))
    return visit_plain(outer.bytes);  // Its length can look like a magic number.
  if (is_gzip(head)) return open_decompressed(*gzip_stream(outer.bytes, outer.name));
  if (is_zstd(head)) return open_decompressed(*zstd_stream(outer.bytes, outer.name));
  const auto open_archive = [&](ByteStream& bytes, Container container) {
    ArchiveReader entries(bytes, container, outer.name);
    open_entries(entries, outer, deeper(), observer);
  };
  if (is_in_format(archive_read_support_format_zip_streamable, head))
    return open_archive(outer.bytes, Container::Zip);

  ArchiveReader stream(outer.bytes, Container::Stream, outer.name);
  stream.next_entry();
  if (stream.decompresses()) return open_decompressed(stream);
  if (is_tar(stream.peek(kTarBlock), outer.name)) return open_archive(stream, Container::Tar);
  visit_plain(stream);
}

}  // namespace

void unpack(const std::filesystem::path& path, const UnpackObserver& observer) {
  FileStream file(path, observer.count);
  open_layers({path.string(), file, false, file.seekable()}, 0, false, observer);
}

}  // namespace baton
