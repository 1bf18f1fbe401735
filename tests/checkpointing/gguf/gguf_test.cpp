// What can be checked without llama.cpp: the refusals, and what happens to the file. tests/e2e/test_gguf.py
// checks what llama.cpp computes.

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "checkpointing/gguf/architecture.h"
#include "checkpointing/gguf/export.h"
#include "checkpointing/json.h"
#include "configs/models/family.h"
#include "tests/checkpointing/fixtures.h"
#include "tests/support/support.h"

namespace baton::gguf {
namespace {

namespace fs = std::filesystem;
using namespace baton::testing;
using Texts = std::vector<std::string>;

// Five ids, as `tiny_model` has. `patch` is merged into the file.
ExportedTokenizer byte_level(const char* patch = "{}") {
  Json file = Json::parse(R"({
      "added_tokens": [{"content": "<end>", "special": true}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2, "c": 3}, "merges": ["a b"]}})");
  file.merge_patch(Json::parse(patch));
  return {.json = file.dump(), .end_tokens = {4}};
}

ExportedTokenizer sentencepiece(const char* patch = "{}") {
  Json file = Json::parse(R"({
      "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
      "model": {"type": "BPE", "byte_fallback": true,
                "vocab": {"▁": 256, "a": 257, "b": 258, "ab": 259, "▁a": 260, "▁ab": 261},
                "merges": [["▁", "ab"], ["▁", "a"], ["a", "b"], ["▁a", "b"]]}})");
  for (int byte = 0; byte < 256; ++byte) file["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
  file.merge_patch(Json::parse(patch));
  return {.json = file.dump()};
}

template <typename Type>
Type value_of(const ExportedTokenizer& tokenizer, int64_t rows, std::string_view key) {
  Texts notices;
  for (const auto& [name, value] : vocabulary_metadata(tokenizer, rows, notices)) {
    if (name == fmt::format("tokenizer.ggml.{}", key)) return std::get<Type>(value);
  }
  throw Error("there is no {}", key);
}

::testing::AssertionResult is_refused(const ExportedTokenizer& tokenizer, std::string_view why,
                                      int64_t rows = 300) {
  Texts notices;
  return refuses([&] { vocabulary_metadata(tokenizer, rows, notices); }, {"cannot export as GGUF", why});
}

void export_run(const fs::path& run, const fs::path& out, const std::string& run_id = "",
                TensorType type = TensorType::F32) {
  export_model(open_model(run), test_shapes, run_id, byte_level(), type, out, ignore_notice);
}

TEST(GgufArchitecture, EveryFamilyOfTransformersHasOne) {
  for (const ModelFamily& family : model_families()) {
    if (!family.transformers) continue;
    const Architecture graph = choose_architecture(tiny_model(std::string(family.name), {"num_layers=2"}));
    EXPECT_EQ(graph.family, family.name == "mistral" || family.name == "mixtral" ? "llama" : family.name);
  }
}

TEST(GgufArchitecture, ASettingThatLlamaCppWouldIgnoreIsRefusedByName) {
  const std::pair<const char*, Texts> cases[] = {
      {"gpt2", {"norm_placement=post"}},
      {"gpt2", {"positions=sinusoidal"}},
      {"gpt2", {"final_norm=false"}},
      {"gpt2", {"head_dim=4"}},
      {"gpt2", {"parallel_residual=true"}},
      {"gpt_neox", {"activation=relu"}},
      {"gpt_neox", {"head_bias=true"}},
      {"gpt_neox", {"sparse_attention.layers=[0]"}},
      {"gpt_neox", {"moe.num_experts=2"}},
      {"llama", {"logit_softcap=5"}},
      {"llama", {"attention_softcap=5"}},
      {"llama", {"qk_norm=full"}},
      {"llama", {"norm=layernorm"}},
      {"llama", {"num_layers=513"}},
      {"mixtral", {"sliding_window.size=2"}},
      {"mixtral", {"mlp_bias=true"}},
      {"qwen2", {"sliding_window.size=2"}},
      {"qwen3", {"attention_output_bias=true"}},
      {"qwen3", {"rotary_scaling.type=llama3", "rotary_scaling.factor=2"}},
      {"qwen3", {"rotary_scaling.type=yarn", "rotary_scaling.factor=2", "rotary_scaling.beta_fast=8"}},
      {"qwen3_moe", {"moe.interval=2", "num_layers=4"}},
      {"gemma2", {"tie_embeddings=false"}},
      {"gemma2", {"logit_softcap=0"}},
      {"gemma2", {"attention_softcap=0"}},
      {"gemma3_text", {"sliding_window.layers=[1]", "sliding_window.size=2", "num_layers=3"}},
      {"olmo2", {"rotary_pct=0.5"}},
  };
  for (const auto& [type, settings] : cases) {
    const ModelConfig model = tiny_model(type, settings);
    const std::string key = "model." + settings[0].substr(0, settings[0].find_first_of("=."));
    EXPECT_TRUE(refuses([&] { choose_architecture(model); }, {"cannot export as GGUF", key})) << type;
  }
}

TEST(GgufArchitecture, AWindowThatCoversTheContextIsNoWindow) {
  EXPECT_EQ(choose_architecture(tiny_model("mistral", {"sliding_window.size=4"})).name, "llama");
  EXPECT_EQ(choose_architecture(tiny_model("mistral", {"sliding_window.size=3"})).name, "mimo2");
}

TEST(GgufVocabulary, RulesThatLlamaCppLacksAreRefused) {
  EXPECT_TRUE(is_refused(byte_level(R"({"model": {"type": "WordLevel", "merges": null}})"), "WordLevel"));
  EXPECT_TRUE(is_refused(byte_level(R"({"pre_tokenizer": {"add_prefix_space": true}})"), "add_prefix_space"));
  EXPECT_TRUE(is_refused(byte_level(R"({"pre_tokenizer": {"use_regex": false}})"), "no pattern"));
  EXPECT_TRUE(is_refused(byte_level(R"({"normalizer": {"type": "Lowercase"}})"), "Lowercase"));
  EXPECT_TRUE(is_refused(byte_level(R"({"model": {"unk_token": "c"}})"), "unk_token"));
  EXPECT_TRUE(is_refused(byte_level(R"({"model": {"ignore_merges": true, "vocab": {"ba": 4}}})"), "\"ba\""));
  EXPECT_TRUE(is_refused(byte_level(R"({"added_tokens": [{"content": "x", "lstrip": true}]})"), "lstrip"));
  EXPECT_TRUE(is_refused(byte_level(), "5 ids", 3));

  EXPECT_TRUE(is_refused(sentencepiece(R"({"model": {"byte_fallback": false}})"), "byte_fallback"));
  EXPECT_TRUE(is_refused(sentencepiece(R"({"model": {"vocab": {"<0x80>": null}}})"), "<0x80>"));
  EXPECT_TRUE(is_refused(sentencepiece(R"({"model": {"vocab": {"ba": 262}}})"), "\"ba\""));
  EXPECT_TRUE(is_refused(sentencepiece(R"({"normalizer": null})"), "U+2581"));

  ExportedTokenizer many = sentencepiece();
  many.end_tokens = {0, 1, 2, 3, 4, 5, 6};
  EXPECT_TRUE(is_refused(many, "7 end tokens"));
}

TEST(GgufVocabulary, IgnoreMergesMayDifferWhereItChangesNothing) {
  EXPECT_EQ(value_of<std::string>(byte_level(R"({"model": {"ignore_merges": true}})"), 5, "pre"), "gpt-2");
}

// "▁ab" is the result of the first merge in the list, but only the last one is ever applied to it.
TEST(GgufVocabulary, AScoreIsTheRankOfTheMergeThatMakesTheToken) {
  const auto scores = value_of<std::vector<float>>(sentencepiece(), 262, "scores");
  EXPECT_EQ(std::vector(scores.end() - 3, scores.end()), (std::vector<float>{-3, -2, -4}));
}

TEST(GgufVocabulary, ThereIsOneTokenForEachRow) {
  const ExportedTokenizer tokenizer = byte_level(R"({"added_tokens": [{"content": "[PAD5]"}]})");
  EXPECT_EQ(value_of<Texts>(tokenizer, 6, "tokens"), (Texts{"a", "b", "ab", "c", "[PAD5]", "[PAD5]_"}));
  EXPECT_EQ(value_of<std::vector<int32_t>>(tokenizer, 6, "token_type"), (std::vector{1, 1, 1, 1, 4, 5}));

  ExportedTokenizer longer = byte_level();
  longer.end_tokens = {4, 3};
  EXPECT_EQ(value_of<Texts>(longer, 4, "tokens").size(), 4);
  EXPECT_EQ(value_of<uint32_t>(longer, 4, "eos_token_id"), 3);
}

TEST(GgufTensorType, Q8TellsOfValuesThatItCannotHold) {
  std::vector<std::byte> block(34);
  const auto holds = [&](float value) {
    std::vector<float> values(32);
    values[7] = value;
    return encode_elements(TensorType::Q8, values, block);
  };
  EXPECT_FALSE(holds(std::nanf("")));
  EXPECT_FALSE(holds(-std::numeric_limits<float>::infinity()));
  EXPECT_FALSE(holds(1e7));
  EXPECT_TRUE(holds(8e6));
  EXPECT_TRUE(holds(1e-40F));
  EXPECT_EQ(block, std::vector<std::byte>(34));
}

TEST(GgufFile, OnlyWhatCanBeMadeAgainIsReplaced) {
  const TempDir dir;
  const fs::path out = dir / "model.gguf";
  save(dir / "run", 1);
  export_run(dir / "run", out);
  export_run(dir / "run", out, "", TensorType::BF16);  // The same weights.
  save(dir / "run", 2);
  export_run(dir / "run", out, "id");  // The run still keeps step 1.
  save(dir / "run", 3, 1);
  const std::string second = read_file(out);
  EXPECT_TRUE(refuses([&] { export_run(dir / "run", out); }, {"another run"}));
  EXPECT_TRUE(refuses([&] { export_run(dir / "run", out, "other"); }, {"another run"}));
  EXPECT_EQ(read_file(out), second);
  export_run(dir / "run", out, "id");
  EXPECT_NE(read_file(out), second);

  for (const std::string& foreign :
       Texts{"notes", second.substr(0, 40), second.substr(0, second.size() - 32)}) {
    overwrite(out, foreign);
    EXPECT_TRUE(refuses([&] { export_run(dir / "run", out, "id"); }, {"in the way"}));
    EXPECT_EQ(read_file(out), foreign);
  }
  EXPECT_TRUE(refuses([&] { export_run(dir / "run", dir / "run"); }, {"not a file"}));
  EXPECT_EQ(list_folder(dir.path()), (Texts{"model.gguf", "run"}));
}

TEST(GgufFile, ALinkIsFollowedAndAnEmptyFileIsReplaced) {
  const TempDir dir;
  save(dir / "run", 1);
  fs::create_symlink(dir.write("far/model.gguf", ""), dir / "link.gguf");
  export_run(dir / "run", dir / "link.gguf");
  EXPECT_TRUE(fs::is_symlink(dir / "link.gguf"));
  EXPECT_TRUE(read_file(dir / "far/model.gguf").starts_with("GGUF"));
}

TEST(GgufFile, AFailureAtAnyPointLeavesTheOldFileOrTheNew) {
  const TempDir dir;
  const fs::path out = dir / "model.gguf";
  save(dir / "run", 1);
  export_run(dir / "run", out, "", TensorType::F16);
  const std::string old_file = read_file(out);
  export_run(dir / "run", out);
  const std::string new_file = read_file(out);

  int failures = 0;
  for (int call = 0, calls = 1; call < calls; ++call) {
    overwrite(out, old_file);
    {
      const FaultyDisk disk(call, ENOSPC);
      try {
        export_run(dir / "run", out);
      } catch (const Error&) {
        ++failures;
      }
      calls = static_cast<int>(disk.calls().size()) + 1;
    }
    EXPECT_TRUE(read_file(out) == old_file || read_file(out) == new_file) << call;
    fs::remove_all(dir / ".model.gguf.baton-staging");  // This process would wait for its own lock file.
  }
  EXPECT_GT(failures, 5);
  EXPECT_EQ(read_file(out), new_file);
}

}  // namespace
}  // namespace baton::gguf
