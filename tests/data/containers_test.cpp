// JSON arrays, CSV and TSV as people save them: the records of the same data in JSONL, or an error with the
// line.

#include <nlohmann/json.hpp>

#include "data/formats/chunks.h"
#include "data/samples/order.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

using Json = nlohmann::json;

class Containers : public DataTest {
 protected:
  // The records of a file as an array, and in `places` where each was.
  Json records_of(const std::string& name, std::string_view bytes) {
    Json records = Json::array();
    places.clear();
    const auto add = [&](const FileChunk& chunk) {
      largest_chunk = std::max(largest_chunk, chunk.bytes.size());
      if (chunk.format == Format::Text) return;
      chunk.for_each_record([&](std::string_view json, const RecordPlace& place) {
        records.push_back(Json::parse(json));
        places.push_back(place.text());
      });
    };
    const RecordFields fields{"text", "prompt", "completion"};
    const ChunkReader reader{fields, Unreadable::Refuse, [](std::string_view text) { return text.size(); },
                             add,    observer.notify,    [](int64_t) {}};
    reader.read({write(name, bytes)});
    return records;
  }

  static Json pair(const std::string& prompt, const std::string& completion) {
    return {{"prompt", prompt}, {"completion", completion}};
  }

  // Strings that are dense with all that JSON and CSV must escape.
  static Json awkward_pairs(int count) {
    constexpr std::string_view kPieces[] = {"\"", "\\", ",", ";", "\t",   "\n",
                                            "{",  "]",  " ", "é", "word", "\"\""};
    uint64_t draws = 0;
    const auto text = [&] {
      std::string result = "x";
      for (uint64_t i = mix(1, draws++) % 40; i > 0; --i)
        result.insert(i % 2 == 0 ? 0 : result.size(), kPieces[mix(1, draws++) % std::size(kPieces)]);
      return result;
    };
    Json pairs = Json::array();
    while (count-- > 0) {
      const std::string prompt = text();
      pairs.push_back(pair(prompt, text()));
    }
    return pairs;
  }

  std::vector<std::string> places;
  size_t largest_chunk = 0;
};

TEST_F(Containers, JsonIsReadInPiecesHoweverItIsLaidOut) {
  const Json pairs = awkward_pairs(7000);
  std::string objects;
  for (const Json& record : pairs) objects += record.dump(2) + "\r\n";
  EXPECT_TRUE(records_of("line.json", pairs.dump()) == pairs);
  EXPECT_EQ(places.back(), "line 1, record 7000");
  EXPECT_TRUE(records_of("pretty.jsonl.gz", compress("gzip", "\xEF\xBB\xBF" + pairs.dump(1))) == pairs);
  EXPECT_EQ(places.back(), "line 27998, record 7000");
  EXPECT_TRUE(records_of("objects.json", objects) == pairs);
  EXPECT_EQ(places.back(), "line 27997");
  EXPECT_LT(largest_chunk, pairs.dump().size() / 2);
}

TEST_F(Containers, AStringInAnArrayIsAText) {
  EXPECT_EQ(records_of("a.json", R"(["one \"]", {"text": "two"},])"),
            Json::parse(R"([{"text": "one \"]"}, {"text": "two"}])"));
}

TEST_F(Containers, BrokenJsonIsNamedByItsLine) {
  const Files cases = {
      {"[\n{\"text\": \"a\"}\n{\"text\": \"b\"}]", "line 3: a comma is missing"},
      {"[{\"text\": \"a\"},\n7]", "line 2, record 2: it is not a JSON object"},
      {"[{\"text\": \"a\"},\n{\n\"text\": \"b\n}]", "line 3: it is not valid JSON: a string"},
      {"[{\"text\": \"a\"},\n{\n\"text\": 1\n2}]", "line 2, record 2: "},
      {"[{\"text\": \"a\"}]\n[{\"text\": \"b\"}]", "line 2: more follows"},
      {"{\n\"text\": \"a\"\n}\n\n{\n\"other\": \"b\"}", "line 5: it has no field"}};
  for (const auto& [bytes, cause] : cases)
    EXPECT_TRUE(refuses([&] { open(write("a.json", bytes)); }, {"a.json, " + cause}));

  const std::string whole = awkward_pairs(2).dump(1);
  for (size_t size = 1; size < whole.size(); ++size)
    EXPECT_TRUE(refuses([&] { records_of("a.json", whole.substr(0, size)); }, {"truncated"})) << size;
}

TEST_F(Containers, AFolderSkipsJsonThatHoldsNoRecords) {
  const std::string folder = write({{"a.json", "{\n\"text\": \"ab\"\n}"},
                                    {"metamath.json", R"([{"text": "cd"}])"},
                                    {"dataset_infos.json", R"({"default": {"features": {"text": {}}}})"},
                                    {"dataset_info.json", "{\n\"columns\": {\"prompt\": \"instruction\"}}"},
                                    {"job.json", "{\n\"input\": \"a\", \"output\": \"b\"}"},
                                    {"labels.json", "[1, 2]"}});
  EXPECT_EQ(text_of(folder), "abcd");
  EXPECT_EQ(noticed("is skipped"), 4);
}

TEST_F(Containers, EveryWayOfSavingATableGivesItsRows) {
  const Json rows = {pair("a \"b\"\nc", " é,;\t"), pair("d", "")};
  const std::string commas = "prompt,completion\n\"a \"\"b\"\"\nc\",\" é,;\t\"\nd,\n";
  const Files files = {
      {"plain.csv", commas},
      {"no last newline.CSV", commas.substr(0, commas.size() - 1)},
      {"excel.csv", "\xEF\xBB\xBFprompt;completion\r\n\"a \"\"b\"\"\r\nc\";\" é,;\t\"\r\nd;\r\n;\r\n\r\n"},
      {"declared.csv", "sep=:\nprompt:completion\n\"a \"\"b\"\"\nc\": é,;\t\nd:\n"},
      {"unicode.csv", utf16(u"\uFEFFprompt\tcompletion\r\n\"a \"\"b\"\"\nc\"\t\" é,;\t\"\r\nd\t\r\n", false)},
      {"mac.csv", "prompt,completion\r\"a \"\"b\"\"\rc\",\" é,;\t\"\rd,\r"},
      {"python on windows.csv", "prompt,completion\r\r\n\"a \"\"b\"\"\r\nc\",\" é,;\t\"\r\r\nd,\r\r\n"},
      {"spare columns.csv", "\nprompt,completion,,\n\"a \"\"b\"\"\nc\",\" é,;\t\",,\nd,\n"},
      {"pipes.psv", "\"prompt\"|\"completion\"\n\"a \"\"b\"\"\nc\"| é,;\t\nd|\"\"\n"},
      {"export", commas},
      {"a.csv.zst", compress("zstd", commas)},
      {"a.zip", archive_of("zip", {{"in/a.tsv", commas}})}};
  for (const auto& [name, bytes] : files) {
    EXPECT_EQ(records_of(name, bytes), rows) << name;
    const bool starts_late = name == "declared.csv" || name == "spare columns.csv";
    EXPECT_EQ(places.back(), starts_late ? "line 5" : "line 4") << name;
  }
  EXPECT_EQ(notices, std::vector<std::string>{});
}

TEST_F(Containers, CellsMaySpanBlocks) {
  Json pairs = awkward_pairs(7000);
  pairs[3000]["prompt"] = std::string(700'000, '"');
  std::string csv = "prompt,completion\n";
  for (const Json& record : pairs) {
    for (const std::string field : {"prompt", "completion"}) {
      csv += '"';
      for (const char c : record[field].get<std::string>()) csv.append(c == '"' ? 2 : 1, c);
      csv += field == "prompt" ? "\"," : "\"\n";
    }
  }
  EXPECT_TRUE(records_of("a.csv", csv) == pairs);
  const std::string line = fmt::format("line {}:", std::ranges::count(csv, '\n') + 1);
  EXPECT_TRUE(refuses([&] { records_of("a.csv", csv + "alone"); }, {line, "1 cell"}));
}

TEST_F(Containers, LooseTablesLoseNothing) {
  EXPECT_EQ(records_of("a.tsv", "prompt\tcompletion\n\"Hi,\" I said\t5\" long\n")[0],
            pair("\"Hi,\" I said", "5\" long"));
  EXPECT_EQ(records_of("a.csv", "text\none, two; three\n")[0]["text"], "one, two; three");
  EXPECT_EQ(records_of("a.csv", ",text\n0,a\n")[0], Json({{"", "0"}, {"text", "a"}}));
  const Json typed = records_of("a.csv", "prompt, completion\na, \" b, c\"\nd, e\n");
  EXPECT_EQ(typed[0][" completion"], " b, c");
  EXPECT_EQ(typed[1][" completion"], "e");
  EXPECT_EQ(records_of("a.csv", "id,kind,body\n1,text,a\n")[0]["body"], "a");
  EXPECT_EQ(notices, std::vector<std::string>{});

  EXPECT_EQ(records_of("a.csv", "My pairs;\n\nprompt;completion\na;b\nprompt;completion\nc;d\n"),
            Json({pair("a", "b"), pair("c", "d")}));
  EXPECT_EQ(noticed("heading on line 3. What is above it (\"My pairs\")"), 1);
  EXPECT_EQ(noticed("repeats its heading on line 5"), 1);
}

TEST_F(Containers, BadRowsAreNamedByTheirLine) {
  const Files cases = {{"a,b,c", "it has 3 cells, but the heading on line 1 names 2 columns"},
                       {"a", "it has 1 cell,"},
                       {"a,\"b", "a quote opens a cell and is never closed"},
                       {R"(a,"say \"b\"")", "more follows the closing quote"},
                       {"a,caf\xE9", "it is not UTF-8"},
                       {std::string(70'000, ',') + "a", "it has more than 65536 cells"}};
  for (const auto& [row, cause] : cases) {
    const std::string bytes = "prompt,completion\n\"two\nlines\",fine\n" + row + "\nlast,row\n";
    EXPECT_TRUE(refuses([&] { records_of("a.csv", bytes); }, {"a.csv, line 4: " + cause}));
  }
  EXPECT_TRUE(refuses([&] { records_of("a.csv", "text,Text\na,b\n"); }, {"line 1: two columns are named"}));
}

TEST_F(Containers, ATableIsNeverPlainTextInSilence) {
  EXPECT_TRUE(refuses([&] { open(write("a.csv", "question,answer\nsome words,and more\n")); },
                      {"a.csv, line 2", R"("question", "answer")", "data.text_field", "ends in .txt"}));
  EXPECT_EQ(text_of(write("a.txt", "prompt\tcompletion\na\tb")), "prompt\tcompletion\na\tb");
  EXPECT_EQ(noticed("a.txt begins like a table"), 1);
  EXPECT_EQ(text_of(write("prose", "Text, input, output and more")), "Text, input, output and more");
  EXPECT_EQ(notices.size(), 1U);
}

}  // namespace
}  // namespace baton::testing
