#include "base/secrets.h"

#include "tests/support/support.h"

namespace baton::testing {
namespace {

TEST(Secrets, NoFormOfSecretSurvivesInAUrlOrInText) {
  for (const std::string url :
       {"https://me:hunter2@host/a.txt", "https://hunter2@host:8080", "http://me:hun/ter2@host/a",
        "http://me:hunter2@x@[::1]:80/a", "s3://key:hunter2@bucket/a", "https://host/a?token=hunter2&id=7",
        "https://host/a?hunter2", "https://host/a?hunter2==", "https://host/a?unheard_of=hunter2",
        "https://host/a#hunter2", "https://host/a?file=https://other/b?sig=hunter2",
        "https://host/a?id=1;s=hunter2", "https://host/a?X-Amz-Credential=hunter2&X-Amz-Signature=hunter2",
        "https://host/a?password=hunter2"}) {
    const std::string redacted = redact_url(url);
    EXPECT_EQ(redacted.find("ter2"), std::string::npos) << redacted;
    EXPECT_EQ(redact_url(redacted), redacted);
    EXPECT_FALSE(is_redacted(url));
    EXPECT_EQ(redact_urls("cannot read " + url + ": gone."), "cannot read " + redacted + ": gone.");
    EXPECT_EQ(redact_urls("[\"" + url + "\", \"b\"]"), "[\"" + redacted + "\", \"b\"]");
  }
  EXPECT_EQ(redact_urls(R"("http://host/a b?pw=hunter \"2")"), R"("http://host/a b?pw=REDACTED")");
}

TEST(Secrets, HarmlessUrlsAndOtherTextStayAsTheyAre) {
  EXPECT_EQ(redact_url("hf://datasets/a/b/part-?.csv"), "hf://datasets/a/b/part-?.csv");
  for (const char* text :
       {"see https://host:8080.", "http://[::1]:80/a@b", "https://host/get?id=1234&download=true",
        "\"a://\" and a://", "hf://datasets/a/b@main", "who? me@host"}) {
    EXPECT_EQ(redact_urls(text), text);
  }
}

TEST(Secrets, FilesStayDistinctButPasswordsAndCloudSignaturesLeaveNoTrace) {
  const auto is_same = [](const std::string& a, const std::string& b) {
    return redact_url("https://" + a) == redact_url("https://" + b);
  };
  EXPECT_FALSE(is_same("host/get?key=train", "host/get?key=valid"));
  EXPECT_FALSE(is_same("host/get?sig=train", "host/get?sig=valid"));
  EXPECT_FALSE(is_same("ann:pw@host/mine", "bob:pw@host/mine"));
  EXPECT_TRUE(is_same("ann:old@host/a", "ann:new@host/a"));
  EXPECT_TRUE(is_same("host/a?X-Amz-Date=1&X-Amz-Signature=old", "host/a?X-Amz-Date=2&X-Amz-Signature=new"));
  EXPECT_TRUE(is_same("host/a?Expires=1&Signature=old", "host/a?Expires=2&Signature=new"));
  EXPECT_TRUE(is_same("host/a?sv=2022&se=1&sig=old", "host/a?sv=2022&se=2&sig=new"));
}

}  // namespace
}  // namespace baton::testing
