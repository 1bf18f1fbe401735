#pragma once

#include <baton/layer.h>

#include <deque>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "engine/transport/device_mesh.h"

namespace baton {

// The point-to-point traffic between pipeline stages: activations go forward, and their gradients go back. It
// carries each task's output to the task that consumes it, whether that is on this rank or on another.
class PipelineP2P {
 public:
  // Of a payload that is known to be one tensor in the compute dtype; empty for any other.
  using Shape = std::vector<int64_t>;

  PipelineP2P(const DeviceMesh& mesh, at::TensorOptions compute);

  void store_output(const Task& consumer, Payload payload);

  // Both sides must agree on whether the shape is known. If it is not, a description goes ahead, and
  // either may wait for the other.
  void send(const Task& consumer, int peer, const Shape& shape);
  void receive(const Task& consumer, int peer, const Shape& shape);

  // Waits for the payload if it is on its way.
  Payload take_input(const Task& consumer);

  // MPI moves a large message only while both sides are calling it.
  void poll();

  // Waits for all that was sent.
  void flush();

 private:
  struct Incoming {
    Payload payload;
    std::unique_ptr<Transfer> arrival;  // Null if it was made on this rank.
  };
  using Address = std::tuple<bool, int, int>;  // Whether it is an activation; the consumer's chunk and slot.

  static Address address_of(const Task& task) {
    return {task.pass == Pass::Forward, task.chunk, task.micro_batch};
  }
  void wait_for_sends(size_t allowed);

  const DeviceMesh& mesh_;
  at::TensorOptions compute_;
  std::unique_ptr<Transport> descriptions_;  // Between the hosts, whatever carries the tensors.
  std::map<Address, Incoming> incoming_;
  std::deque<std::unique_ptr<Transfer>> sends_;
};

}  // namespace baton
