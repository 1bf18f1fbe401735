#include "configs/settings.h"

#include <unistd.h>

#include "base/secrets.h"
#include "base/wording.h"
#include "configs/changes.h"
#include "configs/reading/document.h"
#include "tests/configs/reading.h"

namespace baton::testing {
namespace {

TEST(Text, FilesAsPeopleSaveThemGiveTheCleanResult) {
  const std::string clean = R"({"seed": 500000000, "output_dir": "é😀 //#,}"})";
  const std::u16string wide = uR"({"seed": 500000000, "output_dir": "é😀 //#,}"})";
  const std::vector<ConfigText> variants{
      {"a.json", clean},
      {"a.json", "\xEF\xBB\xBF" + clean + "\r\n"},
      {"a.json", utf16(u"\uFEFF" + wide, false)},
      {"a.json", utf16(u"\uFEFF" + wide, true)},
      {"a.yml", R"({"seed":500000000,"output_dir":"\u00e9😀 //#,}"})"},
      {"a.yml", "{\n\t\"seed\": 500000000, # why\n\t\"output_dir\": \"é😀 //#,}\",\n}\n"},
      {"a.yaml", "seed: 500000000\ndata: {cache_dir: &folder \"é😀 //#,}\"}\noutput_dir: *folder\n"},
      {"/dev/stdin", "{\"seed\": 5e8, // why\n\"output_dir\": \"é\\ud83d\\ude00 //#,}\",}"},
      {"a.json",
       "// it's \"mine\r{\r# caf\xE9\r\n\t\"seed\": 5e8, /* , */ \"output_dir\": \"é😀 //#,}\", // x\n}"},
      {"a.json",
       R"({"$schema": "s.json", "seed": 500000000.0, "output_dir": "é😀 //#,}", "stop": {}, "threads": null})"},
      {"A.YML", "---\r\nseed: 500_000_000 # why\r\noutput_dir: 'é😀 //#,}'\r\n"},
      {"/dev/fd/63", R"({seed: 5.e8, deterministic: True, "output_dir": "é😀 //#,}",})"},
  };
  for (const ConfigText& variant : variants) {
    const Outcome outcome = read({kTiny, variant});
    EXPECT_EQ(outcome.error + outcome.notices, "") << variant.bytes;
    EXPECT_EQ(outcome.config.seed, 500000000);
    EXPECT_EQ(outcome.config.output_dir, "é😀 //#,}");
  }
}

TEST(Text, BrokenFilesAreRefusedWithThePlace) {
  std::string laughs = "a0: &a0 [1, 1, 1, 1]\n";
  for (int i = 1; i < 25; ++i)
    laughs += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, \"{2}\"]\n", i, i - 1, std::string(4000, 'x'));
  std::string crowded = "{";
  for (int i = 0; i < 3000; ++i) crowded += fmt::format("\"k{}\": 1,", i);
  const std::vector<std::pair<ConfigText, Strings>> cases{
      {{"a.json", "{\r\n  /* é */\r\n  \"seed\": 1\r\n  x}"}, {"a.json: line 4, column 3"}},
      {{"a.json", "{\"seed\": 1"}, {"line 1, column 11", "end of input"}},
      {{"a.json", "{,}"}, {"line 1, column 2"}},
      {{"a.json", "{} /* open"}, {"line 1"}},
      {{"a.json", "{\"seed\": 1e999}"}, {"line 1", "overflow"}},
      {{"a.json", R"({"stop": {"at_step": 1, "at_step": 1}})"}, {"\"stop.at_step\" is given twice"}},
      {{"a.json", R"({"stop": {"at_step": 1}, "stop.at_step": 2})"}, {"disagree"}},
      {{"a.json", " // nothing\n"}, {"a.json", "empty"}},
      {{"a.json", "[1]"}, {"a.json", "an object"}},
      {{"a.json", std::string("{} \0\1", 5)}, {"not a text file"}},
      {{"a.json", std::string(100000, '[')}, {"32 levels"}},
      {{"a.json", std::string(kLargestConfigBytes + 1, ' ')}, {"4 MiB"}},
      {{"a.json", crowded + "}"}, {"2000 keys"}},
      {{"a.json", utf16(u"{}", false)}, {"a.json", "no byte-order mark", "UTF-8"}},
      {{"/dev/stdin", "{\"seed\": [1}"}, {"line 1", "not valid JSON or YAML"}},
      {{"a.yml", "# nothing\n"}, {"a.yml", "empty"}},
      {{"a.yml", "{\"seed\": 1, // why\n\"threads\": 2}"}, {"a.yml: line"}},
      {{"a.yml", "{\"seed\": 1, // why \"threads\": 2}"}, {"a.yml: line 1", "starts with #"}},
      {{"a.yml", "stop: {at_step: 1, at_step: 1}"}, {"\"stop.at_step\" is given twice"}},
      {{"a.yml", crowded + "}"}, {"2000 keys"}},
      {{"a.yml", "seed: 1\nseed: 2\n"}, {"\"seed\" is given twice"}},
      {{"a.yml", "seed: 1\nstop: {at_step: [1}\n"}, {"a.yml: line 2", "YAML"}},
      {{"a.yml", "seed: 1\nstop:\n\tat_step: 1\n"}, {"a.yml: line 3", "indented with a tab"}},
      {{"a.yml", "seed: 1\nthreads:\u00A02\nstop: {}\n"}, {"line 2 has a no-break space"}},
      {{"a.yml", "seed: 1\n---\nthreads: 2\n"}, {"line 2", "more text"}},
      {{"a.yml", "{seed: 1},\n"}, {"line 1"}},
      {{"a.yml", "a: &a [*a]\n"}, {"32 levels"}},
      {{"a.yml", "a: " + std::string(100000, '[')}, {"a.yml"}},
      {{"a.yml", laughs}, {"expands past"}},
      {{"a.yml", "output_dir: caf\xE9\n"}, {"a.yml", "UTF-8"}},
  };
  for (const auto& [file, parts] : cases) EXPECT_TRUE(holds(read({kTiny, file}).error, parts));
}

TEST(Settings, ReadsFilesAndPipesAndNamesWhatItCannot) {
  const TempDir dir;
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const std::string piped = R"({"init_from": "gpt2", "timeout_seconds": 5, "output_dir": 7})";
  ASSERT_EQ(write(ends[1], piped.data(), piped.size()), std::ssize(piped));
  close(ends[1]);
  const Settings settings =
      Settings::read({dir.write("my run.json", kTiny.bytes), fmt::format("/dev/fd/{}", ends[0])}, {});
  close(ends[0]);
  EXPECT_EQ(settings.init_from(), "gpt2");
  EXPECT_EQ(settings.timeout_seconds(), 5);
  EXPECT_EQ(settings.output_dir(), "runs/default");
  EXPECT_TRUE(refuses([&] { settings.to_config({}); }, {"output_dir", "string"}));
  EXPECT_TRUE(refuses([&] { Settings::read({dir / "gone.json"}, {}); }, {"gone.json", "No such file"}));
  EXPECT_TRUE(refuses([&] { Settings::read({dir.path()}, {}); }, {"directory"}));
  EXPECT_TRUE(refuses([&] { Settings::read({"/dev/zero"}, {}); }, {"4 MiB"}));
}

TEST(Settings, AConfigIsStoredWithoutSecretsAndARenewedOneIsNoChange) {
  const Config first{.data = {.train = {{"https://me:hunter2@host/a?token=hunter2", 1}, {"b.txt", 2}}}};
  Config renewed = first;
  renewed.data.train[0].path = "https://me:hunter3@host/a?token=hunter3";
  const std::string json = to_json(first);
  EXPECT_EQ(json.find("hunter"), std::string::npos);
  EXPECT_TRUE(changes(first, renewed).empty());
  renewed.data.train[0].path = redact_url(first.data.train[0].path);
  EXPECT_EQ(to_json(renewed), json);
}

TEST(Settings, LaterLayersWin) {
  const ConfigText first{"a.json",
                         R"({"train_steps": 5, "seed": 1, "fp16": {"enabled": true}, "stop": {"at_step": 3},
      "optimizer": {"params": {"lr": 0.5, "betas": [0.5, 0.5]}}, "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 9}}})"};
  const std::vector<std::pair<Strings, std::string>> cases{
      {{"seed=2", "seed=18446744073709551615"}, "seed=18446744073709551615 train_steps=5"},
      {{"train_epochs=1.5"}, "train_steps=null train_epochs=1.5"},
      {{"train_epochs=1.5", "train_steps=7"}, "train_steps=7 train_epochs=null"},
      {{R"(stop={"after_minutes": 2})"}, "stop.at_step=3 stop.after_minutes=2"},
      {{"seed=null", "scheduler=null"}, "seed=1234 scheduler.type=Constant"},
      {{"stop=null", "stop.after_minutes=2"}, "stop.at_step=0 stop.after_minutes=2"},
      {{"bf16.enabled=true"}, "fp16.enabled=false bf16.enabled=true"},
      {{"bf16.enabled=auto"}, "fp16.enabled=true bf16.enabled=false"},
      {{"optimizer.params.lr=auto"}, "optimizer.params.lr=0.5 scheduler.params.warmup_max_lr=0.5"},
      {{R"(optimizer={"type": "sgd", "params": {"momentum": 0.9}})"},
       "optimizer.type=SGD optimizer.params.lr=0.5"},
      {{"output_dir=2024", "data.train=a=b.txt", "pipeline.schedule=gpipe"},
       "output_dir=2024 data.train=a=b.txt"},
      {{"pipeline.partition.weighted=0.8"}, "pipeline.partition={weighted:0.8}"},
  };
  for (const auto& [overrides, values] : cases) EXPECT_TRUE(gives(read({kTiny, first}, overrides), values));
}

TEST(Settings, DefaultsFollowTheTypesAndSizes) {
  const std::vector<std::pair<Strings, std::string>> cases{
      {{},
       "model.head_dim=16 model.num_kv_heads=4 model.intermediate_size=256 model.max_positions=16 "
       "gradient_clipping=1"},
      {{"model.type=gpt2"},
       "model.positions=learned model.activation=gelu_tanh model.tie_embeddings=true model.hidden_dropout=0"},
      {{"model.type=llama", "model.hidden_size=4096"},
       "model.intermediate_size=11008 model.norm_eps=1e-06 model.rotary_pct=1"},
      {{"model.hidden_dropout=0.1"}, "model.embedding_dropout=0.1 model.attention_dropout=0"},
      {{"model.hidden_size=50", "model.head_dim=24"}, "model.head_dim=24"},
      {{"model.vocab_size=257", "model.vocab_multiple=128"}, "model.vocab_size=384"},
      {{"optimizer.type=adagrad"}, "optimizer.params.lr=0.01 optimizer.params.eps=1e-10"},
      {{"optimizer.type=RMSprop"}, "optimizer.params.lr=0.01 optimizer.params.eps=1e-08"},
      {{R"(scheduler={"type": "OneCycle", "params": {"cycle_min_lr": 0, "cycle_max_lr": 1, "cycle_first_step_size": 7}})"},
       "scheduler.params.cycle_second_step_size=7 optimizer.params.lr=1"},
  };
  for (const auto& [overrides, values] : cases) EXPECT_TRUE(gives(read({kTiny}, overrides), values));
}

TEST(Settings, RefusalsSayWhereAndWhatToDo) {
  const std::vector<std::pair<std::string, Strings>> cases{
      {R"({"gradient_cliping": 1})",
       {R"(b.json: "gradient_cliping" is not a key. Did you mean "gradient_clipping"?)"}},
      {R"({"num_layers": 1})", {R"("num_layers" is not a key. Did you mean "model.num_layers"?)"}},
      {R"({"optimizer": {"lr": 1}})", {R"(Did you mean "optimizer.params.lr"?)"}},
      {R"({"data": {"seed": 1}})", {R"(Did you mean "seed"?)"}},
      {R"({"learning_rate": 1})", {R"(Did you mean "optimizer.params.lr"?)"}},
      {R"({"modle": {"num_layers": 1}})", {R"("modle" is not a key. Did you mean "model"?)"}},
      {R"({"stop": {"whenever": null}})", {"stop.whenever", "at_step, after_minutes"}},
      {R"({"bf16": true})", {"\"bf16\" must be a section", "enabled"}},
      {R"({"train_steps": "10"})", {"train_steps", "an integer", "Remove the quotes"}},
      {R"({"train_steps": 1.5})", {"an integer"}},
      {R"({"train_steps": 18446744073709551615})", {"an integer from 1 to 1e12"}},
      {R"({"seed": -1})", {"\"seed\""}},
      {R"({"train_steps": 1, "train_epochs": 1})", {"exclude each other"}},
      {R"({"fp16": {"enabled": true}, "bf16": {"enabled": true}})", {"exclude each other"}},
      {R"({"pipeline": {"schedule": "gpip"}})", {"1f1b, gpipe", "Did you mean \"gpipe\"?"}},
      {R"({"pipeline": {"partition": "weighted"}})", {R"({"weighted": 0.8})"}},
      {R"({"model": {"hidden_dropout": 1}})", {"below 1"}},
      {R"({"model": {"num_layers": null}})", {"gives no \"model.num_layers\""}},
      {R"({"model": {"num_attention_heads": 5}})", {"b.json", "Use 4 or 8"}},
      {R"({"model": {"num_kv_heads": 3}})", {"Use 2 or 4"}},
      {R"({"model": {"rotary_pct": 0.2}})", {"rotary width of 3"}},
      {R"({"model": {"max_positions": 8}})", {"only 8 positions"}},
      {R"({"model": {"norm_placement": "post"}})", {"parallel_residual"}},
      {R"({"model": {"sliding_window": {"size": 4, "layers": [2]}}})", {"sliding_window.layers", "0 to 1"}},
      {R"({"model": {"rotary_scaling": {"type": "longrope"}}})", {"short_factor", "Give it 2"}},
      {R"({"model": {"rotary_scaling": {"type": "yarn", "beta_fast": 0.5}}})", {"beta_fast", "beta_slow"}},
      {R"({"model": {"moe": {"num_experts": 2, "dense_layers": [1, 0]}}})", {"no block with experts"}},
      {R"({"model": {"vocab_size": 256, "padding_id": 256}})", {"padding_id", "255"}},
      {R"({"model": {"intermediate_size": 1}, "tensor_parallel": {"size": 2}})", {"the MLP's width, 1"}},
      {R"({"model": {"sparse_attention": {"layers": [2, 0]}}})", {"layer 2", "0 to 1"}},
      {R"({"model": {"hidden_size": 1048576, "num_attention_heads": 1024, "num_layers": 65536}})",
       {"limits"}},
      {R"({"train_steps": 1e12, "train_batch_size": 1e7})", {"1e18 tokens"}},
      {R"({"data": {"train": ["a", {"path": "b", "weight": 1}]}})", {"only some"}},
      {R"({"data": {"train": [{"path": "b", "wieght": 1}]}})", {"data.train[0].wieght"}},
      {R"({"data": {"train": [{"path": "b", "weight": -1}]}})", {"data.train[0].weight", "above 0"}},
      {R"({"data": {"validation_fraction": 0.5, "test_fraction": 0.5}})", {"nothing to train on"}},
      {R"({"optimizer": {"params": {"momentum": 0.9}}})",
       {"momentum\" is not a parameter", "AdamW", "lr, betas"}},
      {R"({"optimizer": {"type": "SGD", "params": {"nesterov": true}}})", {"nesterov", "momentum"}},
      {R"({"scheduler": {"params": {"warmup_num_steps": 9}}})", {"warmup_num_steps", "Constant"}},
      {R"({"scheduler": {"type": "OneCycle"}})", {"cycle_max_lr"}},
      {R"({"tensor_parallel": {"size": 3}})", {"tensor_parallel.size", "4 attention heads. Use 1, 2 or 4."}},
      {R"({"tensor_parallel": {"size": 0}})", {"tensor_parallel.size", "at least 1"}},
      {R"({"tensor_parallel": {"size": 4}, "model": {"num_kv_heads": 2}})", {"2 KV heads. Use 1 or 2."}},
      {R"({"tensor_parallel": {"size": 4}, "model": {"vocab_size": 3}})", {"vocabulary", "Use 1 or 2."}},
      {R"({"expert_parallel": {"size": 4}, "model": {"moe": {"num_experts": 6}}})",
       {"6 experts. Use 1, 2, 3 or 6."}},
      {R"({"model": {"moe": {"num_experts": 2, "top_k": 3}}})", {"model.moe.top_k", "only 2 experts"}},
      {R"({"model": {"moe": {"num_experts": 2, "interval": 3}}})", {"model.moe.interval", "at most 2"}},
      {R"({"wandb": {"enabled": true, "team": 7}})", {"wandb.team", "a string"}},
      {R"({"tensorboard": {"enabled": "true"}})", {"tensorboard.enabled", "Remove the quotes"}},
      {R"({"zero_optimization": {"offload_optimizer": {"device": "host"}}})", {"none or cpu"}},
      {R"({"freeze": {"alpha": 0}})", {"freeze.alpha", "above 0 and below 1"}},
      {R"({"freeze": {"alpha": 1}})", {"freeze.alpha", "above 0 and below 1"}},
      {R"({"freeze": {"layers": 3}})", {"freeze.layers", "only 2 layers"}},
      {R"({"freeze": {"layers": 1, "cache_limit": "4 gallons"}})", {"freeze.cache_limit", "4GB"}},
      {R"({"freeze": {"layers": 1, "cache_limit": -1}})", {"freeze.cache_limit", "4GB"}},
  };
  for (const auto& [json, parts] : cases) EXPECT_TRUE(holds(read({kTiny, {"b.json", json}}).error, parts));
  EXPECT_TRUE(holds(read({kTiny}, {"seed"}).error, {"KEY=VALUE"}));
  EXPECT_TRUE(holds(read({kTiny}, {"threads=many"}).error, {"--set: \"threads\" must be"}));
  EXPECT_TRUE(holds(read({kTiny}, {"output_dir=\xFF"}).error, {"--set output_dir", "UTF-8"}));
  EXPECT_TRUE(holds(read({kTiny}, {"optimizer.params.betas=[0.5,0.5]", "optimizer.type=SGD"}).error,
                    {"not a parameter"}));
}

TEST(Settings, KeysWithoutEffectShareANoticeAndAreDropped) {
  const Outcome outcome =
      read({kTiny}, {"model.type=gpt2", "model.rotary_pct=0.5", "model.rotary_base=5", "pipeline.chunks=4"});
  EXPECT_TRUE(holds(outcome.notices, {"--set: \"model.rotary_pct\" and \"model.rotary_base\" have no effect "
                                      "unless model.positions is rotary. ",
                                      "\"pipeline.chunks\" has no effect"}));
  EXPECT_EQ(to_json(outcome.config).find("rotary"), std::string::npos);
  EXPECT_TRUE(round_trips(outcome.config));
}

TEST(Settings, NoticesComeInOrderOfWeight) {
  const ConfigText first{"a.json",
                         R"({"dump_state": true, "pipeline": {"chunks": 4}, "gradient_clipping": "auto"})"};
  const ConfigText second{"b.json", R"({"prescale_gradients": true, "optimizer": {"params": {"lr": 0.5}},
      "scheduler": {"type": "WarmupLR", "params": {"warmup_max_lr": 0.25}}})"};
  const Outcome outcome = read({kTiny, first, second});
  const std::vector<std::string_view> lines = split_at(outcome.notices, '\n');
  ASSERT_EQ(lines.size(), 3) << outcome.notices;
  EXPECT_TRUE(holds(std::string(lines[0]), {"optimizer.params.lr", "0.25"}));
  EXPECT_TRUE(holds(std::string(lines[1]), {"gradient_clipping 1"}));
  EXPECT_TRUE(holds(std::string(lines[2]), {"dump_state", "pipeline.chunks", "prescale_gradients"}));
}

TEST(Settings, NullRemovesAnUnknownKey) {
  const ConfigText odd{"b.json", R"({"wiki": {"page": 1}, "stop": {"soon": true}, "bf16": true})"};
  EXPECT_TRUE(holds(read({kTiny, odd}).error, {"--set wiki=null"}));
  for (const std::string first : {"wiki=null", "wiki.page=null"}) {
    const Outcome outcome = read({kTiny, odd}, {first, "stop.soon=null", "bf16=null"});
    EXPECT_EQ(outcome.error + outcome.notices, "");
  }
  EXPECT_TRUE(holds(read({kTiny, odd}, {"wiki=null", "stop=null", "bf16=null", "wiki=2"}).error,
                    {"\"wiki\" is not a key"}));
  EXPECT_TRUE(holds(read({kTiny}, {"shceduler=null"}).error, {"Did you mean \"scheduler\"?"}));
}

TEST(Settings, FeaturesSayWhenTheyAreOff) {
  const std::vector<std::tuple<Strings, std::string, std::string>> cases{
      {{"freeze.layers=1", "freeze.interval=5"}, "freeze.interval=null", "unless freeze.alpha is given"},
      {{"freeze.cache_limit=1GB"}, "freeze.cache_limit=null", "unless freeze.layers or freeze.alpha"},
      {{"expert_parallel.size=2"}, "expert_parallel.size=1", "unless the model has experts"},
      {{"device=cpu", "zero_optimization.cpu_offload=true"},
       "zero_optimization.offload_optimizer.device=none",
       "unless the model runs on a GPU"},
      {{"wandb.team=a"}, "wandb.team=null", "unless wandb.enabled is true"}};
  for (const auto& [overrides, values, notice] : cases) {
    const Outcome outcome = read({kTiny}, overrides);
    EXPECT_TRUE(gives(outcome, values));
    EXPECT_TRUE(holds(outcome.notices, {notice}));
    EXPECT_TRUE(round_trips(outcome.config));
  }
}

TEST(Settings, SizesAndRoutingTakeTheirUsualMeaning) {
  for (const auto& [text, bytes] : {std::pair("4GB", int64_t{4'000'000'000}),
                                    {"1.5 KiB", 1536},
                                    {"1e9", 1'000'000'000},
                                    {"\"77\"", 77},
                                    {"0", 1}}) {
    const Outcome outcome = read({kTiny}, {"freeze.layers=1", fmt::format("freeze.cache_limit={}", text)});
    EXPECT_EQ(outcome.config.freeze.cache_limit, bytes) << outcome.error;
  }
  EXPECT_TRUE(gives(read({kTiny}, {"model.moe.num_experts=4"}), "model.moe.normalize_weights=true"));
  EXPECT_TRUE(gives(read({kTiny}, {"model.moe.num_experts=4", "model.moe.top_k=1"}),
                    "model.moe.normalize_weights=false"));
}

TEST(Settings, ABaseModelGivesTheShape) {
  ModelConfig base = read({kTiny}, {"model.type=gpt2", "model.max_positions=2048", "model.vocab_size=300",
                                    "model.hidden_dropout=0.1"})
                         .config.model;
  EXPECT_EQ(read({}, {}, base).config.model, base);
  base.seq_length = 0;
  EXPECT_TRUE(gives(read({}, {}, base),
                    "model.seq_length=1024 model.max_positions=2048 model.embedding_dropout=0.1"));
  EXPECT_TRUE(gives(read({kTiny}, {"model.hidden_dropout=0"}, base),
                    "model.type=gpt2 model.seq_length=16 model.embedding_dropout=0"));
  EXPECT_TRUE(
      holds(read({}, {"model.num_layers=3"}, base).error, {"--set: \"model.num_layers\" is 3", "has 2"}));
  EXPECT_TRUE(holds(read({}, {"model.max_positions=1024"}, base).error, {"has 2048"}));
  EXPECT_TRUE(holds(read({}, {"model.seq_length=4096"}, base).error, {"only 2048 positions"}));
  base.positions = Positions::Rotary;
  EXPECT_TRUE(gives(read({}, {"model.seq_length=4096"}, base), "model.max_positions=4096"));
  EXPECT_TRUE(gives(read({}, {"model.vocab_size=304"}, base), "model.vocab_size=304"));
  EXPECT_TRUE(holds(read({}, {"model.vocab_size=299"}, base).error, {"model.vocab_size", "has 300"}));
}

}  // namespace
}  // namespace baton::testing
