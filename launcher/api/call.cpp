#include "launcher/api/call.h"

namespace baton {

void enter_user_code(Job& job) {
  job.activity().begin("running the program's own code");
  job.pause_timeout(true);
}

Call::Call(Job& job, const std::string& name) : job_(job), was_in_user_code_(job.pause_timeout(false)) {
  job.activity().begin("calling " + name);
  job.guard([&] {
    const std::string first = job.world().broadcast(name, 0);
    if (first != name)
      throw Error("rank 0 calls {} here. All ranks must make the same calls in the same order.", first);
    job.world().barrier();
    return ExitStatus::Finished;
  });
}

Call::~Call() {
  if (was_in_user_code_) enter_user_code(job_);
}

}  // namespace baton
