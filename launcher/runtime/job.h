#pragma once

#include "data/io/progress.h"
#include "engine/monitor/console.h"
#include "launcher/runtime/launchers.h"
#include "launcher/runtime/watchdog.h"

namespace baton {

// One process's membership of a job. It starts and ends MPI, runs the watchdog, and owns the console. Without
// a launcher the job has one rank, and MPI is never started. If the program has started MPI itself, the
// program must end it.
class Job {
 public:
  struct Options {
    double timeout = 0;  // In seconds; 0 is none.
    std::FILE* progress_stream = stderr;
    bool debug = false;  // Errors come with whatever stack trace they have.
    // If srun's tasks cannot reach each other, the first does the work alone and the others exit.
    bool one_rank_is_enough = false;
  };
  using Work = std::function<ExitStatus()>;

  explicit Job(const Options& options);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Communicator& world() const { return world_; }
  Activity& activity() { return activity_; }
  Console& console() { return console_; }
  Notify notifier() { return console_.notifier(); }
  const Stopwatch& clock() const { return clock_; }

  // These are passed on to the watchdog.
  void set_timeout(double seconds) { watchdog_.set_timeout(seconds); }
  bool pause_timeout(bool paused) { return watchdog_.pause_timeout(paused); }

  // Shows slow work on data, counts it as progress, and interrupts it when a signal asks for a stop.
  DataObserver data_observer();

  // Ends the job for the exception that is being handled, which the other ranks do not know of.
  [[noreturn]] void abort(const std::exception& caught);

  // Does the work, reports a failure once, and ends MPI.
  ExitStatus run(const Work& work);

  // Runs `work`. If it fails on this rank alone, the job is aborted from here, before the caller's frames
  // unwind and free memory that transfers still use.
  ExitStatus guard(const Work& work);

  // Aborts the job with this message. Any thread may call it.
  [[noreturn]] void fail(const std::string& message);

  // From now on, a failure for lack of memory ends with what `advice` says of the rank that met it.
  using MemoryAdvice = std::function<std::string(int rank)>;
  void advise_on_memory(MemoryAdvice advice) { memory_advice_ = std::move(advice); }

 private:
  Communicator start_mpi();
  Communicator join_programs_mpi();
  void refuse_copies_that_are_alone(bool one_is_enough);
  Failure failure_of(const std::exception& caught) const;

  bool debug_;
  std::optional<Launch> launch_;
  bool started_mpi_ = false;
  Stopwatch clock_;
  Activity activity_;
  Watchdog watchdog_;
  Communicator world_;
  Console console_;
  MemoryAdvice memory_advice_;
};

}  // namespace baton
