#pragma once

// Runs a training job under mpirun, passes the user's signals on to it, and finds out how it ended.

#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/stopwatch.h"
#include "launcher/runtime/restart_policy.h"

namespace baton {

// From now on INT, TERM, HUP and USR1 ask the job to save and stop, a second INT kills it, and TSTP suspends
// it.
void catch_signals_for_job();

// A time limit is that of all the jobs together. So `launch` tells each job how long it has run already,
// through the environment, and the job adds that to its own clock.
void pass_on_time(const Stopwatch& launch_clock);
Stopwatch clock_since_launch(const Stopwatch& job_clock);

// Runs `command` to its end, and leaves no rank behind. The job's progress is read from `output_dir`.
JobOutcome supervise(const std::vector<std::string>& command, const std::filesystem::path& output_dir,
                     const Notify& notify);

}  // namespace baton
