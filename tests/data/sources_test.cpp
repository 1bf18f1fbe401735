// Finding and fetching a source's files, and the cache of what is made from them.

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "base/checksum.h"
#include "base/secrets.h"
#include "data/vocabulary.h"
#include "tests/data/fixture.h"
#include "tests/data/net/loopback_server.h"

namespace baton::testing {
namespace {

using namespace std::string_literals;
using Sources = DataTest;
namespace fs = std::filesystem;

TEST_F(Sources, AFolderIsReadInByteOrderAndSaysWhatItSkips) {
  const std::string folder = write({{"b.txt", "4"},
                                    {"B.txt", "1"},
                                    {"a/z.txt", "3"},
                                    {"a b.txt", "2"},
                                    {"é.txt", "5"},
                                    {".hidden", "x"},
                                    {".git/a.txt", "x"},
                                    {"__MACOSX/a.txt", "x"},
                                    {"README.md", "x"},
                                    {"info.json", "{\n}"},
                                    {"a/c.png", "\x89PNG"},
                                    {"empty", ""}});
  fs::create_directory_symlink("..", folder + "/a/up");
  for (const char* pass : {"miss", "hit"}) {
    notices.clear();
    EXPECT_EQ(text_of(folder), "12345");
    for (const char* name : {"README.md", "info.json", "a/c.png", "empty", "a/up"}) {
      EXPECT_EQ(noticed(folder + "/" + name + " is skipped"), 1) << pass << " " << name;
    }
    EXPECT_EQ(notices.size(), 5U);
  }
  for (int i = 0; i < 9; ++i) fs::copy(folder + "/a/c.png", fmt::format("{}/{}.png", folder, i));
  text_of(folder);
  EXPECT_EQ(noticed("has 9 more notices like these"), 1);
}

TEST_F(Sources, AFolderLeavesOutBatonsOwnFiles) {
  const std::string folder =
      write({{"a.txt", "text"}, {"run/config.json", "{}"}, {"run/metrics.jsonl", "{}"}});
  config.data.cache_dir = folder;
  EXPECT_EQ(text_of(folder), "text");
  EXPECT_EQ(text_of(folder), "text");
}

TEST_F(Sources, Globs) {
  const std::string folder = write({{"1.txt", "ab"},
                                    {"2.TXT", "cd"},
                                    {"3.md", "ef"},
                                    {".4.txt", "xx"},
                                    {"d/e/5.txt", "gh"},
                                    {"f[1]/6.txt", "ij"}});
  const Files cases = {{"/*.txt", "abcd"}, {"/[13].*", "abef"},   {"/**/*.txt", "abcdghij"},
                       {"/*/", "ghij"},    {"/**", "abcdefghij"}, {"/?/*/5.txt", "gh"},
                       {"/f[1]/*", "ij"},  {"/**/e", "gh"}};
  for (const auto& [pattern, text] : cases) EXPECT_EQ(text_of(folder + pattern), text) << pattern;
  const ScopedVariable home("HOME", folder);
  EXPECT_EQ(text_of("~/*.md"), "ef");
  EXPECT_EQ(notices, std::vector<std::string>{});
}

TEST_F(Sources, WhatCannotBeFoundIsRefusedWithItsCause) {
  mkfifo((dir / "pipe").c_str(), 0600);
  fs::create_directory(dir / "bare");
  const Files cases = {
      {dir / "none.txt", "none.txt\" does not exist"},
      {"wikitext2", "enwik8, tinyshakespeare, wikitext-2"},
      {dir / "*.jsonl", "no file matches"},
      {"s3://bucket/a.txt", "only http and https"},
      {"", "empty"},
      {dir / "pipe", "a pipe"},
      {dir / "bare", "0 tokens"},
      {write({{"a.avro", "Obj\1"}}), "a.avro is an Avro file"},
      {write({{"a.txt", "some text"}, {"b.txt", "version https://git-lfs.github.com/spec/v1"}}), "LFS"}};
  for (const auto& [source, cause] : cases) EXPECT_TRUE(refuses([&] { open(source); }, {cause})) << source;
  config.data.train.clear();
  EXPECT_TRUE(refuses([&] { open(); }, {"data.train is not set"}));
}

TEST_F(Sources, UrlsAndNamedSetsAreFetchedOnce) {
  const std::map<std::string, std::string> files = {
      {"/m/enwik8.zip", archive_of("zip", {{"enwik8", "<mediawiki>\xFF"}})},
      {"/m/tinyshakespeare/input.txt", "First Citizen"},
      {"/m/wikitext-2/train.txt", "train"},
      {"/m/wikitext-2/valid.txt", "valid"},
      {"/m/wikitext-2/test.txt", "test"},
      {"/a.jsonl.gz?key=secret", compress("gzip", R"({"text": "from a URL"})")}};
  const LoopbackServer server([&](const LoopbackServer::Request& request) {
    const auto file = files.find(request.target);
    return file == files.end() ? LoopbackServer::Reply{404} : LoopbackServer::Reply{200, file->second};
  });
  const ScopedVariable writer("BATON_DATA_MIRROR", server.url("/m/"));
  const ScopedVariable no_proxy("no_proxy", "*");
  const std::string url = server.url("/a.jsonl.gz?key=secret");
  const Files cases = {{"enwik8", "<mediawiki>\xFF"},
                       {"tinyshakespeare", "First Citizen"},
                       {"wikitext-2", "valid"},
                       {"wikitext-2:test", "test"},
                       {url, "from a URL"}};
  for (const auto& [source, text] : cases) EXPECT_EQ(text_of(source), text);
  EXPECT_EQ(read_sample(*open("wikitext-2").train, 0, 4).inputs, ids_of("trai"));
  EXPECT_EQ(open(url).train->describe().find("secret"), std::string::npos);
  EXPECT_EQ(server.requests().size(), files.size());
  EXPECT_TRUE(refuses([&] { open(server.url("/none.txt")); }, {"none.txt", "404"}));
}

TEST_F(Sources, AStoredUrlFindsItsFileInTheCacheAlone) {
  const LoopbackServer server(
      [](const LoopbackServer::Request& request) { return LoopbackServer::Reply{200, request.target}; });
  const ScopedVariable no_proxy("no_proxy", "*");
  const auto url = [&](const std::string& target) { return server.url(target).insert(7, "me:hunter2@"); };
  for (const char* target : {"/get?key=train", "/get?key=valid"}) {
    EXPECT_EQ(text_of(url(target)), target);
    EXPECT_EQ(text_of(redact_url(url(target))), target);
  }
  EXPECT_EQ(server.requests().size(), 2);
  EXPECT_TRUE(refuses([&] { open(redact_url(url("/other"))); }, {"never stores", "whole URL"}));

  // Where the first release put its copy.
  write(
      "cache/prepared/downloads/" + Checksum().add_fields(url("/a.txt"), "?sig=expired").text128() + "/a.txt",
      "kept");
  EXPECT_EQ(text_of(url("/a.txt?sig=expired")), "kept");
  EXPECT_EQ(text_of(redact_url(url("/a.txt?sig=expired"))), "kept");
}

TEST_F(Sources, WordsComeFromTheTrainingTextAndAreCached) {
  config.data.tokenizer = "words";
  config.data.train = {
      {write({{"a.txt", "the cat the"}, {"b.jsonl", R"({"prompt": "cat", "completion": " the end"})"}})}};
  const auto built = learn_tokenizer(config.data, observer);
  EXPECT_EQ(built->encode("the cat end text"), (std::vector<Token>{1, 2, 3, 0}));
  EXPECT_EQ(learn_tokenizer(config.data, observer)->fingerprint(), built->fingerprint());
  EXPECT_EQ(reported("counting"), 1);
  config.data.train = {{"synthetic"}};
  EXPECT_TRUE(refuses([&] { learn_tokenizer(config.data, observer); }, {"already tokens"}));
}

TEST_F(Sources, ABpeIsLearntFromEachKindOfRecordAndCachedByItsSize) {
  config.data.tokenizer = "bpe:260";
  config.data.train = {{write({{"a.txt", "aa,aa,aa"},
                               {"b.jsonl", R"({"prompt": "b", "completion": "b,bb,bb"})"},
                               {"c.jsonl", R"({"instruction": "cc,cc", "output": "cc"})"}})}};
  const auto learnt = learn_tokenizer(config.data, observer);
  EXPECT_EQ(learnt->encode("aabbcc"), (std::vector<Token>{256, 257, 258}));
  EXPECT_EQ(learn_tokenizer(config.data, observer)->files(), learnt->files());
  EXPECT_EQ(reported("counting"), 1);
  config.data.tokenizer = "bpe:259";
  EXPECT_EQ(learn_tokenizer(config.data, observer)->vocab_size(), 259);
}

class Caching : public DataTest {
 protected:
  Caching() { config.data.packing = Packing::Stream; }  // As text_of reads, so that both share an entry.

  std::vector<fs::path> cached(std::string_view extension) const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::recursive_directory_iterator(config.data.cache_dir)) {
      if (entry.path().extension() == extension) paths.push_back(entry.path());
    }
    return paths;
  }

  bool has_drafts() const { return !fs::is_empty(dir / "cache/prepared/drafts"); }

  // Whether opening the file does this.
  bool does(std::string_view activity, const std::string& file) {
    activities.clear();
    open(file);
    return reported(activity) > 0;
  }

  // Runs `action` in a process of its own, whose exit status is the result.
  static pid_t spawn(const std::function<int()>& action) {
    const pid_t child = fork();
    if (child != 0) return child;
    try {
      _exit(action());
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
      _exit(99);
    }
  }

  static int join(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

  static void flip(const fs::path& file, int64_t at) {
    std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = stream.seekg(at).get();
    stream.seekp(at).put(static_cast<char>(byte ^ 1));
  }
};

TEST_F(Caching, AHitReadsNothingAndAnyChangeIsSeen) {
  const std::string file = write("a.txt", "first text");
  EXPECT_TRUE(does("tokenizing", file));
  for (int tries = 0; does("hashing", file);
       ++tries) {  // A file is hashed anew until its times have settled.
    ASSERT_LT(tries, 300);
    usleep(10'000);
  }
  EXPECT_EQ(activities, std::vector<std::string>{});
  EXPECT_FALSE(does("tokenizing", write("elsewhere/b.txt", "first text")));

  const auto time = fs::last_write_time(file);
  write("a.txt", "other text");
  fs::last_write_time(file, time);
  EXPECT_EQ(text_of(file), "other text");
  use_end_of_text('$');
  EXPECT_EQ(text_of(file), "other text$");
  config.model.vocab_size = 'x';
  EXPECT_TRUE(refuses([&] { open(file); }, {"a.txt", "token id 120"}));
}

TEST_F(Caching, SmallSourcesShareOneEntry) {
  use_end_of_text('$');
  for (int i = 10; i < 40; ++i)
    config.data.train.push_back({write(fmt::format("all/{}.txt", i), random_text(30, i))});
  const std::vector<DataSource> listed = config.data.train;
  const std::string as_list = open().train->fingerprint();
  for (DataSource& source : config.data.train) source.weight = 1;
  const Corpus blend = open();
  EXPECT_EQ(cached(".tokens").size(), 1);

  EXPECT_EQ(open(dir / "all").train->fingerprint(), as_list);
  EXPECT_EQ(open(listed[7].path).train->state().sources[0].digest, blend.train->state().sources[7].digest);
  config.data.validation = {{write("b.txt", "bbbb"), 1},
                            {write("c.jsonl", R"({"prompt": "p", "completion": "ccc"})"), 1}};
  EXPECT_EQ(read_sample(*open().validation, 1, 4), (Sample{ids_of("pccc"), ids_of("ccc$"), {0, 0, 0, 0}}));
  config.data.train = {listed[0], {write("blank.jsonl", "\n")}, listed[1]};
  EXPECT_TRUE(refuses([&] { open(); }, {"blank.jsonl is empty"}));
}

TEST_F(Caching, AnEntryThatChangesInUseIsAnError) {
  const std::string file = write("a.txt", std::string(20'000, 'a'));
  const Corpus corpus = open(file);
  const fs::path entry = cached(".tokens").at(0);
  fs::last_write_time(entry, fs::file_time_type::clock::now());
  EXPECT_EQ(read_sample(*corpus.train, 0, 4).inputs, ids_of("aaaa"));
  flip(entry, 100);
  fs::last_write_time(entry, fs::file_time_type::clock::now());
  EXPECT_THROW(read_sample(*corpus.train, 0, 4), Error);
  fs::resize_file(entry, 0);
  EXPECT_THROW(read_sample(*corpus.train, 0, 4), Error);
}

TEST_F(Caching, ADamagedEntryIsMadeAgain) {
  const std::string file = write("a.txt", "some text");
  open(file);
  const fs::path entry = cached(".tokens").at(0);
  const int64_t size = fs::file_size(entry);
  for (int64_t at = 0; at < size; at += 4) {
    notices.clear();
    const auto time = fs::last_write_time(entry);
    flip(entry, at);
    fs::last_write_time(entry, time);
    EXPECT_EQ(text_of(file), "some text") << at;
    fs::resize_file(entry, at);
    EXPECT_EQ(text_of(file), "some text") << at;
    EXPECT_EQ(noticed("is damaged"), 2) << at;
  }
}

TEST_F(Caching, ALargeEntryIsCheckedOnlyOnceItHasBeenTouched) {
  config.model.vocab_size = 100'000;  // Four bytes a token.
  const std::string file = write("a.txt", std::string(5 << 20, 'a'));
  EXPECT_FALSE(does("checking", file));
  const fs::path entry = cached(".tokens").at(0);
  fs::last_write_time(entry, fs::file_time_type::clock::now());
  EXPECT_TRUE(does("checking", file));
  EXPECT_FALSE(does("checking", file));
  flip(entry, 9 << 20);
  EXPECT_TRUE(does("tokenizing", file));
}

TEST_F(Caching, ProcessesThatStartTogetherPrepareOnce) {
  const std::string text = random_text(1'000'000, 1);
  const std::string file = write("a.txt", text);
  std::vector<pid_t> children(4);
  for (pid_t& child : children)
    child = spawn([&] { return text_of(file) != text ? 98 : reported("tokenizing") > 0; });
  int preparers = 0;
  for (const pid_t child : children) preparers += join(child);
  EXPECT_EQ(preparers, 1);
  EXPECT_FALSE(has_drafts());
}

TEST_F(Caching, InterruptionsLeaveNothingBehind) {
  const std::string file = write("a.txt", random_text(1'000'000, 1));
  const auto open_and = [&](const std::function<void()>& interrupt) {
    config.data.train = {{file}};
    const auto progress = [&](std::string_view activity, int64_t, int64_t) {
      if (activity.starts_with("tokenizing")) interrupt();
    };
    return open_corpus(config, *tokenizer, {.progress = progress}).train->size();
  };
  EXPECT_TRUE(refuses([&] { open_and([] { throw InputError("stop"); }); }, {"stop"}));
  EXPECT_TRUE(
      refuses([&] { open_and([&] { std::ofstream(file, std::ios::app) << "more"; }); }, {"changed while"}));
  EXPECT_FALSE(has_drafts());
  EXPECT_EQ(join(spawn([&] { return open_and([] { raise(SIGKILL); }); })), -SIGKILL);
  EXPECT_TRUE(has_drafts());
  EXPECT_TRUE(cached(".tokens").empty());
  open(write("b.txt", "other data"));
  EXPECT_FALSE(has_drafts());
}

TEST_F(Caching, ALiveWritersDraftsAreLeftAlone) {
  Config other = config;
  other.data.train = {{write("b.txt", "other data")}};
  observer.progress = [&](std::string_view, int64_t, int64_t) {
    write("b.txt", random_text(50, activities.size()));
    activities.emplace_back();
    open_corpus(other, *tokenizer, {});
  };
  EXPECT_EQ(text_of(write("a.txt", "some text")), "some text");
}

TEST_F(Caching, AnUnwritableCacheFallsBackUnlessItWasChosen) {
  const std::string file = write("a.txt", "some text");
  config.data.cache_dir = file + "/cache";
  EXPECT_TRUE(refuses([&] { open(file); }, {"a.txt/cache", "data.cache_dir"}));

  const ScopedVariable cache("BATON_CACHE_DIR", std::exchange(config.data.cache_dir, ""));
  const ScopedVariable temporary("TMPDIR", dir.path());
  const fs::path fallback = dir / fmt::format("baton-data-{}", geteuid());
  EXPECT_TRUE(does("tokenizing", file));
  EXPECT_EQ(noticed("Using " + fallback.string()), 1);
  EXPECT_FALSE(does("tokenizing", file));
  fs::permissions(fallback, fs::perms::all);  // Anyone may have put things there.
  EXPECT_TRUE(refuses([&] { open(file); }, {"data.cache_dir"}));
}

TEST_F(Caching, AHitWorksWhereNothingCanBeWritten) {
  const std::string file = write("a.txt", "some text");
  open(file);
  const std::string copy = write("copy.txt", "some text");
  const auto permit = [&](fs::perms perms) {
    for (const auto& entry : fs::recursive_directory_iterator(dir.path())) fs::permissions(entry, perms);
    fs::permissions(dir.path(), perms);
  };
  permit(static_cast<fs::perms>(0555));
  const int status = join(spawn([&] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && (setuid(kNobody) != 0 || access(file.c_str(), R_OK) != 0)) return 1;
    return text_of(file) == "some text" && text_of(copy) == "some text" && notices.empty() ? 0 : 2;
  }));
  permit(fs::perms::owner_all);
  if (status == 1) GTEST_SKIP() << "root cannot become another user here";
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace baton::testing
