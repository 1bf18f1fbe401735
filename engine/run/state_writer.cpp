#include "engine/run/state_writer.h"

#include <algorithm>
#include <deque>

namespace baton {
namespace {

constexpr int64_t kBlockElements = int64_t{1} << 20;

std::span<const float> values_of(const at::Tensor& tensor) {
  return {tensor.const_data_ptr<float>(), static_cast<size_t>(tensor.numel())};
}

}  // namespace

template <typename Files, typename Visit>
void StateWriter::for_each_piece(Files& files, const Visit& visit) {
  for (auto& file : files) {
    for (auto& tensor : file.tensors) {
      for (auto& block : tensor.blocks) {
        for (auto& piece : block.pieces) visit(file, piece);
      }
    }
  }
}

StateWriter::StateWriter(const Engine& engine)
    : plan_(engine.model().plan()),
      device_(engine.model().hardware().device),
      ranks_(engine.model().mesh().world.split(engine.model().mesh().stage())) {
  const Model& model = engine.model();
  for (int peer = 0; peer < plan_.expert_size; ++peer) {
    for (int part = 0; part < plan_.tensor_size; ++part)
      buckets_by_mp_rank_.push_back(make_buckets(model.specs(), plan_.mp_rank_at({.replica = peer, .tensor = part})));
  }

  std::vector<int64_t> load(ranks_.size());
  const auto add_file = [&](const std::string& name, const Bucket& bucket, size_t copies) -> File& {
    const auto idlest = std::ranges::min_element(load);
    for (const ParameterSpec& parameter : bucket.parameters)
      *idlest += parameter.elements() * static_cast<int64_t>(copies);
    return files_.emplace_back(File{name + ".safetensors", static_cast<int>(idlest - load.begin())});
  };
  for (const Weights::FlatParameter& flat : model.weights().flat()) {
    if (flat.stages.front() != model.mesh().stage()) continue;  // A copy of a shared weight.
    add_tensors(add_file(flat.bucket.name, flat.bucket, 1), flat, "", flat.master);
    if (flat.slots.empty()) continue;
    File& file = add_file(flat.bucket.name + ".optimizer", flat.bucket, flat.slots.size());
    for (size_t slot = 0; slot < flat.slots.size(); ++slot)
      add_tensors(file, flat, state_prefix(engine.slots()[slot]), flat.slots[slot]);
  }
  for (File& file : files_) std::ranges::sort(file.tensors, {}, &StoredTensor::name);
  if (plan_.snapshots_state || !(device_.is_cpu() || plan_.offloads_optimizer)) make_snapshot();
}

void StateWriter::add_tensors(File& file, const Weights::FlatParameter& flat, const std::string& prefix,
                              const at::Tensor& owned) const {
  for (int index = 0; index < std::ssize(flat.bucket.parameters); ++index) {
    const ParameterSpec& parameter = flat.bucket.parameters[index];
    StoredTensor& tensor = file.tensors.emplace_back(StoredTensor{prefix + parameter.name, parameter.shape});
    for (int64_t at = 0; at < parameter.elements(); at += kBlockElements) {
      Block& block =
          tensor.blocks.emplace_back(Block{{at, std::min(at + kBlockElements, parameter.elements())}});
      for (int peer = 0; peer < flat.copies.stride; ++peer) {
        for (int part = 0; part < (parameter.split ? plan_.tensor_size : 1); ++part)
          add_pieces(block, flat, index, {.replica = peer, .tensor = part}, owned);
      }
    }
  }
}

// Adds what each copy of the shard at `mp_rank` answers for.
void StateWriter::add_pieces(Block& block, const Weights::FlatParameter& flat, int parameter, const MeshCoordinate& mp_rank,
                             const at::Tensor& owned) const {
  const Bucket& bucket = *std::ranges::lower_bound(buckets_by_mp_rank_[mp_rank.replica * plan_.tensor_size + mp_rank.tensor],
                                                   flat.bucket.first_parameter, {}, &Bucket::first_parameter);
  const ParameterShard& parameter_shard = bucket.parameter_shards[parameter];
  const int64_t start = bucket.offsets[parameter];
  const IndexRange wanted{parameter_shard.elements_before(block.range.begin), parameter_shard.elements_before(block.range.end)};
  const DataParallelGroup copies(plan_, bucket, mp_rank.replica);
  for (int copy = 0; copy < copies.count(); ++copy) {
    const IndexRange shard = bucket.shard(copies.share(copy));
    const IndexRange range = overlap(wanted, {shard.begin - start, shard.end - start});
    if (range.size() <= 0) continue;
    Piece& piece = block.pieces.emplace_back(
        Piece{copies.replica(copy) * plan_.tensor_size + mp_rank.tensor, &parameter_shard, range});
    if (piece.owner == ranks_.rank())
      piece.values = piece.live = owned.narrow(0, start + range.begin - flat.owned.begin, range.size());
  }
}

void StateWriter::make_snapshot() {
  int64_t size = 0;
  for_each_piece(files_, [&](const File&, const Piece& piece) {
    size += piece.live.defined() ? piece.range.size() : 0;
  });
  snapshot_ = host_buffer({size}, at::kFloat, plan_.offloads_optimizer ? at::Device(at::kCPU) : device_);
  for_each_piece(files_, [&](const File&, Piece& piece) {
    if (!piece.live.defined()) return;
    size -= piece.range.size();
    piece.values = snapshot_.narrow(0, size, piece.range.size()).zero_();
    ranks_.activity().beat();
  });
}

Copy StateWriter::start_download() const {
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for_each_piece(files_, [&](const File&, const Piece& piece) {
    if (piece.live.defined() && !piece.live.is_cpu()) copies.emplace_back(piece.values, piece.live);
  });
  return copies.empty() ? Copy() : CopyStream(device_).copy(copies);
}

std::span<const float> StateWriter::fetch(const Piece& piece, std::vector<float>& buffer) const {
  if (piece.values.defined()) return values_of(piece.values);
  buffer.resize(piece.range.size());
  Requests arrival;
  ranks_.receive(piece.owner, std::as_writable_bytes(std::span(buffer)), arrival);
  arrival.wait(ranks_.activity());
  return buffer;
}

std::span<const float> StateWriter::assemble(const Block& block, Scratch& scratch) const {
  if (block.pieces.size() == 1) return fetch(block.pieces.front(), scratch.piece);
  scratch.block.resize(block.range.size());
  for (const Piece& piece : block.pieces) {
    const std::span<const float> values = fetch(piece, scratch.piece);
    piece.parameter_shard->for_each_run(piece.range, [&](int64_t offset, int64_t at, int64_t size) {
      std::ranges::copy(values.subspan(offset - piece.range.begin, size),
                        scratch.block.begin() + (at - block.range.begin));
    });
  }
  return scratch.block;
}

std::vector<WrittenFile> StateWriter::write(const std::filesystem::path& folder, Copy download,
                                            const std::function<void()>& release) const {
  if (snapshot_.defined()) {
    download.wait(ranks_.activity());
    // Not with ATen, which would start a second pool of threads for this one.
    for_each_piece(files_, [&](const File&, const Piece& piece) {
      if (piece.live.defined() && piece.live.is_cpu())
        std::ranges::copy(values_of(piece.live), piece.values.mutable_data_ptr<float>());
      ranks_.activity().beat();
    });
    release();
  }

  Requests sends;
  for_each_piece(files_, [&](const File& file, const Piece& piece) {
    if (file.writer != ranks_.rank() && piece.values.defined())
      ranks_.send(file.writer, std::as_bytes(values_of(piece.values)), sends);
  });

  std::deque<const Block*> due;  // In the order in which this rank's files take them.
  for (const File& file : files_) {
    if (file.writer != ranks_.rank()) continue;
    for (const StoredTensor& tensor : file.tensors) {
      for (const Block& block : tensor.blocks) due.push_back(&block);
    }
  }
  Scratch scratch;
  const auto next_block = [&](int64_t /*offset*/) {
    const Block& block = *due.front();
    due.pop_front();
    sends.done();
    return assemble(block, scratch);
  };
  // Also after a failure, so that the other ranks' sends can end and all can agree on it.
  const auto drain = [&] {
    while (!due.empty()) next_block(0);
    sends.wait(ranks_.activity());
    if (!snapshot_.defined()) release();
  };

  std::vector<WrittenFile> written;
  try {
    for (const File& file : files_) {
      if (file.writer != ranks_.rank()) continue;
      std::vector<TensorToWrite> tensors;
      tensors.reserve(file.tensors.size());
      for (const StoredTensor& tensor : file.tensors)
        tensors.push_back({tensor.name, tensor.shape, next_block});
      written.push_back(write_safetensors(folder / file.name, tensors, [&] { ranks_.activity().beat(); }));
    }
  } catch (...) {
    drain();
    throw;
  }
  drain();
  return written;
}

}  // namespace baton
