#pragma once

// The parts of `baton selftest`. All ranks call everything here together.

#include <functional>
#include <string>
#include <string_view>

#include "launcher/runtime/device.h"

namespace baton {

// Prints each check's line as soon as it is known, so that a crash or a hang shows where it happened.
class Findings {
 public:
  explicit Findings(Job& job) : job_(job) {}

  // `problem` is this rank's, or empty. The line shows the lowest rank's problem, or else `detail`.
  void add(std::string_view check, const std::string& problem, std::string_view detail = {});
  void skip(std::string_view check, std::string_view reason);

  int passed() const { return passed_; }
  int failed() const { return failed_; }

 private:
  void print(std::string_view verdict, std::string_view check, std::string_view detail);

  Job& job_;
  int passed_ = 0;
  int failed_ = 0;
};

// Copies between host and GPU, and messages over each transport that these ranks could use.
void test_transports(Job& job, const Device& device, Findings& findings);

// Trains a small model on each rank alone and then on several layouts of all the ranks.
void test_same_bits(Job& job, const Device& device, Findings& findings);

}  // namespace baton
