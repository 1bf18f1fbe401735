// Which files a run trains on: none that it validates on, and all the others.

#include "data/vocabulary.h"
#include "tests/data/fixture.h"

namespace baton::testing {
namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

class Selection : public DataTest {
 protected:
  std::string fingerprint_of(std::string_view text) {
    Config plain = config;
    plain.data.train = {{write("expected.txt", text)}};
    plain.data.validation.clear();
    return open_corpus(plain, *tokenizer, {}).train->fingerprint();
  }

  const std::string folder =
      write({{"a.txt", "aaaaaaaa"}, {"held/valid.txt", "vvvvvvvv"}, {"z.txt", "zzzzzzzz"}});
  const std::string valid = folder + "/held/valid.txt";
  const std::string without_valid = fingerprint_of("aaaaaaaazzzzzzzz");
};

TEST_F(Selection, AValidationFileIsLeftOutUnderAnyName) {
  fs::create_symlink(valid, dir / "link.txt");
  fs::create_hard_link(valid, dir / "hard.txt");
  const std::vector<DataSource> trains[] = {{{folder}},
                                            {{folder + "/**/*.txt"}},
                                            {{folder + "/a.txt"}, {valid}, {folder + "/z.txt"}},
                                            {{folder, 2}}};
  for (const auto& train : trains) {
    for (const std::string& name :
         {valid, folder + "/held/", folder + "/held/../held/v*", (dir / "link.txt").string(),
          (dir / "hard.txt").string(), write("copy.txt", "vvvvvvvv")}) {
      notices.clear();
      config.data.train = train;
      config.data.validation = {{name}};
      EXPECT_EQ(open().train->fingerprint(), without_valid) << train[0].path << " " << name;
      EXPECT_EQ(noticed("valid.txt is in data.validation, and so left out of data.train"), 1);
    }
  }
}

TEST_F(Selection, ValidationWordsStayOutOfTheVocabulary) {
  config.data.train = {{folder}};
  config.data.validation = {{valid}};
  config.data.tokenizer = "words";
  EXPECT_EQ(learn_tokenizer(config.data, observer)->encode("vvvvvvvv"), std::vector<Token>{0});
}

TEST_F(Selection, TrainingKeepsItsLastFiles) {
  config.data.validation = {{folder}};
  EXPECT_EQ(open(valid).validation->fingerprint(), without_valid);
  EXPECT_EQ(noticed("left out of data.validation"), 1);
  EXPECT_EQ(open(folder + "/.").train->size(), 5);
  EXPECT_EQ(noticed("both name"), 1);
  config.data.validation = {{valid}};
  EXPECT_TRUE(refuses([&] { open(folder + "/held"); }, {"held", "nothing to train on"}));
}

TEST_F(Selection, ARunThatTrainedOnAValidationFileIsRecognised) {
  const std::string before = open(folder).train->fingerprint();
  config.data.validation = {{valid}};
  const Corpus corpus = open_corpus(config, *tokenizer, observer, before);
  EXPECT_EQ(corpus.train->fingerprint(), without_valid);
  EXPECT_EQ(corpus.former_fingerprint, before);
}

TEST_F(Selection, DataThatCannotBeReadIsRefused) {
  const std::string zeros(99, '\0');
  const Files cases = {{"b.avro", "Obj\1"},
                       {"b.avro.gz", compress("gzip", "Obj\1")},
                       {"b.jsonl.enc", zeros},
                       {"b.txt", zeros},
                       {"b.pdf", "%PDF-1.4"},
                       {"b.docx", archive_of("zip", {{"word/document.xml", "<w>some text</w>"}})},
                       {"b.pt", archive_of("zip", {{"version", "3"}})},
                       {"train.bin", "a\0b\0c\0d\0e\0"s},
                       {"part-00001", std::string(1 << 20, '\0')}};
  for (const auto& [name, bytes] : cases) {
    const Files files = {{"a.txt", "some text"}, {name, bytes}};
    const std::string mixed = write(files);
    for (const std::string& source : {mixed, mixed + "/*", write("mixed.tar", archive_of("pax", files))})
      EXPECT_TRUE(refuses([&] { open(source); }, {name, "would be missing"})) << source;
  }
  fs::create_symlink("/no/such/disk", folder + "/more");
  for (const std::string& source : {folder, folder + "/*/*.txt"})
    EXPECT_TRUE(refuses([&] { open(source); }, {"more is a link to nothing"}));
}

TEST_F(Selection, WhatIsNotDataIsSkipped) {
  const Files files = {{"a.txt", "some text"},
                       {"dataset_info.json", "{\n\"features\": {\"text\": {\"dtype\": \"string\"}}}"},
                       {"labels.json", R"(["sport", "science"])"},
                       {"logo.png", "\x89PNG"},
                       {"tool.pyc", std::string(99, '\0')},
                       {"set_train_indexmap_9ns_4sl_1234s_doc_idx.npy", "\x93NUMPY"}};
  EXPECT_EQ(text_of(write(files)), "some text");
}

TEST_F(Selection, ARunGoesOnWithoutTheFilesThatItNeverHad) {
  const std::string before = open(folder).train->fingerprint();
  write("folder/b.avro", "Obj\1");
  EXPECT_EQ(open_corpus(config, *tokenizer, observer, before).train->fingerprint(), before);
  EXPECT_EQ(noticed("b.avro is skipped"), 1);
  EXPECT_TRUE(refuses([&] { open(); }, {"b.avro"}));
  EXPECT_TRUE(refuses([&] { open_corpus(config, *tokenizer, observer, "other data"); }, {"b.avro"}));
}

}  // namespace
}  // namespace baton::testing
