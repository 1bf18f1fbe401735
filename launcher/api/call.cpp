#include "launcher/api/call.h"

namespace baton {

void rest(Job& job) {
  job.activity().begin("running the program's own code");
  job.rest(true);
}

Call::Call(Job& job, const std::string& name) : job_(job), was_resting_(job.rest(false)) {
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
  if (was_resting_) rest(job_);
}

}  // namespace baton
