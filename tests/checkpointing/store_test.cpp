#include "checkpointing/store.h"

#include <algorithm>

#include "checkpointing/run_lock.h"
#include "tests/checkpointing/fixtures.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

class Store : public ::testing::Test {
 protected:
  Names recover(const std::string& current) const {
    Names notices;
    store.recover(current, [&](const std::string& notice) { notices.push_back(notice); });
    return notices;
  }

  void verify(const std::string& name) const { verify_model(open_model(store.path_of(name)), test_shapes); }

  TempDir run;
  fs::path folder = run / "checkpoints";
  CheckpointStore store{run.path()};
};

TEST_F(Store, KeepsTheNewestAndLeavesOtherFoldersAlone) {
  run.write("checkpoints/global_step1.bak/file", "mine");
  for (const int64_t step : {8, 9, 10}) save(run.path(), step, 2);
  EXPECT_EQ(store.list(), (Names{"global_step10", "global_step9"}));
  EXPECT_EQ(list_folder(folder), (Names{"global_step1.bak", "global_step10", "global_step9", "latest"}));
  EXPECT_EQ(read_file(folder / "latest"), "global_step10");
  EXPECT_THROW(save(run.path(), 10), Error);
  verify("global_step10");
}

TEST_F(Store, NeverPrunesAProtectedCheckpoint) {
  save(run.path(), 1);
  store.protect("global_step1", "final");
  for (const int64_t step : {2, 3, 4}) save(run.path(), step, 2);
  EXPECT_EQ(store.list(), (Names{"global_step4", "global_step3", "global_step1"}));
  verify("global_step1");
}

TEST_F(Store, SyncsBeforeEachRenameAndPrunesLast) {
  save(run.path(), 1);
  const FaultyDisk disk;
  save(run.path(), 2, 1);
  Names order;
  for (const std::string& call : disk.calls()) {
    const std::string name = fs::path(call).filename();
    if (call.starts_with("fsync")) order.push_back(name.starts_with(".staging") ? "staging" : name);
    if (call.starts_with("rename")) order.push_back("> " + name);
    if (call.starts_with("unlink") && order.back() != "unlink") order.emplace_back("unlink");
  }
  order.erase(order.begin(), std::ranges::find(order, "manifest.json"));
  EXPECT_EQ(order, (Names{"manifest.json", "staging", "> global_step2", "checkpoints", ".latest.new",
                          "> latest", "checkpoints", "> .pruned-global_step1", "checkpoints", "unlink"}));
}

TEST_F(Store, SurvivesAFailureOrACrashAtEveryCall) {
  const ModelConfig model = tiny_model();
  for (const bool crash : {false, true}) {
    for (int call = 0;; ++call) {
      fs::remove_all(folder);
      save(run.path(), 1, 1, model);
      std::string complaint;
      bool failed = false;
      {
        const FaultyDisk disk(call, ENOSPC, crash);
        try {
          for (const std::string& notice : save(run.path(), 2, 1, model)) complaint += notice;
        } catch (const Error& error) {
          complaint = error.what();
          failed = true;
        }
        if (call == std::ssize(disk.calls())) {
          EXPECT_GT(call, 30);
          break;
        }
      }
      SCOPED_TRACE(fmt::format("call {}, crash {}: {}", call, crash, complaint));
      EXPECT_NE(complaint.find(folder.string()), std::string::npos);
      EXPECT_NE(complaint.find("disk is full"), std::string::npos);
      EXPECT_EQ(failed, complaint.find("old files remain") == std::string::npos);

      const Names names = store.list();
      ASSERT_FALSE(names.empty());
      EXPECT_EQ(failed ? names.back() : names.front(), failed ? "global_step1" : "global_step2");
      for (const std::string& name : names) verify(name);
      verify(read_file(folder / "latest"));

      recover(names.front());
      EXPECT_EQ(read_file(folder / "latest"), names.front());
      save(run.path(), 3, 1, model);
      EXPECT_EQ(list_folder(folder), (Names{"global_step3", "latest"}));
    }
  }
}

TEST_F(Store, SaysWhatToDoAboutTheDisk) {
  for (const auto& [error, advice] :
       {std::pair{EROFS, "read-only"}, {EDQUOT, "quota"}, {EACCES, "permissions"}}) {
    const FaultyDisk disk(0, error, true);
    EXPECT_TRUE(refuses([&] { RunLock(run / "new", {}, ignore_notice); }, {"/new", advice}));
  }
}

TEST_F(Store, DoesNotCommitFilesThatItCannotSee) {
  const Manifest manifest{.config_json = "{}", .files = {{.name = "elsewhere.safetensors"}}};
  EXPECT_THROW(store.commit(store.begin(0), manifest), Error);
  EXPECT_TRUE(store.list().empty());
}

TEST_F(Store, RepairsLatest) {
  save(run.path(), 1);
  save(run.path(), 2);
  EXPECT_TRUE(recover("global_step2").empty());
  for (const auto& [text, said] : {std::pair{"global_step7", "global_step7, which does not exist"},
                                   {"global_step1\n", "named global_step1;"},
                                   {"", "named nothing"}}) {
    overwrite(folder / "latest", text);
    EXPECT_EQ(open_model(run.path()).manifest->state.step, 2);
    EXPECT_NE(recover("global_step2").at(0).find(said), std::string::npos) << said;
    EXPECT_EQ(read_file(folder / "latest"), "global_step2");
  }
  fs::remove(folder / "latest");
  EXPECT_EQ(open_model(folder / "").manifest->state.step, 2);
  EXPECT_NE(recover("global_step2").at(0).find("was missing"), std::string::npos);
}

TEST_F(Store, NeverPrunesWhatWasSetAsideOrRewound) {
  for (int again = 0; again < 2; ++again) {
    save(run.path(), 1);
    store.set_aside("global_step1");
  }
  EXPECT_TRUE(refuses([&] { open_model(run.path()); }, {"no intact checkpoint", "damaged-global_step1"}));
  for (const int64_t step : {1, 2, 3}) save(run.path(), step);
  EXPECT_TRUE(store.rewind_to("global_step3").empty());
  EXPECT_TRUE(refuses([&] { store.rewind_to("global_step9"); }, {"global_step9"}));
  const fs::path later = store.rewind_to("global_step1");
  EXPECT_EQ(read_file(folder / "latest"), "global_step1");

  save(run.path(), 2, 1);
  recover("global_step2");
  EXPECT_EQ(store.list(), Names{"global_step2"});
  EXPECT_EQ(store.list_damaged(), (Names{"damaged-global_step1", "damaged-global_step1-2"}));
  EXPECT_EQ(list_folder(later), (Names{"global_step2", "global_step3"}));
}

TEST_F(Store, FindsAnyFlippedBitOrLostByteInAFile) {
  save(run.path(), 1);
  const fs::path checkpoint = store.path_of("global_step1");
  for (const FileRecord& record : read_manifest(checkpoint).files) {
    const auto expect_damage = [&](const std::string& bytes) {
      overwrite(checkpoint / record.name, bytes);
      EXPECT_THROW(verify_file(checkpoint, record, {}), DamagedFile);
      EXPECT_TRUE(refuses([&] { verify_file(checkpoint, record, {}); }, {record.name}));
    };
    const std::string intact = read_file(checkpoint / record.name);
    for (size_t at = 0; at < intact.size(); at += 1 + intact.size() / 300) {
      std::string flipped = intact;
      flipped[at] ^= static_cast<char>(1 << at % 8);
      expect_damage(flipped);
    }
    expect_damage(intact.substr(0, intact.size() - 1));
    expect_damage(intact + " ");
    fs::remove(checkpoint / record.name);
    EXPECT_THROW(verify_file(checkpoint, record, {}), DamagedFile);
  }
}

TEST_F(Store, ReadsSlicesAndVerifiesWholeTensors) {
  save(run.path(), 7);
  const StoredModel model = open_model(run.path());
  EXPECT_TRUE(model.model == tiny_model());
  const auto source = open_tensors(model, test_shapes);
  const std::string name = "optimizer.m.head.norm.weight";
  std::vector<float> slice(5);
  source->read(name, 11, slice);
  EXPECT_EQ(slice, counting(5, 11));
  EXPECT_THROW(source->read(name, 12, slice), Error);

  edit(model.folder / "state.safetensors", "\x70\x41", "\x71\x41");  // The last value, 15.
  EXPECT_TRUE(refuses([&] { read_tensor(*source, name); }, {"state.safetensors", name, "checksum"}));

  StoredModel deeper = model;
  deeper.model.num_layers = 2;
  EXPECT_TRUE(refuses([&] { open_tensors(deeper, test_shapes); },
                      {"Missing: blocks.1.attention.norm.bias", "8 more"}));
}

TEST_F(Store, DigestsSeparateWeightsFromOptimizerState) {
  save(run.path(), 1);
  const ModelSummary first = verify_model(open_model(run.path()), test_shapes);
  save(run.path(), 2);
  const ModelSummary second = verify_model(open_model(run.path()), test_shapes);
  EXPECT_EQ(first.parameters, 2 * 5 * 16 + 3 * 32 + 48 * 17 + 16 * 17 + 12 * 17 + 16 * 13);
  EXPECT_NE(first.weights_digest, second.weights_digest);
  EXPECT_EQ(first.optimizer_digest, second.optimizer_digest);
  EXPECT_EQ(first.optimizer_digest.size(), 16);
}

TEST_F(Store, SaysWhyAPathIsNoModel) {
  EXPECT_TRUE(refuses([&] { open_model(run / "absent"); }, {"absent", "does not exist"}));
  EXPECT_TRUE(refuses([&] { open_model(run.write("config.json", "{}")); }, {"is not a folder"}));
  EXPECT_TRUE(refuses([&] { open_model(run.path()); }, {"holds no checkpoint"}));
  run.write("checkpoints/global_step5/weights.safetensors", "");
  EXPECT_TRUE(refuses([&] { open_model(run.path()); }, {"global_step5/manifest.json is missing"}));
}

class ManifestFile : public ::testing::Test {
 protected:
  void SetUp() override { overwrite(file, manifest_text(manifest)); }

  Manifest manifest{
      R"({"lr": 1e-4, "scale": 2.0})",
      {12, 96, 11, 1, 0.1, 3, 2},
      "data",
      "tokens",
      {{"threads", "2"}},
      deserialize_file_records(serialize({{"b", 4, "01", {{"w", {1}, "02"}}}, {"a", 5, "03"}}))};
  TempDir folder;
  fs::path file = folder / "manifest.json";
};

TEST_F(ManifestFile, DependsOnTheStateAlone) {
  const std::string text = read_file(file);
  EXPECT_TRUE(text.starts_with("{\n  \"format_version\": 2,"));
  std::ranges::reverse(manifest.files);
  EXPECT_EQ(manifest_text(manifest), text);
  EXPECT_EQ(manifest_text(read_manifest(folder.path())), text);
}

TEST_F(ManifestFile, MayBeReformatted) {
  edit(file, "2.0", "2");
  edit(file, "0.0001", "1E-4");
  std::string text = read_file(file);
  std::erase(text, ' ');
  std::ranges::replace(text, '\n', '\r');
  overwrite(file, "\xef\xbb\xbf" + text);
  EXPECT_EQ(read_manifest(folder.path()).state.loss_scale, 0.1);
}

TEST_F(ManifestFile, IsDamagedByAnyChangedLetterOrDigit) {
  const std::string intact = read_file(file);
  for (size_t at = intact.find(','); at < intact.size(); ++at) {  // After the format's number.
    if (std::isalnum(intact[at]) == 0) continue;
    std::string flipped = intact;
    flipped[at] ^= 1;
    overwrite(file, flipped);
    EXPECT_THROW(read_manifest(folder.path()), DamagedFile) << flipped;
  }
  overwrite(file, intact.substr(0, 100));
  EXPECT_TRUE(refuses([&] { read_manifest(folder.path()); }, {"manifest.json", "not valid JSON", "line"}));
}

TEST_F(ManifestFile, CannotNameAFileElsewhere) {
  for (const char* name : {"../a", "/a", "..", ""}) {
    manifest.files[0].name = name;
    overwrite(file, manifest_text(manifest));
    EXPECT_TRUE(refuses([&] { read_manifest(folder.path()); }, {"not a file in its folder"}));
  }
}

TEST_F(ManifestFile, IsNotCalledDamagedForBeingNewerOrForbidden) {
  const auto read_unless_damaged = [&] {
    try {
      read_manifest(folder.path());
    } catch (const DamagedFile&) {
      return;
    }
  };
  overwrite(file, R"({"format_version": 3, "all": "different"})");
  EXPECT_TRUE(refuses(read_unless_damaged, {"manifest.json", "format 3", "newer"}));
  const FaultyDisk disk(0, EACCES);
  EXPECT_TRUE(refuses(read_unless_damaged, {"manifest.json", "permissions"}));
}

}  // namespace
}  // namespace baton::testing
