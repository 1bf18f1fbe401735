#pragma once

// Reading a program's config.

#include <fstream>

#include "support.h"

namespace library_test {

// Each rank writes a copy of its own, so that none reads a file that another is still writing.
std::string write_config(const std::string& name, const std::string& text) {
  std::string path = "rank" + std::to_string(session->rank()) + "-" + name;
  std::ofstream(path) << text;
  return path;
}

TEST(Config, FromFilesTrainsAsTheSameTextDoes) {
  const Strings files{
      write_config("batch.json", R"({"train_batch_size": 12, "train_micro_batch_size_per_gpu": 3,
        "gradient_groups": 4, "threads": 1, "timeout_seconds": 120, "seed": 5})"),
      write_config("optimizer.yml", "optimizer: {type: SGD, params: {lr: 0.1}}\ngradient_clipping: 0\n")};
  EXPECT_EQ(session->configure_from(files).config().seed, 5U);

  PipelineEngine from_files(session->configure_from(files, {"seed=9"}), noisy_layers(), squared_error());
  PipelineEngine from_text(configure({"seed=9"}), noisy_layers(), squared_error());
  for (PipelineEngine* engine : {&from_files, &from_text}) train_until(*engine, 2);
  expect_same_bits(all_of(from_files), all_of(from_text));
}

TEST(Config, FromABadFileIsRefused) {
  expect_refusal([] { session->configure_from({"absent.json"}); }, "absent.json");
  const std::string misspelt = write_config("misspelt.json", R"({"train_bach_size": 12})");
  expect_refusal([&] { session->configure_from({misspelt}); }, "train_bach_size");
}

TEST(Config, ThatFreezesIsRefused) {
  expect_refusal([] { configure(gpt() + Strings{"freeze.layers=1"}); }, "would train every layer");
}

}  // namespace library_test
