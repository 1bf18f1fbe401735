// Which files of a data set on the hub, or of a saved one, serve for training and which for validation.

#include <list>
#include <nlohmann/json.hpp>

#include "data/sources/sources.h"
#include "tests/data/fixture.h"
#include "tests/data/net/loopback_server.h"

namespace baton::testing {
namespace {

using Paths = std::vector<std::string>;
using Reply = LoopbackServer::Reply;
using enum Split;

// A hub with the one data set acme/set, whose listings have two entries on a page.
class Splits : public DataTest {
 protected:
  Splits() {
    for (const char* name : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE",
                             "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"}) {
      variables.emplace_front(name, std::nullopt);
    }
    variables.emplace_front("HF_HOME", dir.path());
    variables.emplace_front("HF_ENDPOINT", hub.url());
    variables.emplace_front("no_proxy", "*");
  }

  Reply answer(const std::string& target) {
    if (refusal) return *refusal;
    const bool is_listing = target.starts_with("/api/datasets/acme/set/tree/");
    if (!is_listing && !target.starts_with("/datasets/acme/set/resolve/"))
      return {401, "", {{"X-Error-Code", "RepoNotFound"}}};
    if (is_listing) return page(target);
    const auto file = files.find(target.substr(target.find('/', target.find("resolve/") + 8) + 1));
    if (file != files.end()) return {200, file->second, {{"X-Repo-Commit", commit()}}};
    return {404, "", {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit()}}};
  }

  Reply page(const std::string& target) const {
    const size_t cursor = target.find("cursor=");
    const size_t first = cursor == std::string::npos ? 0 : std::stoul(target.substr(cursor + 7));
    nlohmann::json entries = nlohmann::json::array();
    for (size_t i = first; i < std::min(first + 2, files.size()); ++i)
      entries.push_back({{"type", "file"}, {"path", std::next(files.begin(), static_cast<int>(i))->first}});
    Reply reply{200, entries.dump()};
    if (first + 2 < files.size())
      reply.headers["Link"] =
          fmt::format("<{}?cursor={}>; rel=\"next\"", hub.url(target.substr(0, target.find('?'))), first + 2);
    return reply;
  }

  std::string commit() const { return fmt::format("{:040x}", pushes); }

  void push(const Paths& paths, const std::string& card = "") {
    ++pushes;
    files.clear();
    for (const std::string& path : paths) files[path] = "bytes of " + path;
    if (!card.empty()) files["README.md"] = "---\n" + card + "\n---\n# The set\n";
  }

  Paths listed_below(const std::string& base, const std::string& source, Split split) {
    Cache cache(config.data.cache_dir, observer.notify);
    Paths paths;
    for (const SourceFile& file : list_source(source, split, Unreadable::Refuse, cache, observer))
      paths.push_back(file.input.path.lexically_relative(base));
    return paths;
  }

  Paths fetched(const std::string& rest, Split split = Train) {
    return listed_below(dir / "hub/datasets--acme--set/snapshots" / commit(), "hf://datasets/acme/set" + rest,
                        split);
  }

  int pushes = 0;
  std::map<std::string, std::string> files;
  std::optional<Reply> refusal;
  LoopbackServer hub{[this](const LoopbackServer::Request& request) { return answer(request.target); }};
  std::list<ScopedVariable> variables;
};

TEST_F(Splits, AWholeSetOrAFolderIsOneSplit) {
  push({".gitattributes", "data/test-0.csv", "data/train-0.csv", "data/train-1.csv",
        "data/unsupervised-0.csv", "dataset_infos.json", "logo.png"});
  for (const char* rest : {"", "/", "/data", "@main/data/"}) {
    EXPECT_EQ(fetched(rest), Paths({"data/train-0.csv", "data/train-1.csv"})) << rest;
    EXPECT_EQ(fetched(rest, Validation), Paths({"data/test-0.csv"})) << rest;
  }
  push({"all.jsonl", "dev.jsonl", "test.jsonl"});
  EXPECT_EQ(fetched(""), Paths({"all.jsonl"}));
  EXPECT_EQ(fetched("", Validation), Paths({"dev.jsonl"}));
  push({"test/0.csv"});
  EXPECT_TRUE(refuses([&] { fetched(""); }, {"no training split", "\"test\"", "test/0.csv"}));
  EXPECT_EQ(fetched("/test"), Paths({"test/0.csv"}));
  push({"train.csv"});
  EXPECT_TRUE(refuses([&] { fetched("", Validation); }, {"data.validation_fraction"}));
}

TEST_F(Splits, AChoiceIsLeftToTheUser) {
  push({"en/partial-train/0.csv", "en/test/0.csv", "fr/train/0.csv"});
  EXPECT_TRUE(
      refuses([&] { fetched("@refs/convert/parquet"); }, {"several subsets", "\"en\"", "fr/train/0.csv"}));
  EXPECT_EQ(fetched("@refs/convert/parquet/en"), Paths({"en/partial-train/0.csv"}));
  EXPECT_EQ(fetched("@refs%2Fconvert%2Fparquet/fr"), Paths({"fr/train/0.csv"}));
  EXPECT_EQ(read_file(dir / "hub/datasets--acme--set/refs/refs/convert/parquet"), commit());
  push({"train_gen-00000-of-00001.csv", "train_sft-00000-of-00001.csv"});
  EXPECT_TRUE(refuses([&] { fetched(""); }, {"several splits", "train_gen", "train_sft"}));
}

TEST_F(Splits, TheCardOverrulesTheNames) {
  push({"a/1.csv", "a/held.csv", "b/train.csv", "b/valid.csv"}, R"(configs:
- config_name: big
  default: true
  data_files:
  - {split: train, path: ["a/[0-9]*"]}
  - {split: test, path: a/held.csv}
- config_name: small
  data_dir: b)");
  EXPECT_EQ(fetched(""), Paths({"a/1.csv"}));
  EXPECT_EQ(fetched("", Validation), Paths({"a/held.csv"}));
  EXPECT_EQ(fetched("/b"), Paths({"b/train.csv"}));
  push({"a.csv"}, "configs: [");
  EXPECT_TRUE(refuses([&] { fetched(""); }, {"README.md", "glob"}));
}

TEST_F(Splits, APathOrAGlobIsTakenAsItIs) {
  push({"a/b/train.csv", "a/test.csv", "a/x.txt", "c.csv"});
  EXPECT_EQ(fetched("/a/test.csv"), Paths({"a/test.csv"}));
  EXPECT_EQ(fetched("/*.csv"), Paths({"c.csv"}));
  EXPECT_EQ(fetched("/a/?"), Paths({"a/b/train.csv"}));
  EXPECT_EQ(notices, Paths{});
  EXPECT_EQ(fetched("/**/t*.csv"), Paths({"a/b/train.csv", "a/test.csv"}));
  EXPECT_EQ(noticed("also a/test.csv, which is named as held out"), 1);
  for (const char* rest : {"/a/*.parquet", "/a/none.csv"})
    EXPECT_TRUE(refuses([&] { fetched(rest); }, {"no data file matches", "such as a/b/train.csv"}));
}

TEST_F(Splits, TheCacheServesOnlyWhatItHasWhole) {
  push({"test.csv", "train-0.csv", "train-1.csv"});
  fetched("/train-0*");
  refusal = {503};
  EXPECT_TRUE(refuses([&] { fetched(""); }, {"lacks train-1.csv", "503"}));
  refusal.reset();
  const Paths train = fetched("");
  const ScopedVariable offline("HF_HUB_OFFLINE", "1");
  const size_t before = hub.requests().size();
  EXPECT_EQ(fetched(""), train);
  EXPECT_EQ(hub.requests().size(), before);
}

TEST_F(Splits, EachRefusalHasItsOwnCause) {
  for (const char* source :
       {"hf://acme/set", "hf://datasets/set", "hf://datasets/acme/set/../x", "hf://datasets/acme/set@/a"})
    EXPECT_TRUE(refuses([&] { open(source); }, {source, "OWNER/NAME"}));
  EXPECT_TRUE(hub.requests().empty());
  EXPECT_TRUE(
      refuses([&] { open("hf://datasets/acme/other"); }, {"acme/other is not a dataset", "HF_TOKEN"}));
  push({"../outside.csv"});
  EXPECT_TRUE(refuses([&] { fetched(""); }, {"not inside the repository"}));
  refusal = {401, "", {{"X-Error-Code", "GatedRepo"}}};
  EXPECT_TRUE(refuses([&] { fetched(""); }, {"gated dataset", "/datasets/acme/set", "HF_TOKEN"}));
}

TEST_F(Splits, ASavedDictionaryGivesOneSplitAndNoCache) {
  const std::string state = R"({"_data_files": [{"filename": "data-0.arrow"}]})";
  const std::string folder = write({{"dataset_dict.json", R"({"splits": ["extra", "test", "train"]})"},
                                    {"extra/state.json", state},
                                    {"test/state.json", state},
                                    {"test/data-0.arrow", ""},
                                    {"train/state.json", state},
                                    {"train/data-0.arrow", ""},
                                    {"train/cache-1f.arrow", ""}});
  EXPECT_EQ(listed_below(folder, folder, Train), Paths({"train/data-0.arrow"}));
  EXPECT_EQ(listed_below(folder, folder, Validation), Paths({"test/data-0.arrow"}));
  EXPECT_EQ(listed_below(folder, folder + "/test", Train), Paths({"test/data-0.arrow"}));
  EXPECT_EQ(listed_below(folder, folder + "/train/*.arrow", Train), Paths({"train/data-0.arrow"}));
  EXPECT_TRUE(refuses([&] { open(folder + "/extra"); }, {"data-0.arrow is missing"}));
}

}  // namespace
}  // namespace baton::testing
