// Multiple-choice records, and the bytes that scored tokens stand for.

#include "data/records/choices.h"

#include <cmath>

#include "data/samples/text_bytes.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

class Choices : public DataTest {
 protected:
  using Texts = std::vector<std::string>;

  Choices() {
    config.model.seq_length = 8;
    config.model.vocab_size = 256;
  }

  ChoiceSet read(const std::string& name, std::string_view bytes) {
    return read_choices(write(name, bytes), config, *tokenizer, observer.notify);
  }

  // Each continuation, with a bar before its scored tokens.
  Texts marked(std::string_view record) {
    Texts texts;
    for (const auto& [tokens, scored, characters] : read("a.jsonl", record).continuations)
      texts.push_back(tokenizer->decode(tokens).insert(tokens.size() - scored, "|"));
    return texts;
  }
};

TEST_F(Choices, ASpaceComesBeforeAChoiceUnlessThereIsOne) {
  EXPECT_EQ(marked(R"({"context": "a", "choices": ["b", " c"], "label": 0})"), (Texts{"a| b", "a| c"}));
  EXPECT_EQ(marked(R"({"context": "a ", "choices": ["b", "c"], "label": 0})"), (Texts{"a| b", "a| c"}));
  EXPECT_EQ(marked(R"({"context": "a\n", "choices": ["b", "c"], "label": 0})"), (Texts{"a\n|b", "a\n|c"}));
  EXPECT_EQ(marked(R"({"context": "", "choices": ["b", "c"], "label": 0})"), (Texts{"\n|b", "\n|c"}));
}

TEST_F(Choices, ALongContextKeepsItsEnd) {
  EXPECT_EQ(marked(R"({"ctx": "0123456", "endings": ["b", "cdefghi"], "label": "1"})"),
            (Texts{"0123456| b", "6| cdefghi"}));
  EXPECT_EQ(noticed("--seq-length must be 14"), 1);
}

TEST_F(Choices, AccuracyTakesTheLikeliestChoiceWholeOrByCharacter) {
  const ChoiceSet set = read("a.csv", R"(Title

Label;Context;Choices
1;a;"[""b"", ""éé""]"
1.0;a;"[""bbb"", ""éé"", ""c""]"
)");
  const ChoiceAccuracy accuracy = choice_accuracy(set, std::vector<double>{-2, -3, -3, -2.5, -9});
  EXPECT_EQ(accuracy.plain, 0.5);
  EXPECT_EQ(accuracy.normalized, 0.5);
  EXPECT_EQ(choice_accuracy(set, std::vector<double>{-2, -3, -9, -2.5, -2}).normalized, 1);
  EXPECT_TRUE(std::isnan(choice_accuracy(set, std::vector<double>{NAN, 0, 0, 0, 0}).plain));
}

TEST_F(Choices, ABadRecordIsNamedWithWhatWouldDo) {
  for (const std::string label : {"2", "-1", "0.5", "\"\"", "\"B\"", "\"nan\"", "null", "true", "[0]"}) {
    const std::string record = R"({"context": "a", "choices": ["b", "c"], "label": )" + label + "}";
    EXPECT_TRUE(refuses([&] { marked("\n" + record); }, {"a.jsonl, line 2", "from 0 to 1, but is " + label}));
  }
  const std::pair<std::string_view, std::string_view> faults[] = {
      {R"({"question": "a", "choices": ["b", "c"], "label": 0})", R"(no field "context" or "ctx")"},
      {R"({"context": 1, "choices": ["b", "c"], "label": 0})", "must be a string"},
      {R"({"context": "a", "choices": ["b"], "label": 0})", "two or more strings"},
      {R"({"context": "a", "choices": ["b", 1], "label": 0})", "two or more strings"},
      {R"({"context": "a", "choices": "b, c", "label": 0})", "two or more strings"},
      {R"({"context": "a", "choices": ["b", ""], "label": 0})", "is empty"},
      {R"({"context": "a", "choices": ["b", "12345678"], "label": 0})", "Raise --seq-length"},
      {R"({"context": "a", "choices": ["b", "c"]})", R"(no field "label")"},
      {"\n", "holds no record"}};
  for (const auto& [record, cause] : faults) EXPECT_TRUE(refuses([&] { marked(record); }, {cause}));
  EXPECT_TRUE(refuses([&] { read("a.txt", "Ice is cold."); }, {"a.txt is not read as records"}));
}

TEST_F(Choices, ATokenHasItsSpaceAndASpecialOneHasNoBytes) {
  const auto pieces = load_tokenizer(write("tokenizer.json", R"({
      "added_tokens": [{"id": 3, "content": "<s>", "special": true}],
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "model": {"type": "BPE", "vocab": {"▁": 0, "é": 1, "▁é": 2}, "merges": ["▁ é"]}})"));
  EXPECT_EQ(TextBytes(*pieces).counted_in({.tokens = {1, 2, 3, 1, 2, 9}, .counted = {1, 1, 1, 1, 0, 1}}), 5);
}

}  // namespace
}  // namespace baton::testing
