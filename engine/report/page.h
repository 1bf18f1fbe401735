#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "engine/report/run_history.h"

namespace baton {

// One HTML page that needs no other file and no network. The files in page/ draw it from the runs' data.
std::string report_page(std::span<const RunHistory> runs);

// Whether a file starts as these pages do.
bool is_report_page(const std::filesystem::path& file);

}  // namespace baton
