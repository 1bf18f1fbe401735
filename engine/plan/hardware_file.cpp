// Reads and writes hardware files. They have a config's syntax and limits, and the built-in hardware is
// written in the same form.

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/units.h"
#include "base/wording.h"
#include "configs/names.h"
#include "configs/reading/document.h"
#include "configs/reading/setting.h"
#include "engine/plan/hardware_rates.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

// The H100's 16-bit rates fit the steps that docs/performance.md reports from one. All other figures are
// usual shares of the data sheets' peaks, for DGX nodes with one InfiniBand adapter for each GPU.
constexpr auto kBuiltInNames = words("h100", "a100", "cpu");
constexpr std::array<std::string_view, 3> kBuiltInFiles{
    R"({"device": "cuda", "memory": "80GB", "ranks_per_node": 8,
        "fp32": {"matmul_tflops": 50, "attention_tflops": 30, "elementwise_tflops": 8},
        "bf16": {"matmul_tflops": 725, "attention_tflops": 275, "elementwise_tflops": 16},
        "fp16": {"matmul_tflops": 725, "attention_tflops": 275, "elementwise_tflops": 16},
        "memory_gb_per_second": 2800, "launch_microseconds": 25, "nondeterministic_attention_speedup": 1.4,
        "node": {"gb_per_second": 330, "latency_microseconds": 15},
        "network": {"gb_per_second": 45, "latency_microseconds": 25}})",
    R"({"device": "cuda", "memory": "80GB", "ranks_per_node": 8,
        "fp32": {"matmul_tflops": 18, "attention_tflops": 12, "elementwise_tflops": 5},
        "bf16": {"matmul_tflops": 250, "attention_tflops": 160, "elementwise_tflops": 10},
        "fp16": {"matmul_tflops": 250, "attention_tflops": 160, "elementwise_tflops": 10},
        "memory_gb_per_second": 1700, "launch_microseconds": 25,
        "node": {"gb_per_second": 220, "latency_microseconds": 15},
        "network": {"gb_per_second": 22.5, "latency_microseconds": 25}})",
    R"({"device": "cpu", "ranks_per_node": 8,
        "fp32": {"matmul_tflops": 0.1, "attention_tflops": 0.12, "elementwise_tflops": 0.05},
        "bf16": {"matmul_tflops": 0.2, "attention_tflops": 0.2, "elementwise_tflops": 0.06},
        "fp16": {"matmul_tflops": 0.1, "attention_tflops": 0.12, "elementwise_tflops": 0.06},
        "memory_gb_per_second": 15, "launch_microseconds": 5,
        "node": {"gb_per_second": 5}, "network": {"gb_per_second": 1.2, "latency_microseconds": 50}})"};

constexpr std::string_view kHowToMake = "`baton bench --write-hardware FILE` measures this machine.";

// Far beyond any hardware, in the unit of each key.
constexpr double kLeastRate = 1e-6;
constexpr double kMostRate = 1e6;
constexpr int64_t kMostCount = int64_t{1} << 20;

struct RateKey {
  std::string name;
  double unit;
  double* field;
};

std::vector<RateKey> rate_keys(HardwareRates& hardware) {
  std::vector<RateKey> keys;
  for (size_t i = 0; i < hardware.kernels.size(); ++i) {
    const std::string section(kPrecisionNames[i]);
    keys.push_back({section + ".matmul_tflops", 1e12, &hardware.kernels[i].matmuls});
    keys.push_back({section + ".attention_tflops", 1e12, &hardware.kernels[i].attention});
    keys.push_back({section + ".elementwise_tflops", 1e12, &hardware.kernels[i].elementwise});
  }
  keys.insert(keys.end(),
              {{"memory_gb_per_second", 1e9, &hardware.memory_bandwidth},
               {"host_gb_per_second", 1e9, &hardware.host_bandwidth},
               {"launch_microseconds", 1e-6, &hardware.launch_seconds},
               {"nondeterministic_attention_speedup", 1, &hardware.nondeterministic_attention_speedup},
               {"node.gb_per_second", 1e9, &hardware.node.bandwidth},
               {"node.latency_microseconds", 1e-6, &hardware.node.latency},
               {"network.gb_per_second", 1e9, &hardware.network.bandwidth},
               {"network.latency_microseconds", 1e-6, &hardware.network.latency}});
  return keys;
}

[[noreturn]] void refuse_key(const Setting& setting, const std::vector<RateKey>& rates) {
  std::vector<std::string_view> names{"base", "name", "device", "cores", "memory", "ranks_per_node"};
  for (const RateKey& key : rates) names.emplace_back(key.name);
  for (const std::string_view name : names) {
    if (!is_inside(name, setting.key)) continue;
    throw setting.must_be(
        fmt::format("a section, with keys such as \"{}\"", name.substr(setting.key.size() + 1)));
  }
  const std::string guess = did_you_mean(setting.key, names);
  throw InputError("{} is not a key of a hardware file.{}", setting.where(),
                   guess.empty() ? " docs/layouts.md lists the keys. " + std::string(kHowToMake) : guess);
}

int64_t read_count(const Setting& setting, const Json& value) {
  if (value.is_number_integer() && value >= 1 && value <= kMostCount) return value;
  throw setting.must_be(fmt::format("a whole number from 1 to {}", format_count(kMostCount)));
}

void read_key(const Setting& setting, HardwareRates& hardware) {
  const Json value = Json::parse(setting.json);
  const std::vector<RateKey> rates = rate_keys(hardware);
  if (const auto rate = std::ranges::find(rates, setting.key, &RateKey::name); rate != rates.end()) {
    const double least = setting.key.ends_with("seconds") ? 0 : kLeastRate;
    if (!value.is_number() || value < least || value > kMostRate)
      throw setting.must_be(fmt::format("a number from {:g} to {:.0f}", least, kMostRate));
    *rate->field = value.get<double>() * rate->unit;
  } else if (setting.key == "name") {
    if (!value.is_string()) throw setting.must_be("a string");
    hardware.name = value;
  } else if (setting.key == "device") {
    if (value != "cuda" && value != "cpu") throw setting.must_be(R"("cuda" or "cpu")");
    hardware.is_gpu = value == "cuda";
  } else if (setting.key == "cores") {
    hardware.cores = read_count(setting, value);
  } else if (setting.key == "ranks_per_node") {
    hardware.ranks_per_node = read_count(setting, value);
  } else if (setting.key == "memory") {
    hardware.memory = read_bytes(value.is_string() ? value.get<std::string>() : setting.json).value_or(0);
    if (hardware.memory < 1 << 20) throw setting.must_be(R"(a size of at least 1 MiB, such as "80GB")");
  } else {
    refuse_key(setting, rates);
  }
}

// A precision needs all of its rates or none.
void require_complete(HardwareRates& hardware, bool has_device, const std::string& origin) {
  const auto lacks = [&](std::string_view key) {
    return InputError("{}: \"{}\" is missing. Add it, or take what is missing from \"base\": \"h100\". {}",
                      origin, key, kHowToMake);
  };
  if (!has_device) throw lacks("device");
  if (hardware.memory_bandwidth == 0) throw lacks("memory_gb_per_second");
  const std::vector<RateKey> keys = rate_keys(hardware);
  for (const std::string_view precision : kPrecisionNames) {
    const auto is_known = [&](const RateKey& key) {
      return is_inside(key.name, precision) && *key.field > 0;
    };
    if (std::ranges::none_of(keys, is_known)) continue;
    for (const RateKey& key : keys) {
      if (is_inside(key.name, precision) && !is_known(key)) throw lacks(key.name);
    }
  }
  if (hardware.is_gpu && hardware.cores > 0)
    throw InputError(R"({}: "cores" has no effect, because "device" is "cuda". Remove it.)", origin);
}

HardwareRates parse_hardware(std::string_view bytes, const std::string& origin) {
  if (decode_config_text(bytes, origin).find_first_not_of(" \t\n") == std::string::npos)
    throw InputError("{}: this hardware file is empty. {}", origin, kHowToMake);
  std::vector<Setting> settings;
  for (const auto& [key, json] : parse_document(bytes, origin, [](std::string_view) { return false; })) {
    if (std::ranges::count(settings, key, &Setting::key) > 0) refuse_repeated_key(origin, {key});
    settings.push_back({key, json, origin, key});
  }

  HardwareRates hardware;
  const auto base = std::ranges::find(settings, "base", &Setting::key);
  if (base != settings.end()) {
    const Json name = Json::parse(base->json);
    if (!name.is_string() || std::ranges::count(kBuiltInNames, name.get<std::string>()) == 0)
      throw base->must_be(listed(kBuiltInNames, "or"));
    hardware = read_hardware(name);
  }
  hardware.name = origin;
  for (const Setting& setting : settings) {
    if (setting.key != "base") read_key(setting, hardware);
  }
  require_complete(
      hardware, base != settings.end() || std::ranges::count(settings, "device", &Setting::key) > 0, origin);
  return hardware;
}

}  // namespace

bool is_built_in_hardware(const std::string& name) {
  return std::ranges::count(kBuiltInNames, lower_case(name)) > 0;
}

HardwareRates read_hardware(const std::string& name_or_path) {
  for (size_t i = 0; i < kBuiltInNames.size(); ++i) {
    if (kBuiltInNames[i] == lower_case(name_or_path))
      return parse_hardware(kBuiltInFiles[i], std::string(kBuiltInNames[i]));
  }
  if (std::error_code error; !std::filesystem::exists(name_or_path, error) && !error) {
    throw InputError("the hardware \"{}\" is not a file, and not {}. {}", excerpt(name_or_path),
                     listed(kBuiltInNames, "or"), kHowToMake);
  }
  return parse_hardware(read_config_file(name_or_path), name_or_path);
}

std::string hardware_json(const HardwareRates& hardware) {
  Entries entries{{"name", json_string(hardware.name)},
                  {"device", json_string(hardware.is_gpu ? "cuda" : "cpu")}};
  if (hardware.cores > 0) entries.emplace_back("cores", std::to_string(hardware.cores));
  if (hardware.memory > 0) entries.emplace_back("memory", fmt::format("\"{}MiB\"", hardware.memory >> 20));
  if (hardware.ranks_per_node > 0)
    entries.emplace_back("ranks_per_node", std::to_string(hardware.ranks_per_node));

  HardwareRates copy = hardware;
  HardwareRates defaults;
  const std::vector<RateKey> keys = rate_keys(copy);
  const std::vector<RateKey> default_keys = rate_keys(defaults);
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto& [name, unit, field] = keys[i];
    if (*field != *default_keys[i].field) entries.emplace_back(name, fmt::format("{:.4g}", *field / unit));
  }
  return write_document(entries);
}

}  // namespace baton
