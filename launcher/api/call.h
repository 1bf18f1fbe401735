#pragma once

#include <string>

#include "launcher/runtime/job.h"

namespace baton {

// Marks this rank as running the program's own code, which may take any time.
void enter_user_code(Job& job);

// A program's call into the library. The watchdog counts time only while some rank is in one.
class Call {
 public:
  // Ends the job unless all ranks have come to a call of this `name`.
  Call(Job& job, const std::string& name);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

 private:
  Job& job_;
  bool was_in_user_code_;
};

// Runs `work` as a call into the library. An AgreedExit is thrown on all ranks, so the program may catch it
// and go on. Any other failure aborts the job from here, since the other ranks would wait for this one for
// ever.
template <typename Work>
auto collective(Job& job, const std::string& name, const Work& work) {
  const Call call(job, name);
  try {
    return work();
  } catch (const AgreedExit&) {
    throw;
  } catch (const std::exception& exception) {
    job.abort(exception);
  } catch (...) {
    job.abort(std::exception());
  }
}

}  // namespace baton
