#pragma once

#include <baton/lazy_layer.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

class Job;

// A config that is ready for this job: checked, with its batch sizes settled and its device open.
class Setup {
 public:
  struct Parts;  // Baton's own.
  explicit Setup(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  const Config& config() const;
  at::Device device() const;

  // The GPT of the config's `model` section or of its `init_from`: the embedding, the blocks, and the head
  // with its loss. A program may put its own layers among them.
  Layers gpt_layers() const;

  const Parts& parts() const { return *parts_; }

 private:
  std::shared_ptr<const Parts> parts_;
};

// This process's place in the job. Nothing that is made from it may outlive it.
class Session {
 public:
  explicit Session(Job& job) : job_(job) {}

  int rank() const;
  int ranks() const;

  // A config as the `baton` command reads it, except that it needs no `model` and no `data`. `overrides` are
  // "a.b=VALUE". All ranks call these together.
  Setup configure(std::string_view json, const std::vector<std::string>& overrides = {}) const;
  Setup configure_from(const std::vector<std::string>& files,
                       const std::vector<std::string>& overrides = {}) const;

 private:
  Job& job_;
};

// Runs `work` on every rank, and returns the process's exit status: 0, 2 after bad input, or else 1. An
// exception that leaves `work` on any rank ends the whole job with one message.
//
// Under mpirun it starts and ends MPI, unless the program has started MPI itself, with MPI_THREAD_MULTIPLE.
// Otherwise the job is this one process.
int run(const std::function<void(Session&)>& work);

}  // namespace baton
