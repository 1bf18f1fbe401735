#include "engine/run/history.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/wording.h"
#include "checkpointing/json.h"
#include "configs/changes.h"
#include "engine/monitor/job_log.h"
#include "engine/run/checkpoint_search.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLargestHistory = int64_t{1} << 30;

struct HistoryLine {
  std::string text;
  HistoryEntry entry;
};

HistoryEntry parse_entry(std::string_view text, const std::string& origin) {
  const Json json = parse_json_object(text, origin);
  HistoryEntry entry;
  Manifest& manifest = entry.manifest;
  try {
    json.at("step").get_to(entry.step);
    json.at("samples").get_to(entry.samples);
    json.at("branches").get_to(entry.branches);
    json.at("directory").get_to(entry.directory);
    json.at("run_length").get_to(manifest.run_length);
    json.at("data_fingerprint").get_to(manifest.data_fingerprint);
    json.at("tokenizer_fingerprint").get_to(manifest.tokenizer_fingerprint);
    json.at("environment").get_to(manifest.environment);
    manifest.blend_json = json_file_text(json.at("blend"));
    manifest.config_json = json_file_text(json.at("config"));
  } catch (const Json::exception& error) {
    throw DamagedFile("{} is malformed: {}.", origin, error.what());
  }
  entry.config = saved_config(manifest, origin);
  if (entry.step < 0 || entry.samples < 0 || entry.config.batch.global == 0 || entry.config.batch.micro == 0)
    throw DamagedFile("{} is malformed: it lacks a valid step, sample count or batch size.", origin);
  return entry;
}

std::vector<HistoryLine> read_history(const fs::path& file) {
  std::vector<HistoryLine> lines;
  if (!is_taken(file)) return lines;
  const std::string text = PosixReader(file).read_all(kLargestHistory);
  for (const std::string_view line : split_at(text, '\n')) {
    const std::string origin = fmt::format("line {} of {}", lines.size() + 1, file.string());
    HistoryEntry entry = parse_entry(line, origin);
    if (!lines.empty() && entry.step <= lines.back().entry.step)
      throw DamagedFile("{} is not of a later step than the line before it.", origin);
    if (!lines.empty()) lines.back().entry.last_step = entry.step;
    lines.push_back({std::string(line), std::move(entry)});
  }
  return lines;
}

// A checkpoint has the settings of the job that saved it. They hold from that job's start until the next
// job's. The oldest runs did not log their jobs, so there the count of samples has to agree instead.
std::vector<HistoryEntry> entries_from_checkpoints(const fs::path& folder, int64_t first_recorded) {
  const CheckpointStore store(folder);
  const std::vector<JobRecord> jobs = read_jobs(folder);
  std::vector<std::string> names = store.list();
  std::ranges::reverse(names);

  std::vector<HistoryEntry> entries;
  RunState previous;
  for (const std::string& name : names) {
    if (previous.step >= first_recorded) break;
    std::optional<Manifest> manifest = manifest_unless_damaged(store, name);
    if (!manifest || manifest->state.step > first_recorded) continue;
    const RunState state = std::exchange(manifest->state, {});
    manifest->files.clear();
    HistoryEntry entry{.step = previous.step,
                       .last_step = first_recorded,
                       .config = saved_config(*manifest, store.path_of(name) / kManifestName),
                       .manifest = std::move(*manifest),
                       .is_recorded = false};
    bool is_superseded = false;
    for (const JobRecord& job : jobs) {
      if (job.step < state.step) entry.step = std::max(previous.step, job.step);
      is_superseded = job.step >= state.step;
    }
    if (is_superseded) entry.last_step = state.step;
    const int64_t batch = entry.config.batch.global;
    if (entry.step == previous.step &&
        state.samples_consumed - previous.samples_consumed != (state.step - previous.step) * batch)
      entry.step = state.step - 1;
    entry.samples = state.samples_consumed - (state.step - entry.step) * batch;
    if (!entries.empty()) entries.back().last_step = previous.step;
    entries.push_back(std::move(entry));
    previous = state;
  }
  return entries;
}

bool has_same_settings(const HistoryEntry& a, const HistoryEntry& b) {
  const auto settings = [](const HistoryEntry& entry) {
    const Manifest& m = entry.manifest;
    return std::tie(m.config_json, m.run_length, m.blend_json, m.data_fingerprint, m.tokenizer_fingerprint,
                    m.environment, entry.directory);
  };
  return settings(a) == settings(b);
}

// The list of changes is for people. Baton reads only the whole config.
std::string history_line(const RunState& start, bool branches, const Manifest& manifest,
                         const std::vector<Change>& changed) {
  using Object = nlohmann::ordered_json;
  Object line{{"step", start.step}, {"changes", Object::object()}};
  for (const Change& change : changed) {
    line["changes"][change.key] = {{"from", Object::parse(change.before, nullptr, false)},
                                   {"to", Object::parse(change.after, nullptr, false)}};
  }
  std::error_code unknown;
  line["samples"] = start.samples_consumed;
  line["branches"] = branches;
  line["run_length"] = manifest.run_length;
  line["directory"] = fs::current_path(unknown).string();
  line["environment"] = manifest.environment;
  line["data_fingerprint"] = manifest.data_fingerprint;
  line["tokenizer_fingerprint"] = manifest.tokenizer_fingerprint;
  line["blend"] = Object::parse(manifest.blend_json);
  line["config"] = Object::parse(manifest.config_json);
  return line.dump(-1, ' ', false, Object::error_handler_t::replace);
}

// A damaged history must not keep a run from going on.
std::vector<HistoryLine> read_or_set_aside(const fs::path& file, const Notify& notify) {
  try {
    return read_history(file);
  } catch (const ReadFailure&) {
    throw;
  } catch (const InputError& error) {
    const fs::path kept = unused_path(file.parent_path(), "damaged-", kHistoryFile);
    rename_path(file, kept);
    notify(
        fmt::format("{} It is kept as {}, and the history starts again here", error.what(), kept.string()));
    return {};
  }
}

}  // namespace

SettingsHistory::SettingsHistory(const fs::path& run_folder) : folder_(run_folder) {
  std::vector<HistoryLine> lines;
  try {
    lines = read_history(run_folder / kHistoryFile);
  } catch (const DamagedFile& error) {
    throw DamagedFile("{} Restore the file, or move it away to take the settings from the checkpoints.",
                      error.what());
  }
  entries_ = entries_from_checkpoints(run_folder, lines.empty() ? INT64_MAX : lines.front().entry.step);
  for (HistoryLine& line : lines) entries_.push_back(std::move(line.entry));
}

const HistoryEntry& SettingsHistory::at(int64_t step) const {
  const auto entry = std::ranges::lower_bound(entries_, step, {}, &HistoryEntry::last_step);
  if (entry != entries_.end() && entry->step < step) return *entry;
  if (entry == entries_.begin() && entry != entries_.end() && entry->branches) {
    throw InputError("step {} is not one of the run in {}, which branched from {} after step {}.", step,
                     folder_.string(), entry->config.checkpoint.resume_from, entry->step);
  }
  throw InputError(
      "the settings of step {} of the run in {} are not known. {} does not reach it, as in the runs of "
      "earlier versions of Baton, and no checkpoint is left of the job that took it.",
      step, folder_.string(), kHistoryFile);
}

void record_settings(const fs::path& run_folder, const RunState& start, bool resumes,
                     const Manifest& manifest, const Notify& notify) {
  const fs::path file = run_folder / kHistoryFile;
  std::vector<HistoryLine> lines = read_or_set_aside(file, notify);
  const size_t dropped = std::erase_if(
      lines, [&](const HistoryLine& line) { return !resumes || line.entry.step >= start.step; });

  const bool branches = !resumes && start.step > 0;
  const HistoryEntry entry = parse_entry(history_line(start, branches, manifest, {}), file.string());
  const bool is_new = lines.empty() || !has_same_settings(lines.back().entry, entry);
  if (!is_new && dropped == 0) return;
  std::string text;
  for (const HistoryLine& line : lines) text += line.text + '\n';
  if (is_new) {
    const Config& before = lines.empty() ? entry.config : lines.back().entry.config;
    text += history_line(start, branches, manifest, changes(before, entry.config)) + '\n';
  }
  replace_file(file, text);
}

}  // namespace baton
