#include "data/net/hub.h"

#include <list>

#include "data/net/hub_repository.h"
#include "tests/data/net/loopback_server.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using Reply = LoopbackServer::Reply;
using Request = LoopbackServer::Request;
using enum ModelParts;

std::string hash_of(const std::string& bytes) {
  return fmt::format("{:040x}", std::hash<std::string>()(bytes));
}

// A hub with the one model acme/tiny, which keeps its weights in a separate store.
class Hub : public ::testing::Test {
 protected:
  Hub() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN",
          "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"}) {
      variables.emplace_front(name, std::nullopt);
    }
    variables.emplace_front("HF_HOME", dir.path());
    variables.emplace_front("HF_ENDPOINT", hub.url("/"));
  }

  ~Hub() override {
    while (!variables.empty()) variables.pop_front();
  }

  Reply resolve(const Request& request) {
    if (refusal) return *refusal;
    if (request.target.starts_with("/api/models/acme/tiny/tree/")) return listing();
    const std::string prefix = "/acme/tiny/resolve/";
    if (!request.target.starts_with(prefix)) return {401, "", {{"X-Error-Code", "RepoNotFound"}}};
    const std::string name = request.target.substr(request.target.find('/', prefix.size()) + 1);
    if (!files.contains(name))
      return {404, "", {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit}}};
    const std::string tag = '"' + hash_of(files[name]) + '"';
    if (!name.ends_with(".safetensors"))
      return {200, files[name], {{"X-Repo-Commit", commit}, {"ETag", tag}}};
    return {302,
            "moved",
            {{"Location", store.url("/" + name)},
             {"X-Repo-Commit", commit},
             {"X-Linked-Etag", tag},
             {"X-Linked-Size", std::to_string(files[name].size())}}};
  }

  Reply listing() const {
    std::string entries = R"([{"type": "directory", "path": "additional_chat_templates"})";
    for (const auto& [name, bytes] : files)
      entries += fmt::format(R"(, {{"type": "file", "path": "{}"}})", name);
    return {200, entries + "]"};
  }

  fs::path locate(ModelParts parts, const std::string& name = "acme/tiny") {
    return locate_model(name, parts, {.notify = [this](const std::string& line) { said += line; }}).path;
  }

  ::testing::AssertionResult fails(const std::string& name, std::initializer_list<std::string_view> parts) {
    return refuses([&] { locate(Weights, name); }, parts);
  }

  void shard(const std::string& second) {
    files.erase("model.safetensors");
    files["model.safetensors.index.json"] =
        fmt::format(R"({{"weight_map": {{"a": "1.safetensors", "b": "{}"}}}})", second);
    files["1.safetensors"] = "one";
    files["2.safetensors"] = "two";
  }

  TempDir dir;
  fs::path folder = dir / "hub" / "models--acme--tiny";
  std::string commit = hash_of("first");
  std::map<std::string, std::string> files{
      {"config.json", "config"}, {"tokenizer.json", "tokenizer"}, {"model.safetensors", "weights"}};
  std::optional<Reply> refusal;
  LoopbackServer store{
      [this](const Request& request) { return Reply{200, files[request.target.substr(1)]}; }};
  LoopbackServer hub{[this](const Request& request) { return resolve(request); }};
  std::list<ScopedVariable> variables;
  std::string said;
};

TEST_F(Hub, FetchesOnlyWhatIsAskedIntoTheHubsLayout) {
  const fs::path snapshot = locate(Config);
  EXPECT_EQ(snapshot, folder / "snapshots" / commit);
  EXPECT_EQ(read_file(folder / "refs" / "main"), commit);
  EXPECT_FALSE(fs::exists(snapshot / "tokenizer.json"));
  EXPECT_EQ(read_file(locate(Tokenizer) / "tokenizer.json"), "tokenizer");
  EXPECT_TRUE(store.requests().empty());
  EXPECT_EQ(read_file(locate(Weights) / "model.safetensors"), "weights");
  EXPECT_EQ(fs::read_symlink(snapshot / "model.safetensors"), "../../blobs/" + hash_of("weights"));

  const size_t before = hub.requests().size();
  locate(Weights);
  EXPECT_EQ(hub.requests().size(), before + 1);
  EXPECT_EQ(said, "");
}

TEST_F(Hub, ATokenizerComesWithItsTemplatesAndSettings) {
  const std::vector<std::string> names{"generation_config.json", "added_tokens.json", "chat_template.json",
                                       "additional_chat_templates/tool_use.jinja"};
  for (const std::string& name : names) files[name] = name;
  const fs::path snapshot = locate(Tokenizer);
  for (const std::string& name : names) EXPECT_EQ(read_file(snapshot / name), name);
}

TEST_F(Hub, FollowsABranchAndKeepsUnchangedBlobs) {
  locate(Weights);
  commit = hash_of("second");
  files["config.json"] = "new config";
  EXPECT_EQ(read_file(locate(Weights) / "config.json"), "new config");
  EXPECT_EQ(read_file(folder / "refs" / "main"), commit);
  EXPECT_EQ(store.requests().size(), 1);

  locate(Config, "acme/tiny@refs/pr/1");
  EXPECT_EQ(hub.requests().back().target, "/acme/tiny/resolve/refs%2Fpr%2F1/config.json");
  EXPECT_EQ(read_file(folder / "refs/refs/pr/1"), commit);
}

TEST_F(Hub, AKnownCommitIsNotLookedUpAgain) {
  const LocatedModel first = locate_model("acme/tiny", Config, {});
  ASSERT_TRUE(first.commit.has_value());
  const std::string pinned = std::exchange(commit, hash_of("pushed"));
  const size_t before = hub.requests().size();
  EXPECT_EQ(locate_commit("acme/tiny", first.commit.value_or(HubCommit{}), Weights, {}), first.path);
  const std::vector<Request> requests = hub.requests();
  ASSERT_GT(requests.size(), before);
  for (const Request& request : std::span(requests).subspan(before))
    EXPECT_TRUE(request.target.find("/" + pinned + "/") != std::string::npos) << request.target;
}

TEST_F(Hub, FallsBackOnTheCache) {
  const fs::path snapshot = locate(Tokenizer);
  refusal = {503};
  EXPECT_EQ(locate(Tokenizer), snapshot);
  EXPECT_NE(said.find("cached copy of acme/tiny"), std::string::npos);
  EXPECT_TRUE(fails("acme/tiny", {"lacks its weights", "503"}));
}

TEST_F(Hub, OfflineReadsWhatTransformersCachedAndAsksNothing) {
  const ScopedVariable offline("HF_HUB_OFFLINE", "True");
  EXPECT_TRUE(fails("acme/tiny", {"not in the cache", "HF_HUB_OFFLINE"}));
  dir.write(folder / "refs" / "main", commit);
  const fs::path config = dir.write(folder / "snapshots" / commit / "config.json", "{}");
  EXPECT_EQ(locate(Config), config.parent_path());
  EXPECT_EQ(locate(Config, "acme/tiny@" + commit), config.parent_path());
  EXPECT_TRUE(hub.requests().empty());
}

TEST_F(Hub, FetchesShardsThatStayInTheFolder) {
  shard("2.safetensors");
  EXPECT_EQ(read_file(locate(Weights) / "2.safetensors"), "two");
  for (const std::string& name :
       {std::string("../2.safetensors"), (dir / "2.safetensors").string(), std::string()}) {
    commit = hash_of(name);
    shard(name);
    EXPECT_TRUE(fails("acme/tiny", {"inside the model's folder", "\"b\""}));
  }
  commit = hash_of("lacking");
  shard("3.safetensors");
  EXPECT_TRUE(fails("acme/tiny", {"lacks 3.safetensors"}));
  EXPECT_EQ(read_file(folder / "refs" / "main"), hash_of("first"));
}

TEST_F(Hub, GivesEachRefusalItsOwnCause) {
  EXPECT_TRUE(fails("acme/tinny", {"acme/tinny", "Check the spelling", "HF_TOKEN"}));
  files.erase("model.safetensors");
  EXPECT_TRUE(fails("acme/tiny", {"has no weights"}));
  commit = hash_of("pickled");
  files["pytorch_model.bin"] = "pickle";
  EXPECT_TRUE(fails("acme/tiny", {"only pickled weights"}));

  const std::pair<Reply, const char*> refusals[] = {
      {{401, "", {{"X-Error-Code", "GatedRepo"}}}, "gated model"},
      {{404, "", {{"X-Error-Code", "RevisionNotFound"}}}, "no branch, tag or commit \"v2\""},
      {{404}, "Check the spelling"},
      {{200, "<html>", {{"Content-Type", "text/html"}}}, "web page"}};
  for (const auto& [reply, cause] : refusals) {
    refusal = reply;
    EXPECT_TRUE(fails("acme/tiny@v2", {cause}));
  }
}

TEST_F(Hub, LocalPathsNeverReachTheNetwork) {
  const fs::path before = fs::current_path();
  dir.write("runs/first/config.json", "{}");
  fs::current_path(dir.path());
  EXPECT_EQ(locate(Weights, "runs/first"), "runs/first");
  for (const char* name : {"runs/frist", "frist", "./a", "../a", "/a/b", "~/a", "a/b/c", "a/b/",
                           "a/tokenizer.json", "my runs/a", "acme/tiny@../a", ""}) {
    EXPECT_TRUE(fails(name, {"there is no file or folder", name}));
  }
  fs::current_path(before);
  EXPECT_TRUE(hub.requests().empty());
}

TEST_F(Hub, SendsTheTokenToTheHubAlone) {
  dir.write("token", "from_file\r\n");
  locate(Weights);
  EXPECT_EQ(hub.requests().back().headers.at("Authorization"), "Bearer from_file");
  EXPECT_FALSE(store.requests().back().headers.contains("Authorization"));
  const ScopedVariable token("HF_TOKEN", "from_variable");
  locate(Config);
  EXPECT_EQ(hub.requests().back().headers.at("Authorization"), "Bearer from_variable");
}

TEST_F(Hub, APlainFileServerServesAsAMirror) {
  const LoopbackServer plain([this](const Request& request) {
    const auto file = files.find(fs::path(request.target).filename());
    return request.method == "HEAD" ? Reply{501}
           : file == files.end()    ? Reply{404}
                                    : Reply{200, file->second};
  });
  const ScopedVariable endpoint("HF_ENDPOINT", plain.url());
  EXPECT_EQ(read_file(locate(Weights) / "model.safetensors"), "weights");
}

TEST_F(Hub, FindsTheCacheAsTransformersDoes) {
  variables.emplace_front("HF_HOME", std::nullopt);
  variables.emplace_front("XDG_CACHE_HOME", std::nullopt);
  const struct {
    const char *name, *value, *cache;
  } by_rank[] = {{"HOME", "/me", "/me/.cache/huggingface/hub"},
                 {"XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub"},
                 {"HF_HOME", "~/hf", "/me/hf/hub"},
                 {"HF_HUB_CACHE", "/models", "/models"}};
  for (const auto& [name, value, cache] : by_rank) {
    variables.emplace_front(name, value);
    EXPECT_EQ(HubSettings::from_environment().cache, cache);
  }
}

}  // namespace
}  // namespace baton::testing
