#include "data/net/download.h"

#include <thread>

#include "data/net/partial_file.h"
#include "tests/data/net/loopback_server.h"
#include "tests/support/support.h"

namespace baton::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Reply = LoopbackServer::Reply;
using Request = LoopbackServer::Request;

// Gives the replies in turn, and the last for ever.
auto in_turn(std::vector<Reply> replies) {
  return [replies = std::move(replies), turn = size_t{0}](const Request&) mutable {
    return replies[std::min(turn++, replies.size() - 1)];
  };
}

class Download : public ::testing::Test {
 protected:
  std::string fetch(const std::string& url) {
    download(url, file, observer, options);
    return read_file(file);
  }

  ::testing::AssertionResult fails(const std::string& url, std::string_view cause) {
    auto result = refuses([&] { fetch(url); }, {cause});
    if (result && !fs::is_empty(file.parent_path())) return ::testing::AssertionFailure() << "a file is left";
    return result;
  }

  TempDir dir;
  fs::path file = dir / "new folder" / "corpus.txt";
  std::vector<std::string> said;
  DataObserver observer{.notify = [this](const std::string& line) { said.push_back(line); }};
  DownloadOptions options{.http = {.attempts = 3, .first_pause = 1ms}};
};

TEST_F(Download, FollowsRedirectsAndReportsProgress) {
  const std::string body(3 << 20, 'x');
  const LoopbackServer server(in_turn({{302, "moved", {{"Location", "/b"}}}, {200, body}}));
  int64_t last = 0;
  observer.progress = [&](std::string_view, int64_t done, int64_t total) {
    EXPECT_EQ(total, std::ssize(body));
    EXPECT_TRUE(done == total || !fs::exists(file));
    last = done;
  };
  EXPECT_EQ(fetch(server.url("/a name")), body);
  EXPECT_EQ(last, std::ssize(body));
  EXPECT_EQ(server.requests()[0].target, "/a%20name");
  EXPECT_EQ(std::distance(fs::directory_iterator(file.parent_path()), {}), 1);
}

TEST_F(Download, RetriesWhatMayPass) {
  options.http.attempts = 4;
  const LoopbackServer server(in_turn({{503, "busy"}, {429}, {200, "a longer text", {}, 9}, {200, "whole"}}));
  EXPECT_EQ(fetch(server.url("/a")), "whole");
  EXPECT_EQ(said.size(), 3);
}

TEST_F(Download, NamesEachFailureAndLeavesNothing) {
  const struct {
    Reply reply;
    const char* cause;
    size_t requests;
  } cases[] = {
      {{404, "no"}, "HTTP status 404", 1},
      {{500}, "HTTP status 500", 3},
      {{200, "whole", {}, 2}, "truncated", 3},
      {{302}, "leads nowhere", 1},
      {{206, "part"}, "not asked for", 3},
      {{302, "", {{"Location", "/a"}}}, "redirects", 11},
      {{302, "", {{"Location", "file://" + dir.write("local", "text").string()}}}, "another protocol", 1},
  };
  for (const auto& [reply, cause, requests] : cases) {
    const LoopbackServer server(in_turn({reply}));
    EXPECT_TRUE(fails(server.url("/a"), cause));
    EXPECT_EQ(server.requests().size(), requests) << cause;
  }
  EXPECT_TRUE(fails("file://" + (dir / "local").string(), "only http and https"));
}

TEST_F(Download, HoldsTheFileToItsKnownSize) {
  const LoopbackServer server(in_turn({{200, "four"}}));
  options.size = 5;
  EXPECT_TRUE(fails(server.url("/a"), "truncated at 4 of 5 bytes"));
  options.size = 3;
  EXPECT_TRUE(fails(server.url("/a"), "longer than"));
}

TEST_F(Download, GivesUpOnASilentServer) {
  options.http = {.attempts = 1, .stall_timeout = 1s};
  const LoopbackServer server(in_turn({{200, "whole", {}, 2, true}}));
  EXPECT_TRUE(fails(server.url("/a"), "nothing arrived for 1 s"));
}

TEST_F(Download, ResumesForAsLongAsItAdvances) {
  const std::string body = "0123456789abcdef";
  const LoopbackServer server([&](const Request& request) -> Reply {
    if (!request.headers.contains("Range")) return {200, body, {{"ETag", "\"v1\""}}, 2};
    EXPECT_EQ(request.headers.at("If-Range"), "\"v1\"");
    const size_t from = std::stoul(request.headers.at("Range").substr(6));
    return {206, body.substr(from), {{"Content-Range", fmt::format("bytes {}-15/16", from)}}, 2};
  });
  EXPECT_EQ(fetch(server.url("/a")), body);
  EXPECT_EQ(server.requests().size(), 8);
}

TEST_F(Download, FetchesInRangesWhatIsNotServedWhole) {
  const std::string body = "0123456789";
  options.largest_whole_file = 9;
  options.range_bytes = 4;
  for (const bool knows_size : {true, false}) {
    const LoopbackServer server([&](const Request& request) -> Reply {
      if (!request.headers.contains("Range")) return {400};
      const std::string& range = request.headers.at("Range");
      const size_t first = std::stoul(range.substr(6));
      const size_t last = std::stoul(range.substr(range.find('-') + 1));
      return {206,
              body.substr(first, last + 1 - first),
              {{"Content-Range", fmt::format("bytes {}-{}/10", first, last)}}};
    });
    options.size = knows_size ? std::optional<int64_t>(10) : std::nullopt;
    EXPECT_EQ(fetch(server.url("/a")), body);
    EXPECT_EQ(server.requests().size(), knows_size ? 3 : 4);
  }
  EXPECT_EQ(said.size(), 0);
}

// As in huggingface_hub's http_backoff: the quota's seconds and one more, if it is used up.
TEST_F(Download, WaitsAsLongAsTheRateLimitSays) {
  const std::pair<Reply, const char*> cases[] = {
      {{429, "", {{"RateLimit", R"("resolvers";r=0;t=240)"}, {"Retry-After", "5"}}}, "in 241 s"},
      {{429, "", {{"ratelimit", R"("api"; r=9; t=200, "resolvers"; r=0; t=55)"}}}, "in 56 s"},
      {{429, "", {{"RateLimit", R"("api";r=9;t=200)"}, {"Retry-After", "90"}}}, "in 90 s"},
      {{503, "", {{"Retry-After", "Fri, 31 Dec 2100 23:59:59 GMT"}}}, "in 600 s"}};
  observer.progress = [](std::string_view, int64_t, int64_t) { throw InputError("interrupted"); };
  for (const auto& [reply, pause] : cases) {
    const LoopbackServer server(in_turn({reply}));
    EXPECT_TRUE(fails(server.url("/a"), "interrupted"));
    EXPECT_NE(said.back().find(pause), std::string::npos) << said.back();
  }
}

TEST_F(Download, StartsAgainWhenTheFileHasChanged) {
  const Reply broken{200, "the old text", {{"ETag", "\"v1\""}}, 7};
  const Reply other_part{206, "other", {{"ETag", "\"v2\""}, {"Content-Range", "bytes 7-11/12"}}};
  for (const Reply& second : {Reply{200, "new"}, Reply{416}, other_part}) {
    const LoopbackServer server(in_turn({broken, second, {200, "new"}}));
    EXPECT_EQ(fetch(server.url("/a")), "new");
  }
}

TEST_F(Download, KeepsCredentialsToTheirOwnServer) {
  const LoopbackServer store(in_turn({{404}}));
  const LoopbackServer front(in_turn({{503}, {302, "", {{"Location", store.url("/b?key=secret")}}}}));
  for (const std::string token : {"", "secret"}) {
    options.http.bearer_token = token;
    try {
      fetch(front.url("/a?key=secret").insert(7, token.empty() ? "user:secret@" : ""));
    } catch (const InputError& error) {
      said.emplace_back(error.what());
    }
    EXPECT_TRUE(front.requests()
                    .back()
                    .headers.at("Authorization")
                    .starts_with(token.empty() ? "Basic" : "Bearer secret"));
    EXPECT_FALSE(store.requests().back().headers.contains("Authorization"));
  }
  said.push_back(printable_url("http://user:secret/with/slashes@127.0.0.1/a?key=secret"));
  ASSERT_EQ(said.size(), 4);
  for (const std::string& line : said) EXPECT_EQ(line.find("secret"), std::string::npos) << line;
}

TEST_F(Download, UsesTheProxyOfTheEnvironment) {
  const LoopbackServer origin(in_turn({{200, "direct"}}));
  const LoopbackServer proxy(in_turn({{200, "by proxy"}}));
  const ScopedVariable variables[] = {{"http_proxy", proxy.url()}, {"no_proxy", {}}, {"NO_PROXY", {}}};
  EXPECT_EQ(fetch(origin.url("/a")), "by proxy");
}

TEST_F(Download, WaitsForAnotherWriterAndTakesOverIfThatFails) {
  const LoopbackServer server(in_turn({{200, "mine"}}));
  for (const bool commits : {true, false}) {
    std::optional<PartialFile> other(std::in_place, file, 1s, [](int64_t) {});
    other->append("the other's");
    observer.progress = [&](std::string_view, int64_t, int64_t) {
      if (other && commits) other->commit();
      other.reset();
    };
    EXPECT_EQ(fetch(server.url("/a")), commits ? "the other's" : "mine");
  }
  EXPECT_EQ(server.requests().size(), 1);
}

TEST_F(Download, DoesNotWaitForeverOnAStuckWriter) {
  const LoopbackServer server(in_turn({{200, "mine"}}));
  const PartialFile stuck(file, 1s, [](int64_t) {});
  options.http.stall_timeout = 100ms;
  EXPECT_EQ(fetch(server.url("/a")), "mine");
}

TEST_F(Download, ManyAtOnceAllSeeTheWholeFile) {
  const std::string body(1 << 20, 'x');
  const LoopbackServer server(in_turn({{200, body}}));
  std::vector<std::jthread> threads(6);
  for (auto& thread : threads) thread = std::jthread([&] { EXPECT_TRUE(fetch(server.url("/a")) == body); });
}

TEST_F(Download, SaysWhenTheFolderCannotBeWritten) {
  const LoopbackServer server(in_turn({{200, "text"}}));
  file = dir.write("a file", "") / "corpus.txt";
  EXPECT_TRUE(refuses([&] { fetch(server.url("/a")); }, {"cannot write in", "a file"}));
}

}  // namespace
}  // namespace baton::testing
