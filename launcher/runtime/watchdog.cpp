#include "launcher/runtime/watchdog.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <limits>
#include <utility>

#include "base/host.h"
#include "base/stopwatch.h"
#include "engine/monitor/console.h"
#include "launcher/runtime/mpirun.h"

namespace baton {
namespace {

using namespace std::chrono_literals;

constexpr int kCoordinators = 2;

constexpr double kNever = std::numeric_limits<double>::infinity();

// Rank 1 acts this much later than rank 0, and every other rank this much later than rank 1.
constexpr double kTakeoverSeconds = 2.5;

// Added to the timeout while MPI starts or ends, which cannot show progress.
constexpr double kMpiGrace = 4;

template <size_t N>
void copy_text(const std::string& text, std::array<char, N>& field) {
  field[text.copy(field.data(), N - 1)] = '\0';
}

}  // namespace

Watchdog::Watchdog(Activity& activity, double timeout, int rank)
    : activity_(activity), rank_(rank), timeout_(timeout) {
  copy_text(host_name(), own_.host);
  thread_ = std::thread(&Watchdog::watch, this);
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Watchdog::join(const Communicator& world) {
  if (world.size() == 1) return;
  const Communicator ranks = world.duplicate();
  const std::scoped_lock lock(mutex_);
  ranks_ = ranks;
  for (int rank = 0; rank < (ranks.rank() < kCoordinators ? ranks.size() : kCoordinators); ++rank) {
    if (rank == ranks.rank()) continue;
    RankView& view = links_.emplace_back(Link{.rank = rank}).view;
    view = {.rank = rank, .host = "host not yet known"};
    copy_text("starting", view.status.operation);
  }
  for (Link& link : links_) ranks.receive(link.rank, bytes_of(link.incoming), link.receiving);
  changed_.notify_all();
}

void Watchdog::leave(ExitStatus status) {
  const Activity::Waiting waiting(activity_);
  std::unique_lock lock(mutex_);
  own_.leaving = true;
  changed_.notify_all();
  changed_.wait(lock, [&] { return links_.empty(); });
  outcome_ = status;
}

void Watchdog::set_timeout(double seconds) {
  const std::scoped_lock lock(mutex_);
  timeout_ = seconds;
}

bool Watchdog::pause_timeout(bool paused) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(own_.paused, paused);
}

void Watchdog::abort(const Failure& failure) {
  std::unique_lock lock(mutex_);
  if (ranks_ && !ranks_->is_first() && !links_.empty()) {
    own_.exit_status = failure.status;
    copy_text(failure.message, own_.message);
    lock.unlock();
    std::this_thread::sleep_for(3s);  // By then rank 0 has ended the job, unless it cannot.
    lock.lock();
  }
  end_job(failure);
}

void Watchdog::watch() {
  std::unique_lock lock(mutex_);
  Stopwatch clock;
  while (!stopping_) {
    const bool is_leaving = own_.leaving && !links_.empty();
    changed_.wait_for(lock, is_leaving ? 1ms : 100ms + 1ms * (ranks_ ? ranks_->size() / 4 : 0));
    // Time for which this process was itself suspended, as when a laptop sleeps, counts against no one.
    const double elapsed = std::min(clock.lap(), 1.0);

    const Activity::Status status = activity_.status();
    const bool all_paused = own_.paused && std::ranges::all_of(links_, &Link::paused);
    stalled_seconds_ = all_paused || status.beats != own_.status.beats ? 0 : stalled_seconds_ + elapsed;
    own_.status = status;
    try {
      bool all_closed = true;
      for (Link& link : links_) all_closed = exchange(link, elapsed) && all_closed;
      if (all_closed && is_leaving) {
        links_.clear();
        changed_.notify_all();
      }
    } catch (...) {
      end_job(explain(std::current_exception()));
    }
    check_timeouts();
  }
}

// Returns whether both ends have said that they are leaving, so that nothing is under way.
bool Watchdog::exchange(Link& link, double elapsed) {
  if (!link.has_left) link.view.silent_seconds += elapsed;
  while (!link.has_left && link.receiving.done()) {
    const HeartbeatMessage& heartbeat = link.incoming;
    if (heartbeat.exit_status != ExitStatus::Finished && ranks_->is_first())
      end_job({heartbeat.exit_status, heartbeat.message.data()});
    if (heartbeat.status.beats != link.view.status.beats) stalled_seconds_ = 0;
    link.view = {link.rank, heartbeat.host.data(), heartbeat.status};
    link.paused = heartbeat.paused;
    link.has_left = heartbeat.leaving;
    if (!link.has_left) ranks_->receive(link.rank, bytes_of(link.incoming), link.receiving);
  }
  if (!link.sending.done()) return false;
  if (link.outgoing.leaving) return link.has_left;
  link.outgoing = own_;
  ranks_->send(link.rank, bytes_of(link.outgoing), link.sending, /*synchronous=*/true);
  return false;
}

void Watchdog::check_timeouts() const {
  static const double node_timeout = longest_node_silence().value_or(kNever);
  const double timeout = timeout_ > 0 ? timeout_ : kNever;
  const double delay = kTakeoverSeconds * std::min(rank_, kCoordinators);
  const double limit = timeout + delay;
  if (links_.empty() && (outcome_ || own_.status.waits > 0)) {
    if (stalled_seconds_ <= limit + kMpiGrace) return;
    if (outcome_) _exit(static_cast<int>(*outcome_));
    end_job({ExitStatus::Failed,
             fmt::format("rank {} ({}) waited {} s for the other ranks while {}. Check that every node is up "
                         "and that they can reach each other.",
                         rank_, own_.host.data(), timeout_, describe_operation(own_.status))});
  }
  const double remote_timeout = std::min(timeout, node_timeout);
  const auto is_lost = [&](const Link& link) {
    return link.view.silent_seconds > (link.view.host == own_.host.data() ? limit : remote_timeout + delay);
  };
  const bool hears_all = rank_ < kCoordinators || links_.empty();
  if (hears_all ? stalled_seconds_ <= limit && std::ranges::none_of(links_, is_lost)
                : !std::ranges::all_of(links_, is_lost))
    return;

  std::vector<RankView> views{{rank_, own_.host.data(), own_.status}};
  for (const Link& link : links_) views.push_back(link.view);
  std::ranges::sort(views, {}, &RankView::rank);
  end_job({ExitStatus::Failed, diagnose(views, stalled_seconds_ > limit ? timeout : remote_timeout)});
}

// Must work whatever state the other threads are in, so it takes none of their locks and runs no destructor.
void Watchdog::end_job(const Failure& failure) const {
  static std::atomic<int> status;
  status = static_cast<int>(failure.status);
  std::signal(SIGALRM, [](int) { _exit(status); });
  alarm(3);  // In case the message or the abort gets stuck too.

  const std::string line = fmt::format("\nerror: {}\n", printable(failure.message));
  [[maybe_unused]] const auto written = write(STDERR_FILENO, line.data(), line.size());
  if (!links_.empty()) {
    std::this_thread::sleep_for(100ms);  // Lets the launcher forward the message before it kills everyone.
    if (std::ranges::any_of(links_, [](const Link& link) { return link.view.silent_seconds > 1; }))
      end_mpirun_if_it_lingers();
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  _exit(status);
}

}  // namespace baton
