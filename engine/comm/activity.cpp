#include "engine/comm/activity.h"

namespace baton {

Activity::Waiting::Waiting(Activity& activity)
    : activity_(activity), span_(activity.trace_.span(Phase::Waiting)) {
  const std::scoped_lock lock(activity_.mutex_);
  ++activity_.status_.waits;
}

Activity::Waiting::~Waiting() {
  const std::scoped_lock lock(activity_.mutex_);
  --activity_.status_.waits;
}

void Activity::begin(std::string_view operation) {
  const std::scoped_lock lock(mutex_);
  auto& text = status_.operation;
  text[operation.copy(text.data(), text.size() - 1)] = '\0';
  ++status_.beats;
}

void Activity::beat() {
  const std::scoped_lock lock(mutex_);
  ++status_.beats;
}

void Activity::set_step(int64_t step) {
  const std::scoped_lock lock(mutex_);
  status_.step = step;
}

void Activity::set_stage(int stage) {
  const std::scoped_lock lock(mutex_);
  status_.stage = stage;
}

Activity::Status Activity::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

}  // namespace baton
