#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "base/files.h"
#include "base/units.h"
#include "configs/names.h"
#include "launcher/cli/bench/baseline.h"
#include "launcher/cli/bench/measure_hardware.h"
#include "launcher/cli/commands/commands.h"

namespace baton {
namespace {

// GPT-NeoX models in eight micro-batches a step, with AdamW and clipping.
struct Workload {
  std::string_view name;
  int layers, hidden, heads, vocabulary, sequence, micro_batch;
};
constexpr std::array kWorkloads{
    Workload{"bytes-6m", 8, 256, 4, 256, 256, 4}, Workload{"pythia-14m", 6, 128, 4, 50304, 512, 1},
    Workload{"pythia-70m", 6, 512, 8, 50304, 512, 1}, Workload{"pythia-410m", 24, 1024, 16, 50304, 2048, 8},
    Workload{"pythia-1.4b", 24, 2048, 16, 50304, 2048, 4}};
constexpr int kDefaultWorkloads = 3;  // The others are for a GPU.

Settings settings_of(const Workload& w, const Arguments& arguments) {
  const nlohmann::json config{
      {"model",
       {{"num_layers", w.layers},
        {"hidden_size", w.hidden},
        {"num_attention_heads", w.heads},
        {"vocab_size", w.vocabulary},
        {"seq_length", w.sequence}}},
      {"train_batch_size", 8 * w.micro_batch},
      {"train_micro_batch_size_per_gpu", w.micro_batch},
      {"optimizer", {{"type", "AdamW"}, {"params", {{"lr", 1e-3}, {"weight_decay", 0.01}}}}}};
  return Settings::parse(config.dump(), std::string(w.name), arguments.all("set"));
}

std::vector<std::pair<std::string, Settings>> chosen_workloads(const Arguments& arguments) {
  if (!arguments.operands.empty()) {
    if (arguments.has("workload")) throw InputError("give either a config or --workload, not both.");
    return {{fmt::to_string(fmt::join(arguments.operands, " ")), *arguments.settings}};
  }
  std::vector<std::string> known(kWorkloads.size());
  std::ranges::transform(kWorkloads, known.begin(), [](const Workload& w) { return std::string(w.name); });
  const std::vector<std::string> usual(known.begin(), known.begin() + kDefaultWorkloads);
  std::vector<std::pair<std::string, Settings>> chosen;
  for (const std::string& name : arguments.has("workload") ? arguments.all("workload") : usual) {
    const auto* const workload = std::ranges::find(kWorkloads, name, &Workload::name);
    if (workload == kWorkloads.end())
      throw InputError("--workload is \"{}\", but must be one of {}.", name, fmt::join(known, ", "));
    chosen.emplace_back(name, settings_of(*workload, arguments));
  }
  return chosen;
}

std::string as_text(const std::string& name, const BenchmarkResult& result) {
  std::string text = fmt::format(
      "{}\n  {}\n  {}; {}; {}\n  {} tokens/s, {:.0f} GFLOP/s, {:.0f}% of the matmul rate of {:.0f}",
      printable(name), result.model, result.layout, name_of(result.config.precision), result.device,
      format_count(std::llround(result.tokens_per_second)), result.gflops,
      100 * result.gflops / result.matmul_gflops, result.matmul_gflops);
  for (size_t rank = 0; rank < result.ranks.size(); ++rank) {
    const auto& [resident, tensors, planned] = result.ranks[rank];
    text += fmt::format("\n  rank {}: peak {} resident, {} of tensors ({} planned)", rank,
                        format_bytes(resident), format_bytes(tensors), format_bytes(planned));
  }
  for (const auto& [kernel, seconds] : result.kernel_seconds)
    text += fmt::format("\n  {:9.1f} ms  {}", 1e3 * seconds, kernel);
  return text;
}

// A baseline of another layout is still a standard for the same work, but the user should know.
void check_comparable(Job& job, const Baseline& baseline, const BenchmarkRecord& now) {
  const BenchmarkRecord& then = baseline.counterpart(now);
  for (const char* key : {"layout", "device"}) {
    if (then.contains(key) && then[key].is_string() && then[key] != now[key])
      job.console().notice(
          fmt::format("the baseline ran as \"{}\"", printable(then[key].get<std::string>())));
  }
}

// Refuses a path that cannot be written, or that holds anything but an earlier hardware file.
void check_hardware_path(const std::filesystem::path& path) {
  if (is_built_in_hardware(path))
    throw InputError(
        "--write-hardware: `plan --hardware {0}` means the built-in rates. Name the file {0}.json.",
        path.string());
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  if (std::error_code unknown; !std::filesystem::is_directory(folder, unknown))
    throw InputError("--write-hardware: the folder {} does not exist.", folder.string());
  if (!is_taken(path)) return;
  if (!std::filesystem::is_regular_file(path))
    throw InputError("--write-hardware: {} is not a regular file. Choose another name.", path.string());
  try {
    if (!std::filesystem::is_empty(path)) read_hardware(std::filesystem::absolute(path));
  } catch (const InputError&) {
    throw InputError(
        "--write-hardware: {} exists, and is not a hardware file. Choose another name, or delete it.",
        path.string());
  }
}

ExitStatus write_hardware(Job& job, const Arguments& arguments) {
  const std::string path = arguments.string("write-hardware");
  std::optional<Settings> settings;
  together(job.world(), [&] {
    for (const char* option : {"workload", "steps", "by-kernel", "baseline", "tolerance"}) {
      if (arguments.has(option))
        throw InputError("--write-hardware times models of its own, so --{} has no effect. Remove it.",
                         option);
    }
    if (path.empty()) throw InputError("--write-hardware needs the name of a file.");
    if (job.world().is_first()) check_hardware_path(path);
    settings = chosen_workloads(arguments).front().second;
  });
  const HardwareRates hardware = measure_hardware(job, *settings);
  const std::string text = on_first(job.world(), [&] {
    std::string json = hardware_json(hardware);
    replace_file(std::filesystem::absolute(path), json);
    return json;
  });
  job.console().write(text);
  if (!arguments.has("json"))
    job.console().line(
        fmt::format("`baton plan CONFIG --hardware {}` estimates a run on this machine.", printable(path)));
  return ExitStatus::Finished;
}

ExitStatus bench(Job& job, const Arguments& arguments) {
  if (arguments.has("write-hardware")) return write_hardware(job, arguments);
  std::vector<std::pair<std::string, Settings>> workloads;
  std::optional<Baseline> baseline;  // On the first rank only.
  int64_t steps = 0;
  double tolerance = 0;
  together(job.world(), [&] {
    workloads = chosen_workloads(arguments);
    steps = arguments.integer("steps", 3, 1, 1'000'000);
    tolerance = arguments.number("tolerance", 0.1, 0, 1);
    if (arguments.has("tolerance") && !arguments.has("baseline"))
      throw InputError("--tolerance needs --baseline.");
    if (arguments.has("baseline") && job.world().rank() == 0) baseline.emplace(arguments.string("baseline"));
  });

  std::vector<std::string> regressions;
  for (const auto& workload : workloads) {
    const std::string& name = workload.first;
    const BenchmarkResult result = run_benchmark(
        job, workload.second, {steps, arguments.has("by-kernel")}, [&](const BenchmarkResult& coming) {
          if (baseline) check_comparable(job, *baseline, record_of(name, coming));
        });
    BenchmarkRecord record = record_of(name, result);
    if (&workload != &workloads.front()) record.erase("first_step_seconds");
    std::string text = as_text(name, result);
    if (baseline) {
      for (const auto& [comparison, regressed] : baseline->compare(record, tolerance)) {
        text += "\n  " + comparison;
        if (regressed) regressions.push_back(fmt::format("{} has {}", printable(name), comparison));
      }
    }
    job.console().line(arguments.has("json")
                           ? record.dump(-1, ' ', false, BenchmarkRecord::error_handler_t::replace)
                           : text);
  }
  together(job.world(), [&] {
    if (!regressions.empty())
      throw Error("a regression of more than {:g}%: {}.", 100 * tolerance, fmt::join(regressions, "; "));
  });
  return ExitStatus::Finished;
}

}  // namespace

Command bench_command() {
  return {"bench",
          "Time training steps of a config, or of three standard workloads, on random tokens",
          Command::Operands::OptionalConfigs,
          {{"workload", "NAME", "bytes-6m, pythia-14m, pythia-70m; for a GPU, pythia-410m, pythia-1.4b",
            /*required=*/false, /*repeatable=*/true},
           {"steps", "N", "Steps to time, after one to warm up (default: 3)"},
           {"by-kernel", "", "Also show how long each kernel takes in a step"},
           {"baseline", "FILE", "An earlier output of --json; exit 1 if speed or memory is now worse"},
           {"tolerance", "SHARE", "How much worse than the baseline still passes (default: 0.1)"},
           {"write-hardware", "FILE", "Instead, measure this machine's rates for `baton plan --hardware`"},
           {"json", "", "Print a line of JSON for each workload"}},
          bench,
          Command::Span::Long};
}

}  // namespace baton
