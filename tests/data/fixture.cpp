#include "tests/data/fixture.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>

#include "data/samples/order.h"

namespace baton::testing {
namespace {

class BytesWithEnd final : public Tokenizer {
 public:
  explicit BytesWithEnd(Token end) : Tokenizer({.end_tokens = {end}}), end_(end) {}

  std::unique_ptr<Encoder> encoder() const override { return bytes_->encoder(); }
  size_t safe_cut(std::string_view text) const override { return bytes_->safe_cut(text); }
  std::string decode(std::span<const Token> tokens) const override { return bytes_->decode(tokens); }
  int64_t vocab_size() const override { return std::max(256, end_ + 1); }
  std::optional<Token> end_of_text() const override { return end_; }
  std::optional<Token> begin_of_text() const override { return std::nullopt; }
  std::string_view kind() const override { return bytes_->kind(); }
  std::string fingerprint() const override { return std::to_string(end_); }

 private:
  std::shared_ptr<const Tokenizer> bytes_ = byte_tokenizer();
  Token end_;
};

std::string pack(const char* format, const char* filter, const Files& files) {
  size_t size = 1 << 16;
  for (const auto& [name, bytes] : files) size += 2 * bytes.size() + 2048;
  std::string packed(size, '\0');
  archive* writer = archive_write_new();
  EXPECT_EQ(archive_write_set_format_by_name(writer, format), ARCHIVE_OK);
  if (filter != nullptr) archive_write_add_filter_by_name(writer, filter);
  archive_write_set_bytes_in_last_block(writer, 1);
  archive_write_open_memory(writer, packed.data(), packed.size(), &size);
  for (const auto& [name, bytes] : files) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, name.ends_with('/') ? AE_IFDIR | 0755 : AE_IFREG | 0644);
    archive_entry_set_size(entry, std::ssize(bytes));
    archive_write_header(writer, entry);
    archive_write_data(writer, bytes.data(), bytes.size());
    archive_entry_free(entry);
  }
  EXPECT_EQ(archive_write_free(writer), ARCHIVE_OK);
  return packed.substr(0, size);
}

int count_holding(const std::vector<std::string>& lines, std::string_view part) {
  return std::ranges::count_if(lines, [&](const std::string& line) { return line.find(part) != line.npos; });
}

}  // namespace

Sample read_sample(const Dataset& data, int64_t position, int64_t seq_length) {
  Sample sample{Ids(seq_length, -7), Ids(seq_length, -7), std::vector<int32_t>(seq_length, -7)};
  data.sample(position).write_to({sample.inputs, sample.targets, sample.document_starts});
  return sample;
}

std::string random_text(size_t bytes, unsigned seed) {
  std::string text;
  for (uint64_t i = 0; text.size() < bytes; ++i) {
    const uint64_t bits = mix(seed, i);
    for (uint64_t letters = bits >> (40 + bits % 20); letters > 0; letters /= 26) text += 'a' + letters % 26;
    text += bits % 11 == 0 ? "\n" : bits % 13 == 0 ? "é😀 " : " ";
  }
  return text;
}

Ids ids_of(std::string_view bytes) {
  const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
  return {data, data + bytes.size()};
}

std::string compress(const char* filter, const std::string& bytes) {
  return pack("raw", filter, {{"a", bytes}});
}
std::string archive_of(const char* format, const Files& files) { return pack(format, nullptr, files); }

DataTest::DataTest()
    : observer{[this](const std::string& line) { notices.push_back(line); },
               [this](std::string_view activity, int64_t, int64_t) { activities.emplace_back(activity); }} {
  config.data.cache_dir = dir / "cache";
  config.data.isolate_documents = true;
  config.model.seq_length = 4;
}

std::string DataTest::write(const std::string& name, std::string_view bytes) const {
  return dir.write(name, bytes);
}

std::string DataTest::write(const Files& files) const {
  std::string folder = "folder";
  while (std::filesystem::exists(dir / folder)) folder += '+';
  for (const auto& [name, bytes] : files) write(folder + "/" + name, bytes);
  return dir / folder;
}

Corpus DataTest::open(const std::string& train) {
  config.data.train = {{train}};
  return open();
}

Corpus DataTest::open() { return open_corpus(config, *tokenizer, observer); }

Sample DataTest::read_all(const std::string& source) {
  Config whole = config;
  whole.data.validation = {{source}};
  whole.data.packing = Packing::Stream;
  whole.model.seq_length = 1;
  whole.model.seq_length = open_evaluation_data(whole, *tokenizer, observer)->size();
  return read_sample(*open_evaluation_data(whole, *tokenizer, {}), 0, whole.model.seq_length);
}

Ids DataTest::tokens_of(const std::string& source) {
  Sample sample = read_all(source);
  sample.inputs.push_back(sample.targets.back());
  return sample.inputs;
}

std::string DataTest::text_of(const std::string& source) {
  const Ids ids = tokens_of(source);
  return {ids.begin(), ids.end()};
}

void DataTest::use_end_of_text(Token token) { tokenizer = std::make_shared<BytesWithEnd>(token); }

int DataTest::noticed(std::string_view part) const { return count_holding(notices, part); }
int DataTest::reported(std::string_view part) const { return count_holding(activities, part); }

}  // namespace baton::testing
