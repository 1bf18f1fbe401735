#include "launcher/runtime/job.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/host.h"
#include "base/units.h"
#include "launcher/runtime/mpirun.h"
#include "launcher/runtime/signals.h"

namespace baton {

namespace {

// The whole text of the innermost exception. LibTorch's includes a stack trace.
std::string details_of(const std::exception& exception) {
  try {
    std::rethrow_if_nested(exception);
  } catch (const std::exception& nested) {
    return details_of(nested);
  }
  return exception.what();
}

// The next file to be opened would take the descriptor of a closed stdout or stderr, and get the console's
// text. Each stand-in is opened in the direction that its stream does not use, so using the stream still
// fails.
void reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

Job::Job(const Options& options)
    : debug_(options.debug),
      launch_(find_launch()),
      watchdog_(activity_, options.timeout, launch_ ? launch_->rank : 0),
      world_(start_mpi()),
      console_(world_.is_first(), options.progress_stream, terminal_width(fileno(options.progress_stream))) {
  watchdog_.join(world_);
  refuse_copies_that_are_alone(options.one_rank_is_enough);
}

Communicator Job::start_mpi() {
  activity_.begin("starting");
  reserve_standard_descriptors();
  ignore_file_size_signal();
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return join_programs_mpi();
  if (!launch_ || !launch_->joins_mpi) return Communicator(activity_);

  activity_.begin("starting MPI");
  const Activity::Waiting waiting(activity_);
  setenv("OMPI_MCA_mpi_yield_when_idle", "1", /*overwrite=*/0);
  // MPI only ever gets host memory. A CUDA-aware one would start CUDA, and call it from the watchdog too.
  setenv("OMPI_MCA_opal_cuda_support", "0", /*overwrite=*/0);
  int level = MPI_THREAD_SINGLE;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  if (level < MPI_THREAD_MULTIPLE) {
    watchdog_.abort({ExitStatus::Failed,
                     "this MPI lacks MPI_THREAD_MULTIPLE, which the watchdog and background saves need. "
                     "Build Baton against one that has it, such as Open MPI 4 or later."});
  }
  started_mpi_ = true;
  return {MPI_COMM_WORLD, activity_};
}

// On a duplicate, so that neither the program's messages nor its error handler meet Baton's.
Communicator Job::join_programs_mpi() {
  int ended = 0;
  int level = MPI_THREAD_SINGLE;
  MPI_Finalized(&ended);
  if (ended == 0) MPI_Query_thread(&level);
  if (level < MPI_THREAD_MULTIPLE) {
    if (launch_ && launch_->rank > 0)
      std::this_thread::sleep_for(std::chrono::seconds(5));  // Rank 0 tells why.
    watchdog_.abort(
        {ExitStatus::Failed,
         fmt::format("MPI {}. Start it with MPI_Init_thread and MPI_THREAD_MULTIPLE before the first "
                     "baton::run, and end it after the last.",
                     ended != 0 ? "has already ended" : "was started without threads")});
  }
  activity_.begin("joining the program's MPI");
  const Activity::Waiting waiting(activity_);
  MPI_Comm duplicate = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &duplicate);
  return {duplicate, activity_};
}

// Under a launcher that Baton's MPI cannot join, each copy would be a job of its own and do all the work.
void Job::refuse_copies_that_are_alone(bool one_is_enough) {
  if (!launch_ || launch_->copies < 2 || world_.size() > 1) return;
  if (one_is_enough && launch_->by_srun) {
    if (launch_->rank > 0) std::_Exit(static_cast<int>(ExitStatus::Finished));
    return;
  }
  if (launch_->rank > 0) {
    // The first copy tells why, before the launcher may kill it.
    std::this_thread::sleep_for(std::chrono::seconds(2));
    std::_Exit(static_cast<int>(ExitStatus::BadInput));
  }
  watchdog_.abort(
      {ExitStatus::BadInput,
       fmt::format("{} started {} tasks with no way to reach each other. {}",
                   launch_->by_srun ? "srun" : "the launcher", launch_->copies, launch_->remedy)});
}

DataObserver Job::data_observer() {
  const auto progress = [this](std::string_view activity, int64_t done, int64_t total) {
    activity_.begin(activity);
    if (stop_signalled())
      throw Exit({ExitStatus::Stopped,
                  "a signal stopped the job before its first step. The same command starts it again."});
    if (clock_.seconds() < 1) return;
    const std::string amount =
        total > 0 ? format_bytes(done) + " of " + format_bytes(total) : format_bytes(done);
    console_.progress(total > 0 ? static_cast<double>(done) / static_cast<double>(total) : -1,
                      fmt::format("{}: {}", activity, amount));
  };
  return {notifier(), progress};
}

Failure Job::failure_of(const std::exception& caught) const {
  Failure failure = explain(std::current_exception());
  std::string& message = failure.message;
  const size_t shortage = message.find("out of memory");
  if (debug_) {
    message = details_of(caught);
  } else if (failure.status == ExitStatus::Failed && shortage != std::string::npos && memory_advice_) {
    // The allocator's facts stay, and its general advice goes. LibTorch's facts end with what is free.
    const size_t free = message.find(" is free.", shortage);
    message = fmt::format("{}. {}",
                          message.substr(0, message.find(". ", free == std::string::npos ? shortage : free)),
                          memory_advice_(failure.rank < 0 ? world_.rank() : failure.rank));
  } else if (message.ends_with("out of memory")) {
    message += fmt::format(" while {}. Give the job more memory, or run fewer ranks on each node.",
                           describe_operation(activity_.status()));
  }
  return failure;
}

void Job::fail(const std::string& message) {
  const RankView view{world_.rank(), host_name(), activity_.status()};
  watchdog_.abort({ExitStatus::Failed, fmt::format("{} failed: {}", describe_rank(view), message)});
}

ExitStatus Job::guard(const Work& work) {
  try {
    return work();
  } catch (const AgreedExit&) {
    throw;
  } catch (const std::exception& exception) {
    if (world_.size() == 1 && activity_.status().step == 0) throw;
    abort(exception);
  } catch (...) {
    abort(std::exception());
  }
}

void Job::abort(const std::exception& caught) {
  Failure failure = failure_of(caught);
  if (failure.status == ExitStatus::Failed) {
    const Activity::Status status = activity_.status();
    failure.message =
        fmt::format("{} failed while {}: {}", describe_rank({world_.rank(), host_name(), status}),
                    describe_operation(status), failure.message);
  }
  watchdog_.abort(failure);
}

ExitStatus Job::run(const Work& work) {
  ExitStatus status{};
  try {
    status = guard(work);
    console_.flush();
  } catch (const std::exception& exception) {
    const Failure failure = failure_of(exception);
    status = failure.status;
    status == ExitStatus::Stopped ? console_.notice(failure.message) : console_.error(failure.message);
  }
  if (started_mpi_ || world_.size() > 1) {
    activity_.begin("ending the job");
    watchdog_.pause_timeout(false);
    world_.barrier();
    watchdog_.leave(status);
    if (started_mpi_) MPI_Finalize();
  }
  return status;
}

}  // namespace baton
