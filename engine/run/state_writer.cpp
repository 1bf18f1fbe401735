#include "engine/run/state_writer.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <deque>

namespace baton {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 20;

std::span<const float> values_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

}  // namespace

template <typename Files, typename Visit>
void StateWriter::for_each_piece(Files& files, const Visit& visit) {
  for (auto& file : files) {
    for (auto& tensor : file.tensors) {
      for (auto& piece : tensor.pieces) visit(file, piece);
    }
  }
}

StateWriter::StateWriter(const Engine& engine) : replicas_(engine.model().grid().replicas.duplicate()) {
  const Optimizer& optimizer = engine.optimizer();
  std::vector<int64_t> load(replicas_.size());
  const auto add_file = [&](const std::string& name, int64_t elements) -> File& {
    const auto idlest = std::ranges::min_element(load);
    *idlest += elements;
    return files_.emplace_back(File{name + ".safetensors", static_cast<int>(idlest - load.begin())});
  };

  const std::vector<Weights::Held>& buckets = engine.model().weights().held();
  for (size_t b = 0; b < buckets.size(); ++b) {
    const Weights::Held& held = buckets[b];
    if (held.stages.front() != engine.model().grid().stage()) continue;  // A copy of a shared weight.
    add_tensors(add_file(held.bucket.name, held.bucket.size()), held, "", held.master);
    if (optimizer.slots().empty()) continue;
    File& file =
        add_file(held.bucket.name + ".optimizer", held.bucket.size() * std::ssize(optimizer.slots()));
    for (size_t slot = 0; slot < optimizer.slots().size(); ++slot) {
      add_tensors(file, held, slot_prefix(optimizer.slots()[slot]), optimizer.state(b, slot));
    }
  }
  for (File& file : files_) std::ranges::sort(file.tensors, {}, &StoredTensor::name);
  if (!engine.model().plan().snapshots_state) return;

  int64_t size = 0;
  for_each_piece(files_,
                 [&](const File&, const Piece& piece) { size += piece.live.defined() ? piece.size : 0; });
  snapshot_ = at::empty({size}, at::kFloat);
  for_each_piece(files_, [&](const File&, Piece& piece) {
    if (piece.live.defined()) piece.values = snapshot_.narrow(0, size -= piece.size, piece.size).zero_();
    replicas_.activity().beat();
  });
}

void StateWriter::add_tensors(File& file, const Weights::Held& held, const std::string& prefix,
                              const at::Tensor& owned) const {
  const Bucket& bucket = held.bucket;
  const size_t first = file.tensors.size();
  for (const ParameterSpec& parameter : bucket.parameters)
    file.tensors.push_back({prefix + parameter.name, parameter.shape});

  for (int owner = 0; owner < replicas_.size(); ++owner) {
    const Extent shard = bucket.shard({owner, replicas_.size()});
    for (const Bucket::Piece& part : bucket.pieces(shard)) {
      for (int64_t done = 0; done < part.size; done += kPieceElements) {
        Piece piece{owner, std::min(kPieceElements, part.size - done)};
        if (owner == replicas_.rank()) {
          piece.values = piece.live =
              owned.narrow(0, shard.begin - held.owned.begin + part.at + done, piece.size);
        }
        file.tensors[first + part.parameter].pieces.push_back(std::move(piece));
      }
    }
  }
}

std::span<const float> StateWriter::fetch(const Piece& piece, std::vector<float>& buffer) const {
  if (piece.values.defined()) return values_of(piece.values);
  buffer.resize(piece.size);
  Requests arrival;
  replicas_.receive(piece.owner, std::as_writable_bytes(std::span(buffer)), arrival);
  arrival.wait(replicas_.activity());
  return buffer;
}

std::vector<WrittenFile> StateWriter::write(const std::filesystem::path& folder,
                                            const std::function<void()>& release) const {
  if (snapshot_.defined()) {
    // Not with ATen, which would start a second pool of threads for this one.
    for_each_piece(files_, [&](const File&, const Piece& piece) {
      if (piece.live.defined())
        std::ranges::copy(values_of(piece.live), piece.values.mutable_data_ptr<float>());
      replicas_.activity().beat();
    });
    release();
  }

  Requests sends;
  std::deque<const Piece*> due;  // In the order in which this rank's files take them.
  for_each_piece(files_, [&](const File& file, const Piece& piece) {
    if (file.writer == replicas_.rank()) {
      due.push_back(&piece);
    } else if (piece.values.defined()) {
      replicas_.send(file.writer, std::as_bytes(values_of(piece.values)), sends);
    }
  });

  std::vector<float> buffer;
  const auto next_piece = [&](int64_t /*offset*/) {
    const Piece& piece = *due.front();
    due.pop_front();
    sends.done();
    return fetch(piece, buffer);
  };
  // Also after a failure, so that the other replicas' sends can end and all can agree on it.
  const auto drain = [&] {
    while (!due.empty()) next_piece(0);
    sends.wait(replicas_.activity());
    if (!snapshot_.defined()) release();
  };

  std::vector<WrittenFile> written;
  try {
    for (const File& file : files_) {
      if (file.writer != replicas_.rank()) continue;
      std::vector<TensorToWrite> tensors;
      tensors.reserve(file.tensors.size());
      for (const StoredTensor& tensor : file.tensors)
        tensors.push_back({tensor.name, tensor.shape, next_piece});
      written.push_back(write_safetensors(folder / file.name, tensors, [&] { replicas_.activity().beat(); }));
    }
  } catch (...) {
    drain();
    throw;
  }
  drain();
  return written;
}

}  // namespace baton
