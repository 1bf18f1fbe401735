#pragma once

// What a rank must know of Open MPI's mpirun, where that started it.

#include <optional>

namespace baton {

bool started_by_mpirun();

// The columns of the terminal on which the user reads `descriptor`, or 0 if that is a file or a pipe.
int terminal_width(int descriptor);

// The seconds for which a rank on another node may be silent before the job must end itself. Soon after that,
// mpirun's TCP keepalive probes can find the node gone, and mpirun then exits with status 0. None if there
// are no such probes.
std::optional<double> longest_node_silence();

// When a node is cut off, mpirun and its daemon there wait for each other for good, even after their ranks
// have ended. This leaves a process behind that ends this job's own, if it has not gone by itself in 2 s.
void end_mpirun_if_it_lingers();

}  // namespace baton
