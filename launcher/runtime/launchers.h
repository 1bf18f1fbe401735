#pragma once

// What the environment says of the program that started this process: mpirun, srun, torchrun or none.

#include <cstdint>
#include <optional>
#include <string>

namespace baton {

struct Launch {
  int rank = 0;
  int64_t copies = 1;      // Of this process, itself included.
  bool joins_mpi = false;  // Whether Baton's MPI can be started under it.
  bool by_srun = false;
  std::string
      remedy;  // For when the copies cannot reach each other: who started them, and what to use instead.
};

// None for a process that was started by hand, even from the shell of `srun --pty`.
std::optional<Launch> find_launch();

}  // namespace baton
