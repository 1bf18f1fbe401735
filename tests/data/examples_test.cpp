// From records to samples of whole examples: what is read, what counts, and how it is packed.

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "data/prepare.h"
#include "data/records/chat_format.h"
#include "data/records/prompts.h"
#include "data/samples/packing.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

using Texts = std::vector<std::string>;
constexpr int64_t kNo = kIgnoredTarget;

// It writes every member of a message that the tests give, and closes each turn with "$".
constexpr std::string_view kTemplate =
    "{% if tools %}T{{ tools | tojson }}{% endif %}{% if thinks %}!{% endif %}"
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.name }}(){% endfor %}${% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";

class Examples : public DataTest {
 protected:
  Examples() {
    config.model.seq_length = 100;
    tokenizer = extend_tokenizer(*tokenizer, {.chat_template = std::string(kTemplate), .end_token = "$"});
  }

  // The documents of each sample, joined by "|", with brackets around what counts.
  Texts shown(const Dataset& data) const {
    Texts samples;
    for (int64_t index = 0; index < data.size(); ++index) {
      const TokenSample sample = data.sample(index);
      std::string& text = samples.emplace_back();
      for (size_t i = 0; i < sample.tokens.size(); ++i) {
        const auto token = static_cast<Token>(sample.tokens[i]);
        if (i > 0 && std::ranges::count(sample.starts, static_cast<int32_t>(i)) > 0) text += '|';
        if (sample.counted[i] != 0 && sample.counted[i - 1] == 0) text += '[';
        text += tokenizer->decode({&token, 1});
        if (sample.counted[i] != 0 && (i + 1 == sample.tokens.size() || sample.counted[i + 1] == 0))
          text += ']';
      }
    }
    return samples;
  }

  std::string file_of(std::string_view records) { return write(fmt::format("{}.jsonl", files_++), records); }
  Texts samples_of(std::string_view records) { return shown(*open(file_of(records)).train->unshuffled()); }
  std::string example_of(std::string_view record) { return samples_of(record).at(0); }

  // A prompt of one token, and a completion that brings it to `tokens` with its end token.
  static std::string pair(char letter, int64_t tokens) {
    return fmt::format("{{\"prompt\": \"{}\", \"completion\": \"{}\"}}\n", letter,
                       std::string(tokens - 2, letter));
  }

 private:
  int files_ = 0;
};

TEST_F(Examples, APairGetsOneEndToken) {
  EXPECT_EQ(example_of(R"({"prompt": "ab", "completion": "c"})"), "ab[c$]");
  EXPECT_EQ(example_of(R"({" Prompt": "ab", "COMPLETION": "c$"})"), "ab[c$]");
  EXPECT_EQ(example_of(R"({"prompt": "ab$", "completion": ""})"), "ab$[$]");
  config.data.train_on = TrainOn::All;
  EXPECT_EQ(example_of(R"({"prompt": "ab", "completion": "c"})"), "a[bc$]");
  EXPECT_TRUE(notices.empty());
}

TEST_F(Examples, EverySpellingOfAConversationGivesTheSameExample) {
  for (
      const char* record : {
          R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "1"},
               {"role": "assistant", "content": "2", "tool_calls": null},
               {"role": "user", "content": [{"type": "text", "text": "3\n4"}]}, {"role": "assistant", "content": "5"}]})",
          R"({"system": "S", "conversations": [{"from": "human", "value": "1"}, {"from": "gpt", "value": "2"},
               {"from": "Human", "value": "3\n4"}, {"from": "gpt", "value": "5"}], "tools": "", "id": "x"})",
          R"({"instruction": "3", "input": "4", "output": "5", "system": "S", "history": [["1", "2"]]})",
          R"({"system": "S", "messages": "[{\"role\": \"user\", \"content\": \"1\"}, {\"role\": \"assistant\",
               \"content\": \"2\"}, {\"role\": \"user\", \"content\": \"3\\n4\"}, {\"role\": \"gpt\", \"content\": \"5\"}]"})",
      }) {
    std::string line = record;
    std::ranges::replace(line, '\n', ' ');
    config.data.train_on = TrainOn::Assistant;
    EXPECT_EQ(example_of(line), "s:S$u:1$a:[2$]u:3\n4$a:[5$]");
    config.data.train_on = TrainOn::Last;
    EXPECT_EQ(example_of(line), "s:S$u:1$a:2$u:3\n4$a:[5$]");
    config.data.train_on = TrainOn::All;
    EXPECT_EQ(example_of(line), "s[:S$u:1$a:2$u:3\n4$a:5$]");
  }
  EXPECT_EQ(notices, Texts());
}

TEST_F(Examples, AnAssistantTurnMayBeOnlyContext) {
  const std::string user = R"({"role": "user", "content": "u"})";
  const auto says = [](char text, std::string_view more = "") {
    return fmt::format(R"({{"role": "assistant", "content": "{}"{}}})", text, more);
  };
  EXPECT_EQ(example_of(fmt::format(R"({{"prompt": [{0}, {1}, {0}], "completion": [{2}]}})", user, says('1'),
                                   says('2'))),
            "u:u$a:1$u:u$a:[2$]");
  EXPECT_EQ(example_of(fmt::format(R"({{"messages": [{0}, {1}, {0}, {2}, {0}, {3}]}})", user, says('1'),
                                   says('2', R"(, "weight": 0)"), says('3'))),
            "u:u$a:[1$]u:u$a:2$u:u$a:[3$]");
}

TEST_F(Examples, ToolsAndVariablesReachTheTemplate) {
  const std::string expected = R"(T[{"type": "function", "function": {"name": "f"}}]u:1$a:[f()$]t:2$a:[3$])";
  EXPECT_EQ(
      example_of(
          R"({"tools": [{"type": "function", "function": {"name": "f"}}], "messages": [)"
          R"({"role": "user", "content": "1"}, {"role": "assistant", "tool_calls": [{"type": "function", )"
          R"("function": {"name": "f", "arguments": {}}}]}, {"role": "tool", "content": "2"}, )"
          R"({"role": "assistant", "content": "3"}]})"),
      expected);
  EXPECT_EQ(
      example_of(R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "1"}, )"
                 R"({"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {}}"}, )"
                 R"({"from": "observation", "value": "2"}, {"from": "gpt", "value": "3"}]})"),
      expected);
  EXPECT_EQ(example_of(R"({"instruction": "1", "output": "2", "chat_template_kwargs": {"thinks": true}})"),
            "!u:1$a:[2$]");
}

TEST_F(Examples, WhatIsLeftOutIsReportedOnce) {
  const std::string record = R"({"prompt": "a", "completion": "b", "context": "c", "id": "7", "length": 3})"
                             "\n";
  samples_of("\n" + record + record);
  EXPECT_EQ(noticed("\"context\" is left out"), 1);
  EXPECT_EQ(noticed(".jsonl, line 2: "), 1);

  const std::string both = R"({"text": "all", "instruction": "1", "output": "2"})";
  EXPECT_EQ(example_of(both), "u:1$a:[2$]");
  EXPECT_EQ(noticed("\"text\" is left out"), 1);
  samples_of(
      R"({"messages": [{"role": "user", "content": "1"}, {"role": "assistant", "content": "2", "reasoning": "r"}]})");
  EXPECT_EQ(noticed("the chat template leaves out"), 1);
  config.data.packing = Packing::Stream;
  EXPECT_EQ(text_of(file_of(both)).substr(0, 3), "all");
}

TEST_F(Examples, AConversationWithNothingToCountIsReported) {
  const std::string silent = R"({"messages": [{"role": "user", "content": "1"}]})"
                             "\n";
  EXPECT_EQ(samples_of(pair('a', 3) + silent), Texts{"a[a$]"});
  EXPECT_EQ(noticed("line 2: it is skipped"), 1);
  EXPECT_TRUE(refuses([&] { samples_of(silent); }, {"0 tokens", "line 1", "no assistant turn"}));
}

TEST_F(Examples, ABadRecordIsNamedWithWhatItHasAndWhatWasExpected) {
  const std::map<std::string, Texts> faults{
      {R"({"question": "a", "answer": "b"})", {R"("question", "answer")", "data.prompt_field"}},
      {R"({"prompt": "a", "completion": 5})", {"\"completion\" is not a string", "5"}},
      {R"({"prompt": "a", "completion": null})", {"\"completion\"", "null"}},
      {R"({"messages": "hello"})", {"\"messages\" should be a list", "hello"}},
      {R"({"messages": ["hello"]})", {"message 1", "\"role\" and \"content\""}},
      {R"({"messages": [{"role": "asistant", "content": "a"}]})",
       {"message 1", "asistant", "assistant or tool"}},
      {R"({"messages": [{"role": "user", "text": "a"}]})", {"message 1", "no \"content\""}},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", {"image", "only"}},
      {R"({"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]})", {"0.5", "0 or 1"}},
      {R"({"instruction": "a", "output": "b", "history": [["c"]]})", {"\"history\"", "its answer"}},
      {R"({"instruction": "a", "output": "b", "tools": "search"})", {"\"tools\"", "search"}},
  };
  for (const auto& [record, words] : faults) {
    for (const std::string& word : words) {
      EXPECT_TRUE(refuses([&] { samples_of(pair('a', 3) + record); }, {".jsonl, line 2: ", word})) << record;
    }
  }
  tokenizer = byte_tokenizer();
  EXPECT_TRUE(refuses([&] { samples_of(R"({"instruction": "a", "output": "b"})"); },
                      {"data.chat_template", "chatml"}));
}

TEST_F(Examples, EachSeesOnlyItselfAndHasPositionsFromZero) {
  config.model.seq_length = 9;
  const Corpus corpus = open(file_of(pair('a', 3) + pair('b', 4)));
  Ids inputs(9), targets(9), positions(9);
  std::vector<int32_t> starts(9);
  corpus.train->sample(5).write_to({inputs, targets, starts, positions});
  const int64_t end = *tokenizer->end_of_text();
  EXPECT_EQ(inputs, (Ids{'a', 'a', end, 'b', 'b', 'b', 0, 0, 0}));
  EXPECT_EQ(targets, (Ids{'a', end, kNo, 'b', 'b', end, kNo, kNo, kNo}));
  EXPECT_EQ(starts, (std::vector<int32_t>{0, 0, 0, 3, 3, 3, 6, 6, 6}));
  EXPECT_EQ(positions, (Ids{0, 1, 2, 0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(corpus.train->isolation(), Isolation::Positions);
  EXPECT_TRUE(
      corpus.train->describe().ends_with(": 2 examples, 7 tokens, 1 sample; 55.6% counted, 33.3% padding"));
}

// A run that resumes under a newer build must go on with the same samples.
TEST_F(Examples, ThePackingIsFixed) {
  config.model.seq_length = 9;
  const std::string records = pair('a', 3) + pair('b', 6) + pair('c', 10) + pair('d', 7) + pair('e', 4);
  EXPECT_EQ(samples_of(records), (Texts{"a[a$]|d[ddddd$]", "b[bbbb$]|e[ee$]", "c[cccccccc$]"}));
  config.data.packing = Packing::None;
  EXPECT_EQ(samples_of(records), (Texts{"a[a$]", "b[bbbb$]", "c[cccccccc$]", "d[ddddd$]", "e[ee$]"}));
}

TEST_F(Examples, AnOverlongOneIsNeverCutInSilenceNorTaughtToEnd) {
  config.model.seq_length = 4;
  const std::string records = pair('a', 5) + pair('b', 6) + R"({"prompt": "ccccccc", "completion": "d"})";
  EXPECT_TRUE(refuses([&] { samples_of(records); },
                      {"2 of the 3 examples", ".jsonl, line 2", "must be 8", "data.overlong"}));
  config.data.overlong = Overlong::Drop;
  EXPECT_EQ(samples_of(records), Texts{"a[aaa$]"});
  EXPECT_EQ(noticed("They are dropped"), 1);
  EXPECT_TRUE(refuses([&] { samples_of(pair('b', 6)); }, {"no example that fits"}));
  config.data.overlong = Overlong::Truncate;
  EXPECT_EQ(samples_of(records), (Texts{"a[aaa$]", "b[bbbb]"}));
  EXPECT_EQ(noticed("truncated, which leaves out 1 example"), 1);
}

TEST_F(Examples, ATextAmongThemIsCutWithoutLosingAToken) {
  config.model.seq_length = 4;
  EXPECT_EQ(samples_of(R"({"text": "12345"})"
                       "\n" +
                       pair('a', 3)),
            (Texts{"1[2345]", "5[$]|a[a$]"}));
}

TEST_F(Examples, ABlendIsolatesOnlyItsExamples) {
  config.model.seq_length = 5;
  config.data.isolate_documents = false;
  config.data.train = {{file_of(pair('a', 3) + pair('b', 3)), 1},
                       {write({{"1.txt", "12"}, {"2.txt", "34"}}), 1}};
  EXPECT_EQ(shown(*open().train->unshuffled()), (Texts{"a[a$]|b[b$]", "1[2$34$]"}));
}

TEST_F(Examples, AFractionHoldsOutWholeOnes) {
  config.data.validation_fraction = 0.01;
  config.data.test_fraction = 0.01;
  const Corpus corpus = open(file_of(pair('a', 3) + pair('b', 4) + pair('c', 5) + pair('d', 6)));
  EXPECT_EQ(shown(*corpus.train), Texts{"a[a$]|b[bb$]"});
  EXPECT_EQ(shown(*corpus.validation), Texts{"c[ccc$]"});
  EXPECT_TRUE(refuses([&] { open(file_of(pair('a', 3))); }, {"no example left for training"}));
}

TEST_F(Examples, NoneIsLostAcrossWindows) {
  constexpr int kCount = 70'000;
  std::string records;
  for (int i = 0; i < kCount; ++i)
    records += fmt::format("{{\"prompt\": \"{}\", \"completion\": \"\"}}\n", i);
  const auto data = open(file_of(records)).train;
  std::vector<int> seen(kCount);
  for (const std::string& sample : shown(*data)) {
    for (size_t at = 0; at < sample.size(); at = std::min(sample.find('|', at), sample.size()) + 1)
      ++seen.at(std::strtol(&sample[at], nullptr, 10));
  }
  EXPECT_EQ(std::ranges::count(seen, 1), kCount);
}

TEST_F(Examples, PromptsComeWithoutTheirAnswers) {
  const std::string file =
      file_of(R"({"prompt": "a", "completion": "b"})"
              "\n"
              R"({"prompt": "c"})"
              "\n"
              R"({"instruction": "d"})"
              "\n"
              R"({"conversations": [{"from": "human", "value": "e"}, {"from": "gpt", "value": "f"}]})");
  PromptEncoder encoder(*tokenizer, config.data);
  const auto texts_in = [&](const std::string& path) {
    Texts texts;
    for (const Prompt& prompt : read_prompts(path, record_fields(config.data), observer.notify))
      texts.push_back(tokenizer->decode(encoder.encode(prompt)));
    return texts;
  };
  EXPECT_EQ(texts_in(file), (Texts{"a", "c", "u:d$a:", "u:e$a:"}));
  EXPECT_EQ(texts_in(write("a.txt", "one\r\n\r\ntwo")), (Texts{"one", "two"}));
}

TEST(PackBestFit, WastesUnderOnePercentOnUnevenLengths) {
  for (const double median : {60.0, 300.0, 700.0}) {
    std::mt19937 random(1);
    std::lognormal_distribution<double> length(std::log(median), 0.8);
    std::vector<int32_t> lengths(5000);
    for (int32_t& tokens : lengths) tokens = std::clamp(static_cast<int32_t>(length(random)), 8, 2049);
    const std::vector<int32_t> sample_of = pack_best_fit(lengths, 2049);
    std::vector<double> filled(std::ranges::max(sample_of) + 1);
    double tokens = 0;
    for (size_t i = 0; i < lengths.size(); ++i) {
      filled[sample_of[i]] += lengths[i];
      tokens += lengths[i];
    }
    EXPECT_LE(std::ranges::max(filled), 2049);
    EXPECT_GT(tokens / (2049.0 * static_cast<double>(filled.size())), 0.99) << median;
  }
}

}  // namespace
}  // namespace baton::testing
