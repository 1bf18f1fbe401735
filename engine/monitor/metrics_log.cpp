#include "engine/monitor/metrics_log.h"

#include <fmt/ranges.h>

#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <ranges>
#include <string>

#include "checkpointing/files.h"
#include "engine/monitor/printable.h"

namespace baton {
namespace {

uintmax_t bytes_up_to(const std::filesystem::path& path, int64_t last_step) {
  constexpr std::string_view kKey = "\"step\":";
  std::ifstream file(path, std::ios::binary);
  uintmax_t read = 0;
  uintmax_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof();) {
    read += line.size() + 1;
    const size_t key = line.find(kKey);
    if (key == std::string::npos) continue;
    if (std::strtoll(line.c_str() + key + kKey.size(), nullptr, 10) > last_step) break;
    kept = read;
  }
  return kept;
}

}  // namespace

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

std::string json_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : printable(text, /*keep_controls=*/true)) {
    const bool plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\' && c != '<';
    result += plain ? std::string(1, c) : fmt::format("\\u{:04x}", static_cast<int>(c));
  }
  return result + '"';
}

void cut_metrics_log(const std::filesystem::path& path, int64_t last_step) {
  std::error_code error;
  if (is_taken(path)) std::filesystem::resize_file(path, bytes_up_to(path, last_step), error);
  if (error) throw Error("{}", describe_failure("shorten", path, error.value()));
}

// A power cut can leave a part of the first line, or zeros.
bool is_metrics_log(const std::filesystem::path& path) {
  std::string line;
  std::ifstream file(path, std::ios::binary);
  const bool whole = std::getline(file, line).good();
  if (!whole) return line[0] == '\0' || line.starts_with("{\"step\"");
  return line.starts_with("{\"step\": ") && line.find("\"step_seconds\"") != std::string::npos;
}

MetricsLog::MetricsLog(std::filesystem::path path)
    : path_(std::move(path)), file_(path_, std::ios::binary | std::ios::app) {
  if (!file_) throw Error("{}", describe_failure("open", path_, errno));
}

void MetricsLog::append(const StepMetrics& m) {
  std::string line = fmt::format(
      R"({{"step": {}, "loss": {}, "lr": {}, "grad_norm": {}, "samples": {}, "tokens_per_second": {:.1f}, "step_seconds": {:.6f})",
      m.step, json_number(m.loss), json_number(m.lr), json_number(m.grad_norm), m.samples,
      m.tokens_per_second, m.step_seconds);
  line += fmt::format(R"(, "counted_tokens": {})", m.counted_tokens);
  if (m.validation_loss) line += fmt::format(R"(, "validation_loss": {})", json_number(*m.validation_loss));
  if (m.loss_scale > 0) line += fmt::format(R"(, "loss_scale": {})", json_number(m.loss_scale));
  if (!m.peak_tensor_bytes.empty())
    line += fmt::format(R"(, "peak_tensor_bytes": [{}])", fmt::join(m.peak_tensor_bytes, ", "));
  if (m.frozen_layers) line += fmt::format(R"(, "frozen_layers": {})", *m.frozen_layers);
  if (m.stages) line += fmt::format(R"(, "stages": {})", *m.stages);
  if (m.replicas) line += fmt::format(R"(, "replicas": {})", *m.replicas);
  for (const auto& [name, values] : m.statistics) {
    const std::string numbers = fmt::to_string(fmt::join(values | std::views::transform(json_number), ", "));
    line += fmt::format(", {}: {}", json_string(name), values.size() == 1 ? numbers : "[" + numbers + "]");
  }
  if (m.skipped) line += R"(, "skipped": true)";
  if (!(file_ << line + "}\n" << std::flush)) throw Error("{}", describe_failure("write", path_, errno));
}

}  // namespace baton
