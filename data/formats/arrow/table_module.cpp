// Reads a Parquet or Arrow IPC file one batch of rows at a time, on the calling thread.

#include "data/formats/arrow/table_module.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>
#include <fcntl.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/file_reader.h>

#include <algorithm>

#include "data/formats/arrow/row_writer.h"

namespace baton {
namespace {

using arrow::Status;

constexpr int kMaxTypeDepth = 64;
constexpr int64_t kBatchBytes = 4 << 20;
constexpr int64_t kMaxBatchRows =
    256;  // A file's own figure for its size leaves out what a dictionary repeats.
constexpr int64_t kColumnBufferBytes = 1 << 18;

// What the values of a column are made of.
struct ColumnContent {
  bool has_strings = false;
  bool has_binary = false;
  bool is_nested = false;
  bool is_too_deep = false;

  void add(const arrow::DataType& type, int depth = 0) {
    const arrow::Type::type id = type.id();
    if (depth > kMaxTypeDepth) {
      is_too_deep = true;
    } else if (id == arrow::Type::EXTENSION) {
      add(*static_cast<const arrow::ExtensionType&>(type).storage_type(), depth + 1);
    } else if (id == arrow::Type::DICTIONARY) {
      add(*static_cast<const arrow::DictionaryType&>(type).value_type(), depth + 1);
    } else {
      has_strings |= arrow::is_string(id) || id == arrow::Type::STRING_VIEW;
      has_binary |=
          arrow::is_binary(id) || id == arrow::Type::BINARY_VIEW || id == arrow::Type::FIXED_SIZE_BINARY;
      is_nested |= type.num_fields() > 0;
      for (const auto& child : type.fields()) add(*child->type(), depth + 1);
    }
  }
};

void add_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const parquet::arrow::SchemaField& child : field.children) add_leaves(child, leaves);
}

class TableReader {
 public:
  explicit TableReader(const TableRequest& request) : request_(request), writer_(request.row_bytes) {}

  Status read() {
    // Arrow closes the descriptor that it is given.
    ARROW_ASSIGN_OR_RAISE(file_,
                          arrow::io::ReadableFile::Open(fcntl(request_.descriptor, F_DUPFD_CLOEXEC, 0)));
    options_.use_threads = false;
    if (request_.format == TableFormat::Parquet) return read_parquet();
    return request_.format == TableFormat::ArrowFile ? read_arrow_file() : read_arrow_stream();
  }

 private:
  Status choose_columns(std::shared_ptr<arrow::Schema> schema) {
    schema_ = std::move(schema);
    for (int i = 0; i < schema_->num_fields(); ++i) {
      const arrow::Field& column = *schema_->field(i);
      ColumnContent content;
      content.add(*column.type());
      if (content.is_too_deep)
        return Status::NotImplemented("a column nests more than ", kMaxTypeDepth, " levels deep");
      const bool is_plain = !content.has_binary && (content.has_strings || !content.is_nested);
      if (is_plain || request_.is_field(column.name())) chosen_.push_back(i);
    }
    if (chosen_.empty() && schema_->num_fields() > 0) chosen_ = {0};  // To Arrow, none means all.
    options_.included_fields = chosen_;
    return Status::OK();
  }

  // `batch` has the chosen columns.
  Status add_rows(const arrow::RecordBatch& batch) {
    ARROW_RETURN_NOT_OK(batch.ValidateFull());  // Arrow itself trusts the offsets in a file.
    const arrow::ArrayVector& arrays = batch.columns();
    std::vector<const arrow::Array*> columns(schema_->num_fields());
    for (size_t i = 0; i < chosen_.size(); ++i) columns[chosen_[i]] = arrays.at(i).get();
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      writer_.begin_row();
      for (int i = 0; i < schema_->num_fields(); ++i)
        writer_.add_cell(schema_->field(i)->name(), columns[i], row);
      request_.add_row(writer_.end_row());
    }
    rows_ += batch.num_rows();
    return Status::OK();
  }

  void report(int64_t done, int64_t total) const {
    request_.progress(static_cast<double>(done) / static_cast<double>(std::max<int64_t>({done, total, 1})));
  }

  // By default, the library would hold each row group whole, which can be gigabytes.
  arrow::Result<std::unique_ptr<parquet::arrow::FileReader>> open_parquet() const {
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_buffer_size(kColumnBufferBytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_arrow_extensions_enabled(true);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(file_, pages));
    return builder.properties(batches)->Build();
  }

  Status read_parquet() {
    ARROW_ASSIGN_OR_RAISE(const auto reader, open_parquet());
    std::shared_ptr<arrow::Schema> schema;
    ARROW_RETURN_NOT_OK(reader->GetSchema(&schema));
    ARROW_RETURN_NOT_OK(choose_columns(schema));
    std::vector<int> leaves;
    for (const int column : chosen_) add_leaves(reader->manifest().schema_fields.at(column), leaves);

    const std::shared_ptr<parquet::FileMetaData> footer = reader->parquet_reader()->metadata();
    for (int group = 0; group < footer->num_row_groups(); ++group) {
      const auto sizes = footer->RowGroup(group);
      const int64_t row_bytes =
          std::max<int64_t>(sizes->total_byte_size() / std::max<int64_t>(sizes->num_rows(), 1), 1);
      reader->set_batch_size(std::clamp<int64_t>(kBatchBytes / row_bytes, 1, kMaxBatchRows));
      ARROW_ASSIGN_OR_RAISE(const auto batches, reader->GetRecordBatchReader({group}, leaves));
      for (const auto& batch : *batches) {
        ARROW_RETURN_NOT_OK(batch.status());
        ARROW_RETURN_NOT_OK(add_rows(**batch));
        report(rows_, footer->num_rows());
      }
    }
    if (rows_ == footer->num_rows()) return Status::OK();
    return Status::Invalid("it gives ", rows_, " rows, and its footer counts ", footer->num_rows());
  }

  Status read_arrow_file() {
    ARROW_ASSIGN_OR_RAISE(auto reader, arrow::ipc::RecordBatchFileReader::Open(file_, options_));
    ARROW_RETURN_NOT_OK(choose_columns(reader->schema()));
    ARROW_ASSIGN_OR_RAISE(reader, arrow::ipc::RecordBatchFileReader::Open(file_, options_));
    for (int i = 0; i < reader->num_record_batches(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const auto batch, reader->ReadRecordBatch(i));
      ARROW_RETURN_NOT_OK(add_rows(*batch));
      report(i + 1, reader->num_record_batches());
    }
    return Status::OK();
  }

  Status read_arrow_stream() {
    ARROW_ASSIGN_OR_RAISE(const int64_t size, file_->GetSize());
    ARROW_ASSIGN_OR_RAISE(auto reader, arrow::ipc::RecordBatchStreamReader::Open(file_, options_));
    ARROW_RETURN_NOT_OK(choose_columns(reader->schema()));
    ARROW_RETURN_NOT_OK(file_->Seek(0));
    ARROW_ASSIGN_OR_RAISE(reader, arrow::ipc::RecordBatchStreamReader::Open(file_, options_));
    int64_t position = 0;
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const int64_t before, file_->Tell());
      ARROW_ASSIGN_OR_RAISE(const auto batch, reader->Next());
      ARROW_ASSIGN_OR_RAISE(position, file_->Tell());
      // To Arrow, a stream that is cut between two batches is only a shorter one.
      if (position == before) return Status::Invalid("it has no end mark");
      if (batch == nullptr) break;
      ARROW_RETURN_NOT_OK(add_rows(*batch));
      report(position, size);
    }
    return position == size ? Status::OK() : Status::Invalid(size - position, " bytes follow its end mark");
  }

  const TableRequest& request_;
  RowWriter writer_;
  std::shared_ptr<arrow::io::ReadableFile> file_;
  arrow::ipc::IpcReadOptions options_ = arrow::ipc::IpcReadOptions::Defaults();
  std::shared_ptr<arrow::Schema> schema_;
  std::vector<int> chosen_;
  int64_t rows_ = 0;
};

}  // namespace
}  // namespace baton

void baton_read_table_1(const baton::TableRequest& request, baton::TableFailure& failure) {
  using Kind = baton::TableFailure::Kind;
  arrow::util::InitializeUTF8();
  try {
    const arrow::Status status = baton::TableReader(request).read();
    if (status.ok()) return;
    failure = {status.IsOutOfMemory()      ? Kind::OutOfMemory
               : status.IsNotImplemented() ? Kind::Unsupported
                                           : Kind::Damaged,
               status.message()};
  } catch (const parquet::ParquetException& error) {
    failure = {Kind::Damaged, error.what()};
  }
}
