#include "data/formats/table.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/printable.h"
#include "data/formats/field_names.h"
#include "data/formats/gzip_stream.h"
#include "data/formats/record_batcher.h"

namespace baton {
namespace {

// The loader finds it along the program's run path, which cmake/tables.cmake extends. It is never closed.
auto* load_table_module(const std::string& name, TableFormat format) {
  void* module = dlopen("libbaton_tables.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? dlsym(module, "baton_read_table_1") : nullptr;
  if (entry != nullptr) return reinterpret_cast<decltype(baton_read_table_1)*>(entry);
  throw InputError(
      "{} is {} file, and the library that reads tables cannot be loaded ({}). If Baton came from its wheel, "
      "run `pip install 'baton-train[tables]'`, which brings the right release of pyarrow. Otherwise build "
      "Baton with Arrow C++ (libparquet) installed, or save the data as JSONL.",
      name, format == TableFormat::Parquet ? "a Parquet" : "an Arrow", dlerror());
}

// The copy has no name, so it cannot be left behind.
OpenFile temporary_copy(const Member& member) {
  constexpr std::string_view kAdvice = "Unpack the table, or set TMPDIR to a folder with room for it.";
  const char* chosen = std::getenv("TMPDIR");
  const std::filesystem::path folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string path = folder / "baton-table-XXXXXX";
  const int made = mkstemp(path.data());
  std::optional<OpenFile> copy = made >= 0 ? OpenFile::try_open(path, O_RDWR, kAdvice) : std::nullopt;
  if (!copy) throw Error("{}", describe_failure("write in", folder, errno, kAdvice));
  unlink(path.c_str());
  close(made);
  for (std::string_view block; !(block = member.bytes.next()).empty();) copy->write(block);
  copy->seek(0, SEEK_SET);
  return *copy;
}

[[noreturn]] void refuse_table(const std::string& name, const TableFailure& failure, int64_t rows) {
  std::string cause = printable(failure.cause.substr(0, std::min<size_t>(failure.cause.find('\n'), 200)));
  cause.resize(cause.find_last_not_of(". ") + 1);
  if (rows > 0) cause = fmt::format("after row {}: {}", rows, cause);
  if (failure.kind == TableFailure::Kind::Damaged) refuse_damaged(name, cause);
  if (failure.kind == TableFailure::Kind::Unsupported)
    throw InputError(
        "{} cannot be read by this build of Arrow ({}). Save it again with pyarrow, or as JSONL.", name,
        cause);
  throw InputError(
      "{} is damaged, or has a batch of rows that is larger than memory ({}). Copy it again, or save it "
      "in smaller batches.",
      name, cause);
}

}  // namespace

std::optional<TableFormat> table_format(std::string_view head) {
  using namespace std::string_view_literals;
  if (head.starts_with("PAR1\x15")) return TableFormat::Parquet;
  if (head.starts_with("ARROW1\0"sv)) return TableFormat::ArrowFile;
  if (head.starts_with("\xFF\xFF\xFF\xFF")) return TableFormat::ArrowStream;
  return std::nullopt;
}

void read_table(const ChunkReader& reader, const Member& member, TableFormat format) {
  const auto read = load_table_module(member.name, format);
  const OpenFile file = member.is_plain_file ? OpenFile(member.name) : temporary_copy(member);
  // The bytes of a copy have been counted as it was made.
  const auto size = static_cast<double>(member.is_plain_file ? file.status().st_size : 0);
  int64_t counted = 0;
  int64_t rows = 0;
  RecordBatcher records(reader, {.name = member.name, .from_table = true});
  const TableRequest request{
      .descriptor = file.descriptor(),
      .format = format,
      .is_field = [&](std::string_view column) { return is_record_field(column, reader.fields); },
      .add_row = [&](std::string_view json) { records.add(json, {"row", ++rows}); },
      .row_bytes = kMaxRecordBytes,
      .progress =
          [&](double share) {
            const auto done = static_cast<int64_t>(share * size);
            reader.count(done - std::exchange(counted, done));
          }};
  TableFailure failure;
  read(request, failure);
  if (failure.kind != TableFailure::Kind::None) refuse_table(member.name, failure, rows);
  records.finish();
}

}  // namespace baton
