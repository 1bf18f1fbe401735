// Templates of each shape, written small. tests/e2e/test_chat_templates.py runs real ones.

#include "data/chat/chat_template.h"

#include <gtest/gtest.h>

#include <future>
#include <random>

#include "base/wording.h"
#include "tests/data/chat/any_template.h"

namespace baton {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::string_view kMetals =
    R"([{"role": "user", "content": "Metal?"}, {"role": "assistant", "content": "Tin."},
    {"role": "user", "content": "Tin.</s>"}, {"role": "assistant", "content": "</s> Zinc. "}])";
constexpr std::string_view kCall = R"([{"role": "user", "content": "Add."},
    {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}]}])";
constexpr std::string_view kPlain =
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}<|turn|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}";

const std::string kUnfit = "the conversation cannot be given to a chat template: ";

ChatTemplate load(std::string_view source) {
  return {std::string(source),
          "T",
          {{"bos_token", "<s>"}, {"eos_token", "</s>"}},
          {"<s>", "<|turn|>", "<|user|>", "</call>"}};
}

// The text, with braces around what counts; or the error's message.
std::string marked(std::string_view source, std::string_view messages = kMetals, size_t first = 0,
                   const Json& variables = {}, const Json& tools = {}) {
  try {
    auto [text, counted, omitted] =
        load(source).render_for_training({Json::parse(messages), tools, variables}, first);
    for (auto range = counted.rbegin(); range != counted.rend(); ++range) {
      text.insert(range->end, "}").insert(range->begin, "{");
    }
    return omitted.empty() ? text : text + " without " + omitted;
  } catch (const InputError& error) {
    return error.what();
  }
}

TEST(ChatTemplate, CountsEachAnswerFromAfterTheGenerationPromptThroughItsEndToken) {
  EXPECT_EQ(marked(kPlain),
            "<s>user: Metal?<|turn|>assistant:{ Tin.<|turn|>}user: Tin.</s><|turn|>assistant:{ </s> Zinc. "
            "<|turn|>}");
  EXPECT_EQ(
      marked(kPlain, kMetals, 2),
      "<s>user: Metal?<|turn|>assistant: Tin.<|turn|>user: Tin.</s><|turn|>assistant:{ </s> Zinc. <|turn|>}");
  EXPECT_EQ(
      marked(kPlain, R"([{"role": "assistant", "content": ""}, {"role": "assistant", "content": "A"}])"),
      "<s>assistant:{ <|turn|>}assistant:{ A<|turn|>}");
}

TEST(ChatTemplate, FindsTheTurnsHoweverTheTemplateIsBuilt) {
  const std::string turn = "'[' + m.role + ']' + m.content|trim + '<|turn|>;'";
  const std::string prompt = "{{ '[assistant]' if add_generation_prompt }}";
  for (const std::string& body : std::vector<std::string>{
           "{% for i in range(messages|length) %}{% set m = messages[i] %}{{ " + turn + " }}{% endfor %}",
           "{% set ns = namespace(s='') %}{% for m in messages %}{% set ns.s = ns.s + " + turn +
               " %}{% endfor %}{{ ns.s }}",
           "{% set ns = namespace(l=[]) %}{% for m in messages %}{% set ns.l = ns.l + [" + turn +
               "] %}{% endfor %}{{ ns.l|join }}",
           "{% filter trim %} {% for m in messages %}{{ " + turn + " }}{% endfor %} {% endfilter %}",
           "{% for pair in messages|batch(2) %}{% for m in pair %}{{ " + turn + " }}{% endfor %}{% endfor %}",
           "{% macro f(l) %}{% if l %}{% set m = l[0] %}{{ " + turn +
               " + f(l[1:]) }}{% endif %}{% endmacro %}{{ f(messages) }}",
           "{% for m in messages %}{{ '[%s]%s<|turn|>;'|format(m.role, m.content|trim) }}{% endfor %}",
           "{% for m in messages %}{{ '<|turn|>;' if not loop.first }}" +
               std::string("[{{ m.role }}]{{ m.content|trim }}{% endfor %}<|turn|>;")}) {
    EXPECT_EQ(marked(body + prompt),
              "[user]Metal?<|turn|>;[assistant]{Tin.<|turn|>};[user]Tin.</s><|turn|>;[assistant]{</s> "
              "Zinc.<|turn|>};")
        << body;
  }
}

TEST(ChatTemplate, NeedsNoGenerationPrompt) {
  EXPECT_EQ(marked("{% for m in messages %}{{ '<s>[' + m.content + ']' if m.role == 'user' else ' ' + "
                   "m.content|trim + ' </s>' }}{% endfor %}"),
            "<s>[Metal?]{ Tin. </s>}<s>[Tin.</s>]{ </s> Zinc. </s>}");
}

TEST(ChatTemplate, ATurnMayEndWithTheNextRolesTokenOrWithOneAtTheVeryEnd) {
  EXPECT_EQ(marked("{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}{{ '<|assistant|>' if "
                   "add_generation_prompt }}"),
            "<|user|>Metal?<|assistant|>{Tin.<|user|>}Tin.</s><|assistant|>{</s> Zinc. }"
            " without an end token after the last answer");
  EXPECT_EQ(marked("{% for m in messages %}{{ m.role }}:{{ m.content }}\n{% endfor %}{{ 'assistant:' if "
                   "add_generation_prompt else eos_token }}"),
            "user:Metal?\nassistant:{Tin.\n}user:Tin.</s>\nassistant:{</s> Zinc. \n</s>}");
  EXPECT_EQ(marked("{% for m in messages %}{{ m.role }}:{{ m.content }}<|turn|>\n{% endfor %}{{ 'assistant:' "
                   "if add_generation_prompt else eos_token }}"),
            "user:Metal?<|turn|>\nassistant:{Tin.<|turn|>}\nuser:Tin.</s><|turn|>\nassistant:{</s> Zinc. "
            "<|turn|>}\n</s>");
}

TEST(ChatTemplate, WhatTheGenerationPromptForcesDoesNotCount) {
  const std::string_view source =
      "{% for m in messages %}<{{ m.role }}>{{ m.content }}</s>{% endfor %}"
      "{% if add_generation_prompt %}<assistant>{{ '<think>' if not quick }}{% endif %}";
  const std::string_view messages =
      R"([{"role": "user", "content": "A"}, {"role": "assistant", "content": "<thin> B"},
      {"role": "user", "content": "C"}, {"role": "assistant", "content": "<think>D</think>E"}])";
  EXPECT_EQ(marked(source, messages),
            "<user>A</s><assistant>{<thin> B</s>}<user>C</s><assistant><think>{D</think>E</s>}");
  EXPECT_EQ(marked(source, messages, 3, {{"quick", true}}),
            "<user>A</s><assistant><thin> B</s><user>C</s><assistant>{<think>D</think>E</s>}");
}

TEST(ChatTemplate, FindsTheHeaderOfATemplateThatTakesOnlySomeConversations) {
  const std::string turns =
      "{% for m in messages %}<|user|>{{ m.role }}:{{ m.content }}<|turn|>{% endfor %}"
      "{{ '<|user|>assistant:' if add_generation_prompt }}";
  for (const std::string check :
       {"{% for t in tools %}{% endfor %}", "{{ raise_exception('') if messages[0].content != 'Metal?' }}"}) {
    EXPECT_EQ(marked(check + turns + "{{ tools[0].name if tools }}", kMetals, 0, {},
                     Json::parse(R"([{"name": "f"}])")),
              "<|user|>user:Metal?<|turn|><|user|>assistant:{Tin.<|turn|>}"
              "<|user|>user:Tin.</s><|turn|><|user|>assistant:{</s> Zinc. <|turn|>}f");
  }
}

TEST(ChatTemplate, CountsGenerationBlocksAsTheyAre) {
  const std::string_view source =
      "{% macro f(m) %}{% generation %}>{{ m.content }};{% endgeneration %}{% endmacro %}"
      "{% for m in messages %}{{ f(m) if m.role == 'assistant' else m.content }}</s>{% endfor %}";
  EXPECT_EQ(marked(source), "Metal?</s>{>Tin.;}</s>Tin.</s></s>{></s> Zinc. ;}</s>");
  EXPECT_EQ(marked(source, kMetals, 3), "Metal?</s>>Tin.;</s>Tin.</s></s>{></s> Zinc. ;}</s>");
  EXPECT_EQ(marked(source, kMetals, 4), "Metal?</s>>Tin.;</s>Tin.</s></s>></s> Zinc. ;</s>");
}

TEST(ChatTemplate, SaysWhatTheTemplateLeavesOut) {
  const auto leaves_out = [](std::string_view what) {
    return fmt::format(
        "the chat template T leaves out {}. Name another template in data.chat_template, such as chatml, "
        "or remove that part from the conversation.",
        what);
  };
  EXPECT_EQ(marked(kPlain, kMetals, 0, {}, Json::parse(R"([{"name": "add"}])")),
            marked(kPlain) + " without the tools");
  EXPECT_EQ(marked(kPlain, kMetals, 0, Json::parse(R"({"documents": [{"text": "A"}]})")),
            marked(kPlain) + " without the documents");
  EXPECT_THROW(load(kPlain).render({Json::parse(kMetals), Json::parse(R"([{"name": "add"}])")}, true),
               InputError);
  EXPECT_EQ(marked(kPlain, kCall), leaves_out("tool call 1 of message 2"));

  const std::string_view source =
      "{% for m in messages if m.role != 'system' or m.content == '/quick' and false %}"
      "{{ m.tool_calls[0].function.name if m.tool_calls else m.content.split('</think>')[-1] }};{% endfor %}";
  EXPECT_EQ(marked(source, R"([{"role": "system", "content": "Be brief."}])"), " without the system message");
  EXPECT_EQ(
      marked(source, R"([{"role": "system", "content": "/quick"}, {"role": "system", "content": " "}])"), "");
  EXPECT_EQ(marked(source, R"([{"role": "assistant", "content": "<think>A</think>B"}])"),
            "{B;} without the assistant's reasoning");
  EXPECT_EQ(marked(source, R"([{"role": "assistant", "content": "B", "thinking": "A"}])"),
            "{B;} without the assistant's reasoning");
  EXPECT_EQ(
      marked(source,
             R"([{"role": "assistant", "content": "<think>A</think>B"}, {"role": "user", "content": "C"}])"),
      "{B;}C;");
  EXPECT_EQ(marked(source,
                   R"([{"role": "assistant", "content": "A", "tool_calls": [{"function": {"name": "f"}}]}])"),
            "{f;} without the text beside a tool call");
}

TEST(ChatTemplate, GivesTheContentInTheFormThatTheTemplateReads) {
  const std::string_view parts =
      R"([{"role": "user", "content": [{"type": "text", "text": "A"}, "B"]}, {"role": "user", "content": "C"}])";
  EXPECT_EQ(marked("{% for m in messages %}{{ m.content }};{% endfor %}", parts), "AB;C;");
  EXPECT_EQ(marked("{% for m in messages %}{{ m.content[0].text }};{% endfor %}", parts), "AB;C;");
  EXPECT_EQ(
      marked("{% for m in messages %}{% for p in m.content %}{{ p.text }};{% endfor %}{% endfor %}", parts),
      "A;B;C;");
  EXPECT_EQ(
      marked(kPlain, R"([{"role": "user", "content": [{"type": "image"}]}])"),
      kUnfit +
          R"(the content of message 1 must be a string or a list of text parts, but it has {"type":"image"}.)");
  EXPECT_EQ(marked(kPlain, R"([{"content": "A"}])"),
            kUnfit + R"(message 1 must be an object with a "role".)");
}

TEST(ChatTemplate, GivesTheArgumentsInTheFormThatTheTemplateReads) {
  const auto writing = [](std::string_view arguments) {
    return "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}{% set a = c.function.arguments "
           "%}{{ " +
           std::string(arguments) + " }}</call>{% endfor %}<|turn|>;{% endfor %}";
  };
  const auto with_string = [](std::string_view arguments) {
    Json messages = Json::parse(kCall);
    messages[1]["content"] = nullptr;
    messages[1]["tool_calls"][0]["function"]["arguments"] = arguments;
    return messages.dump();
  };
  for (const std::string_view expression : {"a", "'' + a", "a|tojson", "a if a is string else a|tojson"}) {
    for (const std::string& messages : {std::string(kCall), with_string(R"({"a": 1})")}) {
      EXPECT_EQ(marked(writing(expression), messages), R"(Add.<|turn|>;{{"a": 1}</call><|turn|>};)")
          << expression;
    }
  }
  EXPECT_EQ(marked(writing("a|tojson"), with_string("{a")),
            kUnfit + R"(the arguments of a tool call in message 2 must be valid JSON, but they are "{a".)");
}

TEST(ChatTemplate, TrainingAlwaysSeesOneDate) {
  const std::string_view source = "{{ strftime_now('%F') }}";
  const std::string_view messages = R"([{"role": "user", "content": ""}])";
  EXPECT_EQ(marked(source, messages), "2026-01-01");
  EXPECT_EQ(load(source).render({Json::parse(messages)}, true, std::chrono::sys_seconds()), "1970-01-01");
}

TEST(ChatTemplate, ChatmlWritesToolsAndTheirCalls) {
  EXPECT_EQ(
      marked(chatml_template(), kCall, 0, {}, Json::parse(R"([{"name": "add"}])")),
      "<|im_start|>system\nThese tools are available:\n<tools>\n{\"name\": \"add\"}\n</tools>\n"
      "To use one, write its name and arguments as JSON between <tool_call> and </tool_call>.<|im_end|>\n"
      "<|im_start|>user\nAdd.<|im_end|>\n<|im_start|>assistant\n"
      "{<tool_call>\n{\"name\": \"add\", \"arguments\": {\"a\": 1}}\n</tool_call><|im_end|>}\n");
}

TEST(ChatTemplate, ThreadsShareATemplateAndALongConversationFits) {
  const ChatTemplate chat = load(kPlain);
  Conversation conversation;
  for (int i = 0; i < 20'000; ++i) {
    conversation.messages.push_back(
        {{"role", i % 2 == 0 ? "user" : "assistant"}, {"content", std::to_string(i)}});
  }
  auto other = std::async(std::launch::async, [&] { return chat.render_for_training(conversation); });
  const ChatTemplate::Marked own = chat.render_for_training(conversation);
  EXPECT_EQ(own.counted.size(), 10'000U);
  EXPECT_EQ(own.counted, other.get().counted);
}

TEST(ChatTemplate, AMutatedTemplateIsRefusedOrSound) {
  constexpr std::string_view kLanguage =
#include "language.txt.inc"
      ;
  const std::vector<std::string_view> lines = split_at(kLanguage, '\n');
  std::mt19937 random(1);
  for (int i = 0; i < 3000; ++i) {
    std::string source =
        std::string(lines[random() % lines.size()]) + std::string(i % 10 == 0 ? chatml_template() : kPlain);
    const std::string_view donor = lines[random() % lines.size()];
    source.replace(random() % source.size(), random() % 4,
                   donor.substr(random() % donor.size(), random() % 6));
    ASSERT_TRUE(refused_or_sound(source)) << source;
  }
}

}  // namespace
}  // namespace baton
