#include "engine/comm/failure.h"

#include <new>
#include <system_error>

#include "base/error.h"
#include "base/host.h"

namespace baton {

Failure explain(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Exit& exit) {
    return {exit.status(), exit.what(), exit.rank()};
  } catch (const InputError& error) {
    return {ExitStatus::BadInput, error.what()};
  } catch (const std::bad_alloc&) {
    return {ExitStatus::Failed, "out of memory"};
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again) return {ExitStatus::Failed, error.what()};
    return {ExitStatus::Failed,
            "cannot start another thread. Lower `threads`, or raise the limit on memory or on processes "
            "(ulimit -v, ulimit -u)."};
  } catch (const std::exception& error) {
    const std::string text = error.what();
    // LibTorch appends a stack trace from these words on.
    return {ExitStatus::Failed, text.substr(0, text.find("\nException raised from"))};
  } catch (...) {
    return {ExitStatus::Failed, "an exception of an unknown type"};
  }
}

void together(const Communicator& ranks, const std::function<void()>& work) {
  std::exception_ptr exception;
  try {
    work();
  } catch (...) {
    exception = std::current_exception();
  }
  const auto lowest = static_cast<int>(ranks.min(exception ? ranks.rank() : ranks.size()));
  if (lowest == ranks.size()) return;

  Failure failure;
  if (ranks.rank() == lowest) {
    failure = explain(exception);
    // A failure that rank 0 did not have may be particular to one rank or host, so the message names them.
    if (lowest != 0) failure.message = fmt::format("rank {} ({}): {}", lowest, host_name(), failure.message);
  }
  ranks.broadcast(bytes_of(failure.status), lowest);
  failure.message = ranks.broadcast(failure.message, lowest);
  failure.rank = lowest;
  if (!exception) throw AgreedExit(failure);
  try {
    std::rethrow_exception(exception);
  } catch (...) {
    std::throw_with_nested(AgreedExit(failure));  // For --debug.
  }
}

std::string on_first(const Communicator& ranks, const std::function<std::string()>& work) {
  std::string result;
  together(ranks, [&] {
    if (ranks.is_first()) result = work();
  });
  return ranks.broadcast(result, 0);
}

void rank_zero_first(const Communicator& ranks, const std::function<void()>& work) {
  const bool leads_node = ranks.split_by_node().is_first();
  const int own_turn = ranks.is_first() ? 0 : leads_node ? 1 : 2;
  for (int turn = 0; turn < 3; ++turn) {
    together(ranks, [&] {
      if (turn == own_turn) work();
    });
  }
}

void require_same(const Communicator& world, const std::string& text,
                  fmt::format_string<const std::string&, const std::string&> complaint) {
  const std::string first = world.broadcast(text, 0);
  together(world, [&] {
    if (text != first) throw InputError(complaint, text, first);
  });
}

}  // namespace baton
