// Tokenizes files in parallel. The calling thread reads each file and cuts it into chunks that can be
// tokenized independently. A pool of threads encodes them, and the results are passed on in the files' order,
// so the tokens do not depend on the number of threads.

#include "data/encode.h"

#include <sched.h>

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "data/formats/tfrecord.h"

namespace baton {
namespace {

constexpr size_t kChunksAheadPerCore = 4;
constexpr size_t kBytesAheadPerCore = size_t{4} << 20;

size_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

// Encodes chunks. Each thread has its own.
class ChunkEncoder {
 public:
  explicit ChunkEncoder(const Encoding& encoding)
      : encoding_(encoding), encoder_(encoding.tokenizer.encoder()), parser_(encoding.fields) {}

  EncodedChunk encode(const FileChunk& chunk) {
    out_ = {.is_text = chunk.format != Format::TfRecord};
    if (chunk.format == Format::Text) {
      if (chunk.first == 1) begin_document();
      chunk.first == 1 ? encoder_->encode(chunk.bytes, out_.tokens)
                       : encoder_->encode_rest(chunk.bytes, out_.tokens);
      if (chunk.last) end_document();
    } else if (chunk.format == Format::Jsonl) {
      chunk.for_each_record([&](std::string_view line) { add_line(line); });
    } else {
      chunk.for_each_record([&](std::string_view record) { add_tfrecord(record); });
    }
    summarize();
    check_token(out_.largest, encoding_.vocab_size, chunk.name);
    return std::move(out_);
  }

 private:
  void begin_document() { out_.document_starts.push_back(std::ssize(out_.tokens)); }

  // Adds text that the model reads but is not trained to predict.
  void add_masked(std::string_view text) {
    const int64_t begin = std::ssize(out_.tokens);
    if (!text.empty()) encoder_->encode(text, out_.tokens);
    if (std::ssize(out_.tokens) > begin) out_.masked.push_back({begin, std::ssize(out_.tokens)});
  }

  void end_document() {
    if (encoding_.end_of_text) out_.tokens.push_back(*encoding_.end_of_text);
  }

  void add_line(std::string_view line) {
    const std::optional<TextRecord> record = parser_.parse(line);
    if (!record) return;
    begin_document();
    add_masked(record->prompt);
    encoder_->encode(record->text, out_.tokens);
    end_document();
  }

  // A record holds packed documents, and need not continue the record before it.
  void add_tfrecord(std::string_view record) {
    ids_.clear();
    read_example(tfrecord_payload(record), encoding_.fields.text, ids_);
    bool at_boundary = true;
    for (const int64_t id : ids_) {
      check_token(id, encoding_.vocab_size, "it");
      if (at_boundary) begin_document();
      out_.tokens.push_back(static_cast<Token>(id));
      at_boundary = id == encoding_.end_of_text;
    }
  }

  void summarize() {
    TokenDigest digest;
    Token largest = 0;
    int64_t at = 0;
    const auto add_until = [&](int64_t end, bool counted) {
      for (; at < end; ++at) {
        digest.add(out_.tokens[at], counted);
        largest = std::max(largest, out_.tokens[at]);
      }
    };
    for (const TokenSpan& span : out_.masked) {
      add_until(span.begin, true);
      add_until(span.end, false);
    }
    add_until(std::ssize(out_.tokens), true);
    out_.digest = digest;
    out_.largest = largest;
  }

  const Encoding& encoding_;
  std::unique_ptr<Encoder> encoder_;
  JsonlParser parser_;
  std::vector<int64_t> ids_;
  EncodedChunk out_;
};

// A pool that starts another thread whenever work is waiting. Destroying it drops the work that has not
// begun.
class EncoderPool {
 public:
  EncoderPool(const Encoding& encoding, size_t most_threads)
      : encoding_(encoding), most_threads_(most_threads) {}

  std::future<EncodedChunk> submit(FileChunk chunk) {
    Task task([this, work = std::move(chunk)](std::optional<ChunkEncoder>& encoder) {
      if (!encoder) encoder.emplace(encoding_);  // Here, so that a failure reaches the future.
      return encoder->encode(work);
    });
    std::future<EncodedChunk> result = task.get_future();
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    if (tasks_.size() > idle_ && threads_.size() < most_threads_) {
      threads_.emplace_back([this](const std::stop_token& stop) { serve(stop); });
    }
    submitted_.notify_one();
    return result;
  }

 private:
  using Task = std::packaged_task<EncodedChunk(std::optional<ChunkEncoder>&)>;

  void serve(const std::stop_token& stop) {
    std::optional<ChunkEncoder> encoder;
    while (true) {
      std::unique_lock lock(mutex_);
      ++idle_;
      submitted_.wait(lock, stop, [&] { return !tasks_.empty(); });
      --idle_;
      if (stop.stop_requested()) return;
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task(encoder);
    }
  }

  const Encoding& encoding_;
  size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable_any submitted_;
  std::deque<Task> tasks_;
  size_t idle_ = 0;
  std::vector<std::jthread> threads_;  // Last, so that they stop before the rest goes.
};

}  // namespace

void encode_files(std::span<const InputFile> files, const Encoding& encoding, Meter& meter,
                  const std::function<void(const EncodedChunk&)>& emit,
                  const std::function<void(FileNote)>& note) {
  const size_t cores = usable_cores();
  EncoderPool pool(encoding, cores);
  struct Pending {
    std::future<EncodedChunk> result;
    size_t bytes;
    int64_t file;
  };
  std::deque<Pending> ahead;
  size_t bytes_ahead = 0;
  const auto emit_oldest = [&] {
    EncodedChunk chunk = ahead.front().result.get();
    chunk.file = ahead.front().file;
    emit(chunk);
    bytes_ahead -= ahead.front().bytes;
    ahead.pop_front();
    meter.advance(0);
  };
  const auto submit = [&](FileChunk chunk, int64_t file) {
    const size_t bytes = chunk.bytes.size();
    ahead.push_back({pool.submit(std::move(chunk)), bytes, file});
    bytes_ahead += bytes;
    while (ahead.size() > kChunksAheadPerCore * cores || bytes_ahead > kBytesAheadPerCore * cores)
      emit_oldest();
  };
  for (int64_t i = 0; i < std::ssize(files); ++i) {
    const ChunkReader reader{
        .fields = encoding.fields,
        .unreadable = encoding.unreadable,
        .safe_cut = [&](std::string_view text) { return encoding.tokenizer.safe_cut(text); },
        .emit = [&](FileChunk chunk) { submit(std::move(chunk), i); },
        .notify = [&](const std::string& line) { note({i, line.substr(files[i].path.native().size())}); },
        .count = [&](int64_t bytes) { meter.advance(bytes); }};
    reader.read(files[i]);
  }
  while (!ahead.empty()) emit_oldest();
}

}  // namespace baton
