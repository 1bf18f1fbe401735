// TensorBoard's event files: TFRecords that each hold an Event, the protocol buffer of its event.proto.

#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "base/files.h"
#include "base/host.h"
#include "data/formats/little_endian.h"
#include "data/formats/tfrecord.h"
#include "engine/comm/failure.h"
#include "engine/monitor/job_log.h"
#include "engine/monitor/writers/metrics_writer.h"

namespace baton {
namespace {

template <typename Number>
std::string little_endian(Number number) {
  return std::string(bytes_of(&number, 1));
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

// A field of a protocol buffer: its number and wire type, then its value.
std::string proto_field(int id, int64_t value) { return varint(id << 3) + varint(value); }
std::string proto_field(int id, double value) { return varint(id << 3 | 1) + little_endian(value); }
std::string proto_field(int id, const std::string& value) {
  return varint(id << 3 | 2) + varint(value.size()) + value;
}
std::string proto_field(int id, float value) { return varint(id << 3 | 5) + little_endian(value); }

// A running TensorBoard never moves on to the next file if the one that it is reading vanishes. So an earlier
// job's file is only emptied, and the job after this one removes it.
void retire_event_file(const std::filesystem::path& file) {
  if (std::filesystem::file_size(file) == 0) return remove_tree(file);
  std::filesystem::resize_file(file, 0);
}

class TensorBoardWriter : public MetricsWriter {
 public:
  explicit TensorBoardWriter(const std::filesystem::path& folder) {
    constexpr std::string_view kOurs = ".baton";
    for (const std::string& name : list_folder(folder)) {
      if (name.starts_with("events.out.tfevents.") && name.ends_with(kOurs)) retire_event_file(folder / name);
    }
    const double now = unix_time();
    path_ = folder / fmt::format("events.out.tfevents.{:.0f}.{}.{}{}", now, host_name(), ::getpid(), kOurs);
    file_.open(path_, std::ios::binary);
    check();
    write_event(now, 0, proto_field(kFileVersion, "brain.Event:2"));
    // This event makes a running TensorBoard forget what it has read from an earlier job's file.
    write_event(now, 0, proto_field(kSessionLog, proto_field(kStatus, kSessionStart)));
  }

  void write(const TaggedStep& step) override {
    std::string summary;
    for (const auto& [tag, value] : step.values)
      summary +=
          proto_field(kValue, proto_field(kTag, tag) + proto_field(kSimpleValue, static_cast<float>(value)));
    write_event(step.time, step.samples, proto_field(kSummary, summary));
  }

  void flush() override {
    if (!is_taken(path_)) throw WriterFilesGone(path_);
    file_.flush();
    check();
  }

 private:
  // The fields of an Event, a SessionLog, a Summary and its Value.
  static constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;
  static constexpr int kStatus = 1;
  static constexpr int kValue = 1;
  static constexpr int kTag = 1, kSimpleValue = 2;
  static constexpr int64_t kSessionStart = 1;

  void write_event(double time, int64_t samples, const std::string& what) {
    const std::string event = proto_field(kWallTime, time) + proto_field(kStep, samples) + what;
    const std::string length = little_endian<uint64_t>(event.size());
    file_ << length << little_endian(masked_crc32c(length)) << event << little_endian(masked_crc32c(event));
    check();
  }

  void check() const {
    if (!file_) throw Error("{}", describe_failure("write", path_, errno));
  }

  std::filesystem::path path_;
  std::ofstream file_;
};

}  // namespace

std::unique_ptr<MetricsWriter> open_tensorboard(const MonitoredRun& run, const Notify& warn) {
  return std::make_unique<TensorBoardWriter>(
      claim_writer_folder(run, run.config.monitors.tensorboard, "tensorboard", "tfevents", warn));
}

}  // namespace baton
