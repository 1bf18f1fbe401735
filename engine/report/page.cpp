#include "engine/report/page.h"

#include <fmt/ranges.h>

#include <fstream>
#include <ranges>

#include "base/json_text.h"
#include "base/printable.h"

namespace baton {
namespace {

constexpr std::string_view kPageStart = "<!doctype html>\n<!-- Written by baton report. -->\n";

constexpr std::string_view kPageFrame =
#include "frame.html.inc"
    ;
constexpr std::string_view kPageStyle =
#include "style.css.inc"
    ;
// The last script calls the functions that the others declare.
constexpr std::string_view kPageScript =
#include "curves.js.inc"
#include "drawing.js.inc"
#include "tables.js.inc"
#include "timeline.js.inc"
#include "view.js.inc"
    ;

std::string html_text(std::string_view text) {
  std::string result;
  for (const char c : printable(text))
    result += c == '<' ? "&lt;" : c == '>' ? "&gt;" : c == '&' ? "&amp;" : std::string(1, c);
  return result;
}

template <typename Items, typename ToJson>
std::string json_list(const Items& items, const ToJson& to_json) {
  return fmt::format("[{}]", fmt::join(items | std::views::transform(to_json), ","));
}

std::string picture_json(const StepPicture& picture) {
  const auto span_json = [](const StepPicture::Span& span) {
    return fmt::format("[{},{:.4f},{:.4f},{},{}]", json_text(span.phase), span.begin, span.length, span.chunk,
                       span.micro_batch);
  };
  const auto row_json = [&](const StepPicture::Row& row) {
    return fmt::format(R"({{"rank":{},"stage":{},"spans":{}}})", row.rank, row.stage,
                       json_list(row.spans, span_json));
  };
  return fmt::format(R"({{"step":{},"rowsLeftOut":{},"rows":{}}})", picture.step, picture.rows_left_out,
                     json_list(picture.rows, row_json));
}

std::string run_json(const RunHistory& run) {
  const auto series_json = [](const auto& named) {
    return fmt::format(
        "\n"
        R"({{"name":{},"latest":{},"rows":{}}})",
        json_text(named.first), json_number(named.second.latest()), named.second.json());
  };
  const auto job_json = [](const JobRecord& job) {
    return fmt::format(R"({{"step":{},"ranks":{},"stages":{},"replicas":{},"started":{},"lastStep":{}}})",
                       job.step, job.ranks, job.stages, job.replicas, json_number(job.started),
                       job.last_step ? fmt::to_string(*job.last_step) : "null");
  };
  return fmt::format(R"({{"name":{},"lastStep":{},"jobs":{},"config":{},"picture":{},"series":{}}})",
                     json_text(run.name), run.last_step, json_list(run.jobs, job_json), json_text(run.config),
                     run.picture ? picture_json(*run.picture) : "null", json_list(run.series, series_json));
}

}  // namespace

std::string report_page(std::span<const RunHistory> runs) {
  const std::string names = fmt::to_string(fmt::join(runs | std::views::transform(&RunHistory::name), ", "));
  return std::string(kPageStart) + fmt::format(fmt::runtime(kPageFrame), fmt::arg("names", html_text(names)),
                                               fmt::arg("style", kPageStyle), fmt::arg("script", kPageScript),
                                               fmt::arg("runs", json_list(runs, run_json)));
}

bool is_report_page(const std::filesystem::path& file) {
  std::string start(kPageStart.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kPageStart;
}

}  // namespace baton
