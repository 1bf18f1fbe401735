#include "engine/report/step_picture.h"

#include <simdjson.h>

#include <array>

#include "base/files.h"
#include "configs/layout.h"
#include "configs/settings.h"
#include "engine/monitor/trace_file.h"
#include "engine/plan/plan.h"
#include "engine/schedule/generators.h"
#include "engine/schedule/simulator.h"

namespace baton {
namespace {

constexpr int64_t kLargestTrace = int64_t{256} << 20;
constexpr size_t kMostRows = 64;
constexpr int64_t kMostSpans = 50'000;

void bound(StepPicture& picture) {
  size_t kept = 0;
  for (int64_t spans = 0; kept < std::min(kMostRows, picture.rows.size()) && spans < kMostSpans; ++kept)
    spans += std::ssize(picture.rows[kept].spans);
  picture.rows_left_out = static_cast<int64_t>(picture.rows.size() - kept);
  picture.rows.resize(kept);
}

}  // namespace

StepPicture measured_step(const std::filesystem::path& trace) try {
  StepPicture picture;
  simdjson::dom::parser parser;
  const std::string text = PosixReader(trace).read_all(kLargestTrace);
  // The file goes rank by rank, and each span named "step" is followed by those inside it.
  for (const simdjson::dom::element event : parser.parse(text)["traceEvents"].get_array()) {
    if (std::string_view(event["ph"]) != "X") continue;
    if (int64_t(event["tid"]) != int64_t(event["pid"])) continue;  // A transfer, on a track of its own.
    const auto detail = [&](std::string_view key) {
      int64_t value = 0;
      return event["args"][key].get(value) == simdjson::SUCCESS ? value : -1;
    };
    const std::string_view name = event["name"];
    if (name == "step") {
      if (!picture.rows.empty() && picture.rows.back().rank == detail("rank")) picture.rows.pop_back();
      picture.rows.push_back({detail("rank"), detail("stage")});
      picture.step = detail("step");
    }
    if (picture.rows.empty()) continue;
    picture.rows.back().spans.push_back({std::string(name), double(event["ts"]) / 1e3,
                                         double(event["dur"]) / 1e3, detail("chunk"), detail("micro_batch")});
  }
  if (picture.step <= 0) throw InputError("{} holds no step of a run.", trace.string());
  bound(picture);
  return picture;
} catch (const simdjson::simdjson_error&) {
  throw InputError("{} is damaged, or is not a trace that Baton wrote.", trace.string());
}

std::optional<StepPicture> planned_step(const std::string& config_json, int64_t replicas) try {
  const Config config = stored_config(config_json, "config.json");
  const BatchConfig& batch = config.batch;
  const PipelineConfig& pipeline = config.pipeline;
  const bool settled =
      batch.micro > 0 && batch.gradient_groups > 0 && pipeline.schedule != ScheduleKind::Auto;
  if (!settled || batch.gradient_groups > batch.micro_batches() || batch.gradient_groups > kMostSpans)
    return {};
  // Where the log does not give the replicas, each gradient group is drawn as if it had its own.
  const int64_t coupled = coupled_replicas(config);
  if (replicas == 0)
    replicas = (batch.gradient_groups * config.sequence_parallel_size + coupled - 1) / coupled * coupled;
  const int64_t slots = outline_plan(config, replicas * replica_ranks(config)).rounds.slots();
  if (slots > kMostSpans / 3 / pipeline.stages / chunks_per_rank(pipeline)) return {};

  const Schedule schedule = make_schedule(pipeline, static_cast<int>(slots));
  const Timeline timeline =
      simulate(schedule, {[](const Task& task) { return task.pass == Pass::Backward ? 2 : 1; }});
  constexpr std::array kPhaseOfPass{Phase::Forward, Phase::Backward, Phase::BackwardInput,
                                    Phase::BackwardWeight};
  StepPicture picture;
  for (int stage = 0; stage < schedule.ranks(); ++stage) {
    auto& spans = picture.rows.emplace_back(stage, stage).spans;
    for (size_t at = 0; at < schedule.tasks[stage].size(); ++at) {
      const Task& task = schedule.tasks[stage][at];
      const auto [start, end] = timeline.tasks[stage][at];
      spans.push_back({std::string(name_of(kPhaseOfPass[static_cast<size_t>(task.pass)])),
                       static_cast<double>(start), static_cast<double>(end - start), task.chunk,
                       task.micro_batch});
    }
  }
  bound(picture);
  return picture;
} catch (const InputError&) {
  return {};
}

}  // namespace baton
