// What needs no Python. tests/e2e/test_transformers.py compares with transformers itself.

#include <algorithm>
#include <random>

#include "checkpointing/huggingface/export.h"
#include "checkpointing/huggingface/shards.h"
#include "configs/models/family.h"
#include "tests/checkpointing/fixtures.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

class HuggingFace : public ::testing::Test {
 protected:
  ModelConfig read_config(const std::string& type, std::string_view keys) const {
    const std::string text = fmt::format(R"({{"model_type": "{}", {}}})", type, keys);
    return open_model(temp.write("config/config.json", text).parent_path()).model;
  }

  StoredModel trained(const ModelConfig& model, int64_t step = 1) const {
    fs::remove_all(temp / "run");
    save(temp / "run", step, 0, model);
    return open_model(temp / "run");
  }

  std::string export_to_out(const StoredModel& model, int64_t shard_bytes = 1 << 20) const {
    const std::map<std::string, std::string> tokenizer{{"tokenizer.json", "{}"},
                                                       {"tokenizer_config.json", "{}"},
                                                       {"generation_config.json", R"({"eos_token_id": 4})"}};
    return export_model(model, test_shapes, "run", tokenizer, Precision::Fp32, out, ignore_notice,
                        shard_bytes);
  }

  // Rewrites the export's weights after `change` has altered their names and shapes.
  void rewrite_weights(const std::function<void(TensorShapes&)>& change) const {
    TensorShapes shapes;
    for (const auto& [name, tensor] : read_hf_shards(out)) shapes[name] = tensor.shape;
    change(shapes);
    write_counting(out / "model.safetensors", shapes);
  }

  std::vector<float> stored(const std::string& name) const {
    const StoredTensor tensor = read_hf_shards(out).at(name);
    std::vector<float> values(count_elements(tensor.shape));
    tensor.read(PosixReader(tensor.path), 0, values);
    return values;
  }

  static std::string digest(const fs::path& path) {
    return verify_model(open_model(path), test_shapes).weights_digest;
  }

  TempDir temp;
  fs::path out = temp / "out";
};

TEST_F(HuggingFace, ReadsBothSpellingsOfRotarySettings) {
  const ModelConfig neox = read_config("gpt_neox", R"("rotary_pct": 0.5, "rotary_emb_base": 500,
      "rope_scaling": {"type": "linear", "factor": 2.0})");
  EXPECT_EQ(neox.rotary_dims(), 48);
  EXPECT_EQ(neox.rotary_base, 500);
  EXPECT_TRUE(neox.rotary_scaling == (RotaryScaling{RotaryScaling::Type::Linear, 2}));
  EXPECT_TRUE(neox == read_config("gpt_neox", R"("rope_scaling": null, "rope_parameters":
      {"rope_type": "linear", "factor": 2, "rope_theta": 500.0, "partial_rotary_factor": 0.5})"));

  const ModelConfig llama = read_config("llama", R"("rope_theta": 5e5, "rope_scaling": {"rope_type": "llama3",
      "factor": 8, "low_freq_factor": 2, "high_freq_factor": 3, "original_max_position_embeddings": 64})");
  EXPECT_EQ(llama.rotary_base, 5e5);
  EXPECT_TRUE(llama.rotary_scaling == (RotaryScaling{RotaryScaling::Type::Llama3, 8, 2, 3, 64}));
}

TEST_F(HuggingFace, DerivesTheSizesThatAreLeftOut) {
  const ModelConfig gpt2 = read_config("gpt2", R"("n_embd": 24, "n_inner": null, "n_positions": 100)");
  EXPECT_EQ(std::tuple(gpt2.intermediate_size, gpt2.head_dim, gpt2.num_kv_heads, gpt2.seq_length),
            std::tuple(96, 2, 12, 100));
  const ModelConfig llama = read_config("llama", R"("head_dim": 6, "max_position_embeddings": 131072)");
  EXPECT_EQ(std::tuple(llama.head_dim, llama.seq_length, llama.max_positions), std::tuple(6, 1024, 131072));
}

TEST_F(HuggingFace, MixtralKeepsItsSlidingWindow) {
  const ModelConfig mixtral = read_config("mixtral", R"("sliding_window": 4096)");
  EXPECT_EQ(std::tuple(mixtral.sliding_window.size, mixtral.max_positions), std::tuple(4096, 131072));
  export_to_out(trained(tiny_model("llama", {"moe.num_experts=3", "sliding_window.size=4096"})));
  EXPECT_EQ(open_model(out).model.sliding_window.size, 4096);
}

TEST_F(HuggingFace, FindsTheLayersThatHaveAWindow) {
  const auto windows = [&](const std::string& type, const std::string& keys) {
    const SlidingWindow window = read_config(type, R"("num_hidden_layers": 6, )" + keys).sliding_window;
    std::string marks;
    for (int64_t layer = 0; layer < 6; ++layer) marks += window.in_block(layer) ? 'w' : '.';
    return marks;
  };
  EXPECT_EQ(windows("mistral", R"("a": 1)"), "wwwwww");
  EXPECT_EQ(windows("mistral", R"("sliding_window": null)"), "......");
  EXPECT_EQ(windows("qwen2", R"("sliding_window": 9, "max_window_layers": 0)"), "......");
  EXPECT_EQ(windows("qwen2", R"("use_sliding_window": true)"), "......");
  EXPECT_EQ(windows("qwen3", R"("use_sliding_window": true, "max_window_layers": 4)"), "....ww");
  EXPECT_EQ(windows("qwen3_moe", R"("use_sliding_window": true, "max_window_layers": 4)"), "wwwwww");
  EXPECT_EQ(windows("gemma2", R"("a": 1)"), "w.w.w.");
  EXPECT_EQ(windows("gemma3_text", R"("a": 1)"), "wwwww.");
  EXPECT_EQ(windows("gemma3_text", R"("sliding_window_pattern": 3)"), "ww.ww.");
}

TEST_F(HuggingFace, ReadsGemmasTwoRotaryBasesInBothSpellings) {
  const ModelConfig gemma = read_config("gemma3_text", R"("rope_theta": 700, "rope_local_base_freq": 30,
      "rope_scaling": {"rope_type": "linear", "factor": 8})");
  EXPECT_EQ(std::tuple(gemma.rotary_base, gemma.rotary_scaling.factor), std::tuple(700, 8));
  EXPECT_EQ(std::tuple(gemma.sliding_window.rotary_base, gemma.sliding_window.rotary_scaling.factor),
            std::tuple(30, 1));
  EXPECT_TRUE(gemma ==
              read_config("gemma3_text", R"("rope_parameters": {"sliding_attention": {"rope_theta": 30},
      "full_attention": {"rope_type": "linear", "factor": 8, "rope_theta": 700}})"));
}

TEST_F(HuggingFace, MixtralHasAnAuxiliaryLossOnlyIfItsRoutersGiveTheirLogits) {
  EXPECT_EQ(read_config("mixtral", R"("router_aux_loss_coef": 0.5)").moe.aux_loss_weight, 0);
  EXPECT_EQ(read_config("mixtral", R"("router_aux_loss_coef": 0.5, "output_router_logits": true)")
                .moe.aux_loss_weight,
            0.5);
}

TEST_F(HuggingFace, RefusesSettingsByName) {
  const std::array<const char*, 3> cases[] = {
      {"bert", R"("a": 1)", "model_type is \"bert\""},
      {"early_neox", R"("a": 1)", "model_type is \"early_neox\""},
      {"gpt2", R"("add_cross_attention": true)", "add_cross_attention"},
      {"gpt2", R"("activation_function": "silu")", "activation_function is \"silu\""},
      {"gpt2", R"("n_embd": "wide")", "n_embd"},
      {"gpt2", R"("n_head": 0)", "n_head"},
      {"gpt2", R"("n_head": 7)", "7 heads"},
      {"gpt2", R"("n_layer": 1000000000)", "layers"},
      {"gpt_neox", R"("rotary_pct": 0.1)", "odd"},
      {"gpt_neox", R"("use_parallel_residual": 1)", "use_parallel_residual"},
      {"mixtral", R"("num_local_experts": 1)", "num_local_experts"},
      {"mixtral", R"("num_local_experts": 1000000000)", "num_local_experts"},
      {"mixtral", R"("num_experts_per_tok": 9)", "only 8 experts"},
      {"mixtral", R"("router_jitter_noise": 0.01)", "router_jitter_noise"},
      {"llama", R"("hidden_act": "relu")", "hidden_act"},
      {"llama", R"("num_key_value_heads": 5)", "num_key_value_heads"},
      {"llama", R"("quantization_config": {"bits": 4})", "quantization_config"},
      {"llama", R"("rope_scaling": {"rope_type": "dynamic"})", "rope_scaling.rope_type is \"dynamic\""},
      {"qwen2", R"("rope_scaling": {"type": "default", "mrope_section": [1]})", "mrope_section"},
      {"qwen2", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {"qwen2", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "no sliding_window"},
      {"qwen3", R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])", "linear_attention"},
      {"qwen3", R"("layer_types": ["full_attention"])", "each of the 32 layers"},
      {"qwen3_moe", R"("mlp_only_layers": 3)", "mlp_only_layers"},
      {"qwen3_moe", R"("shared_expert_intermediate_size": 64)", "shared_expert_intermediate_size"},
      {"gemma2", R"("final_logit_softcapping": -1)", "final_logit_softcapping"},
      {"gemma3_text", R"("use_bidirectional_attention": true)", "use_bidirectional_attention"},
      {"gemma3_text", R"("rope_parameters": {"rope_theta": 5})", "full_attention"},
      {"gemma3", R"("text_config": {"hidden_activation": "relu"})", "text_config.hidden_activation"},
      {"gemma3", R"("text_config": {}, "quantization_config": {"bits": 4})", "unquantized"},
      {"phi3", R"("rope_scaling": {"type": "su", "short_factor": [1]})", "must list 48 numbers"},
      {"phi3", R"("rope_scaling": {"type": "linear", "factor": 2})", "default and longrope"},
      {"olmo2", R"("num_hidden_layers": 1, "layer_types": ["sliding_attention"])", "layer_types"},
      {"olmo2", R"("clip_qkv": 8)", "clip_qkv"},
      {"llama", R"("rope_scaling": {"type": "linear"})", "rope_scaling.factor is missing"},
      {"llama", R"("rope_parameters": {"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
  };
  for (const auto& [type, keys, cause] : cases) {
    EXPECT_TRUE(refuses([&] { read_config(type, keys); }, {"config.json", cause})) << keys;
  }
}

TEST_F(HuggingFace, ExportThenImportGivesAnySliceOfTheSameWeights) {
  const std::pair<ModelConfig, const char*> cases[] = {
      {tiny_model("gpt_neox", {"tie_embeddings=true", "rotary_pct=0.5"}), "GPTNeoXForCausalLM"},
      {tiny_model("gpt2", {"tie_embeddings=false"}), "GPT2LMHeadModel"},
      {tiny_model("gpt_neox", {"positions=learned", "parallel_residual=false"}), "GPT2LMHeadModel"},
      {tiny_model("llama", {"num_kv_heads=1", "head_dim=6", "mlp_bias=true", "activation=geglu"}),
       "LlamaForCausalLM"},
      {tiny_model("llama", {"moe.num_experts=3", "moe.capacity_factor=1.5"}), "MixtralForCausalLM"},
      {tiny_model("llama", {"sliding_window.size=3"}), "MistralForCausalLM"},
      {tiny_model("llama", {"rotary_pct=0.5"}), "Phi3ForCausalLM"},
      {tiny_model("llama", {"qk_norm=head", "moe.num_experts=3", "moe.intermediate_size=7"}),
       "Qwen3MoeForCausalLM"},
  };
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat.
  for (const auto& [config, architecture] : cases) {
    for (const int64_t shard_bytes : {1000, 1 << 20}) {
      const StoredModel model = trained(config);
      EXPECT_EQ(export_to_out(model, shard_bytes), architecture);
      EXPECT_EQ(fs::exists(out / "model.safetensors.index.json"), shard_bytes == 1000);
      EXPECT_EQ(digest(out), digest(model.folder));

      const auto imported = open_tensors(open_model(out), test_shapes);
      for (const auto& [name, shape] : imported->shapes()) {
        const std::vector<float> whole = read_tensor(*imported, name);
        for (int trial = 0; trial < 10; ++trial) {
          const size_t offset = random() % whole.size();
          std::vector<float> slice(random() % (whole.size() - offset + 1));
          imported->read(name, static_cast<int64_t>(offset), slice);
          ASSERT_TRUE(std::ranges::equal(slice, std::span(whole).subspan(offset, slice.size()))) << name;
        }
      }
    }
  }
  EXPECT_EQ(list_folder(out), (Names{".baton-export", "config.json", "generation_config.json",
                                     "model.safetensors", "tokenizer.json", "tokenizer_config.json"}));
}

TEST_F(HuggingFace, EveryFamilyExportsAsItsOwnClassAndImportsAgain) {
  for (const ModelFamily& family : model_families()) {
    if (!family.transformers) continue;
    const StoredModel model = trained(tiny_model(std::string(family.name)));
    EXPECT_EQ(export_to_out(model), family.transformers->class_name);
    EXPECT_EQ(open_model(out).model.type, family.name);
    EXPECT_EQ(digest(out), digest(model.folder)) << family.name;
  }
}

TEST_F(HuggingFace, ArrangesRowsAsEachArchitectureDoes) {
  const auto own_qkv = [&](const ModelConfig& config) {
    const StoredModel model = trained(config);
    export_to_out(model);
    return read_tensor(*open_tensors(model, test_shapes), "blocks.0.attention.qkv.weight");
  };
  // Row 27 is channel 3 of the second head's key, with two heads of 8. Each row has 16 columns.
  std::vector<float> own = own_qkv(tiny_model("gpt_neox"));
  EXPECT_EQ(stored("gpt_neox.layers.0.attention.query_key_value.weight")[(24 + 8 + 3) * 16 + 5],
            own[27 * 16 + 5]);
  own = own_qkv(tiny_model("gpt2"));
  EXPECT_EQ(stored("transformer.h.0.attn.c_attn.weight")[5 * 48 + 27], own[27 * 16 + 5]);
  own = own_qkv(tiny_model("llama"));
  EXPECT_EQ(stored("model.layers.0.self_attn.k_proj.weight")[(8 + 3) * 16 + 5], own[27 * 16 + 5]);
}

TEST_F(HuggingFace, SkipsBuffersAndNeedsNoPrefix) {
  export_to_out(trained(tiny_model("gpt2")));
  rewrite_weights([](TensorShapes& shapes) {
    TensorShapes bare{{"h.0.attn.bias", {1, 1, 4, 4}}, {"h.0.attn.masked_bias", {}}};
    for (const auto& [name, shape] : shapes) bare[name.substr(name.find('.') + 1)] = shape;
    shapes = bare;
  });
  EXPECT_EQ(read_tensor(*open_tensors(open_model(out), test_shapes), "blocks.0.attention.qkv.bias"),
            stored("h.0.attn.c_attn.bias"));
}

TEST_F(HuggingFace, TakesATiedMatrixUnderEitherName) {
  export_to_out(trained(tiny_model("gpt2")));
  rewrite_weights([](TensorShapes& shapes) { shapes["lm_head.weight"] = {5, 16}; });
  EXPECT_TRUE(refuses([&] { digest(out); }, {"lm_head.weight differs", "tie_word_embeddings"}));
  rewrite_weights([](TensorShapes& shapes) { shapes.erase("transformer.wte.weight"); });
  EXPECT_EQ(read_tensor(*open_tensors(open_model(out), test_shapes), "embedding.tokens.weight"),
            stored("lm_head.weight"));
}

TEST_F(HuggingFace, NamesTheTensorsThatAreWrong) {
  export_to_out(trained(tiny_model("llama")));
  rewrite_weights([](TensorShapes& shapes) {
    shapes.erase("model.norm.weight");
    shapes["model.extra"] = {1};
    shapes["lm_head.weight"] = {16, 5};
  });
  EXPECT_TRUE(refuses([&] { digest(out); }, {"Missing: model.norm.weight", "Unexpected: \"model.extra\"",
                                             "lm_head.weight is [16, 5] and not [5, 16]"}));
}

TEST_F(HuggingFace, SaysWhyThereAreNoWeights) {
  temp.write("out/config.json", R"({"model_type": "gpt2"})");
  EXPECT_TRUE(refuses([&] { digest(out); }, {"holds no weights"}));
  temp.write("out/pytorch_model.bin", "");
  EXPECT_TRUE(refuses([&] { digest(out); }, {"pickled", "pytorch_model.bin", "save_pretrained"}));
  const fs::path index =
      temp.write("out/model.safetensors.index.json", R"({"weight_map": {"a": "../part"}})");
  EXPECT_TRUE(refuses([&] { digest(out); }, {"not a file in its folder"}));
  edit(index, "../", "");
  EXPECT_TRUE(refuses([&] { digest(out); }, {"out/part is missing"}));
}

TEST_F(HuggingFace, RefusesToExportOtherMaths) {
  for (const std::string setting : {"head_bias=true", "num_kv_heads=1", "activation=swiglu", "head_dim=16",
                                    "scale_embeddings=true", "final_norm=false", "positions=sinusoidal"}) {
    const std::string key = "model." + setting.substr(0, setting.find('='));
    EXPECT_TRUE(refuses([&] { export_to_out(trained(tiny_model("gpt_neox", {setting}))); }, {key}))
        << setting;
  }
  for (const std::string setting : {"sparse_attention.layers=[0]", "logit_softcap=3", "norm_unit_offset=true",
                                    "query_pre_attn_scalar=3"}) {
    const std::string key = "model." + setting.substr(0, setting.find('='));
    EXPECT_TRUE(refuses([&] { export_to_out(trained(tiny_model("qwen3", {setting}))); }, {key})) << setting;
  }
  EXPECT_FALSE(fs::exists(out));
}

TEST_F(HuggingFace, RefusesWeightsThatWouldNotBeFinite) {
  const auto export_large = [&](Precision precision) {
    export_model(trained(tiny_model(), 65'000), test_shapes, "run", {}, precision, out, ignore_notice);
  };
  EXPECT_TRUE(refuses([&] { export_large(Precision::Fp16); }, {"infinite in fp16", "--dtype bf16"}));
  EXPECT_FALSE(fs::exists(out));

  export_large(Precision::Bf16);
  const std::string good = digest(out);
  EXPECT_TRUE(refuses([&] { export_large(Precision::Fp16); }, {"infinite in fp16"}));
  EXPECT_EQ(digest(out), good);

  const std::string weights = read_file(out / "model.safetensors");
  overwrite(out / "model.safetensors", weights.substr(0, weights.size() - 2) + "\xC0\x7F");  // A bf16 NaN.
  EXPECT_TRUE(refuses(
      [&] {
        export_model(open_model(out), test_shapes, "", {}, Precision::Fp32, temp / "copy", ignore_notice);
      },
      {"not finite"}));
}

TEST_F(HuggingFace, ReplacesOnlyAnExportOfTheSameRunOrOneThatCanBeMadeAgain) {
  const auto export_run = [&](const char* folder, const char* run_id) {
    export_model(open_model(temp / folder), test_shapes, run_id, {}, Precision::Bf16, out, ignore_notice);
    return digest(out);
  };
  save(temp / "a", 100);
  save(temp / "b", 200);
  const std::string first = export_run("a", "a");
  for (const char* run_id : {"b", ""})
    EXPECT_TRUE(refuses([&] { export_run("b", run_id); }, {"another run or model"}));
  EXPECT_EQ(digest(out), first);

  save(temp / "a", 300, /*keep=*/1);
  const std::string second = export_run("a", "a");
  EXPECT_NE(second, first);

  // Without an id, the run must still keep the checkpoint that was exported.
  save(temp / "a", 400);
  EXPECT_NE(export_run("a", ""), second);
  save(temp / "a", 500, /*keep=*/1);
  EXPECT_TRUE(refuses([&] { export_run("a", ""); }, {"another run or model"}));
}

TEST_F(HuggingFace, ExportDestroysNothing) {
  const StoredModel model = trained(tiny_model());
  for (const char* name :
       {"config.json", "tokenizer.json", "model.safetensors.index.json", "manifest.json"}) {
    const fs::path theirs = temp.write(out / name, "mine");
    EXPECT_TRUE(refuses([&] { export_to_out(model); }, {name, "in the way"}));
    EXPECT_EQ(list_folder(out), Names{name});
    fs::remove(theirs);
  }
  const fs::path readme = temp.write("out/README.md", "mine");
  export_to_out(model);
  export_to_out(model);
  EXPECT_EQ(read_file(readme), "mine");
  EXPECT_TRUE(refuses([&] { export_to_out(open_model(out / ".")); }, {"being exported"}));
}

TEST_F(HuggingFace, ACrashedExportIsTheOldModelOrTheNewOrNone) {
  save(temp / "old", 9);
  const StoredModel old_model = open_model(temp / "old");
  const StoredModel model = trained(tiny_model());
  const Names whole{digest(old_model.folder), digest(model.folder)};
  for (int call = 0;; ++call) {
    export_to_out(old_model, 4000);
    try {
      const FaultyDisk disk(call, EIO, true);
      export_to_out(model, 4000);
      EXPECT_GT(call, 30);
      return;
    } catch (const Error&) {
      if (!fs::exists(out / "config.json")) continue;
      EXPECT_EQ(std::ranges::count(whole, digest(out)), 1) << call;
    }
  }
}

}  // namespace
}  // namespace baton::testing
