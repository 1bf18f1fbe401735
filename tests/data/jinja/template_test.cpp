// The interpreter's refusals and limits. tests/e2e/test_chat_templates.py compares its language with
// Jinja2's.

#include "data/jinja/template.h"

#include <gtest/gtest.h>

namespace baton::jinja {
namespace {

constexpr Limits kLow{.steps = 200'000, .memory = size_t{8} << 20, .string_size = size_t{1} << 20};

// The text, or the error's message.
std::string outcome(std::string_view source) {
  try {
    Runtime runtime({}, kLow);
    return std::string(Template(source, "T").render(runtime, {}).view());
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string times(int count, std::string_view piece) {
  std::string text;
  while (count-- > 0) text += piece;
  return text;
}

// Sets ns.x to `start`, and then `count` times to `next`.
std::string iterated(std::string_view start, int count, std::string_view next) {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}{{% for i in range({}) %}}{{% set ns.x = {} %}}{{% endfor %}}", start,
      count, next);
}

void expect_refused(const std::vector<std::string>& sources, std::string_view words) {
  for (const std::string& source : sources) {
    const std::string message = outcome(source);
    EXPECT_TRUE(message.starts_with("T, line 1: ") && message.find(words) != std::string::npos)
        << source.substr(0, 200) << "\n"
        << message.substr(0, 200);
  }
}

TEST(Jinja, AnErrorHasTheNameAndTheLine) {
  EXPECT_EQ(outcome("a\n{# b\n#}\n{{ raise_exception('No\\x1b\\nway') }}"),
            "T, line 4: it raises \"No\uFFFD way\".");
  EXPECT_EQ(outcome("{% macro f() %}\n{{ x.y }}{% endmacro %}\n{{ f() }}"),
            "T, line 2: 'x' is undefined, so it cannot have the attribute 'y'.");
  EXPECT_EQ(outcome("\r\n{{ 1 +\n}}"), "T, line 3: it has '}}' where an expression is expected.");
  EXPECT_EQ(outcome("\n\xff"), "T, line 2: it is not UTF-8.");
}

TEST(Jinja, RefusesByNameWhatItLacks) {
  for (const std::string tag : {"include", "import", "from", "extends", "block", "autoescape"}) {
    expect_refused({"{% " + tag + " 'other.jinja' %}"}, "the tag '" + tag + "' is not supported");
  }
  expect_refused({"{{ 1|urlize }}", "{% if 1 %}{{ 1|urlize }}{% endif %}", "{{ [1]|map('urlize')|list }}"},
                 "'urlize'");
  expect_refused({"{{ 1 is prime }}"}, "the test 'prime'");
  expect_refused({"{{ 'a'.encode() }}"}, "the method 'encode'");
  expect_refused({"{{ lipsum() }}"}, "the function 'lipsum'");
  expect_refused({"{% for x in [] recursive %}{% endfor %}"}, "'recursive'");
  expect_refused({"{{ ''.__class__.__mro__ }}"}, "'__class__' is undefined");
  expect_refused({"{{ 2 ** 64 }}", "{{ 9223372036854775807 + 1 }}", "{{ 9223372036854775808 }}"}, "64 bits");
  expect_refused(
      {"{% set ns = namespace() %}{% with %}{% macro f() %}{% endmacro %}{% set ns.f = f %}{% endwith %}"
       "{% with %}{{ ns.f() }}{% endwith %}"},
      "after the end of the block");
}

TEST(Jinja, BoundsTheSteps) {
  const std::string loops = "{% set r = range(1000) %}{% for a in r %}{% for b in r %}";
  const std::string shared = iterated("1", 60, "[ns.x, ns.x]");
  const std::string text = "{% set s = 'a' * 1000 * 1000 %}{% for a in range(1000) %}";
  expect_refused(
      {loops + "{% endfor %}{% endfor %}",
       "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
       shared + "{{ ns.x == ns.x }}", shared + "{{ ns.x }}", shared + "{{ ns.x|tojson }}",
       text + "{{ 'b' in s }}{% endfor %}", text + "{{ s|length }}{% endfor %}", "{{ 'a'|center(10 ** 12) }}",
       "{{ range(20000)|unique|list }}"},
      "more than 200000 steps");
}

TEST(Jinja, BoundsTheSizes) {
  expect_refused({"{{ 'a' * 10 ** 12 }}", iterated("'a'", 99, "ns.x ~ ns.x"),
                  iterated("'a' * 999", 9, "ns.x.replace('a', ns.x)"),
                  "{% set s = 'a' * 1000 %}{% for i in range(9999) %}{{ s }}{% endfor %}"},
                 "a text of more than 1 MiB");
  expect_refused(
      {"{{ [1] * 10 ** 12 }}", iterated("[1]", 99, "ns.x + ns.x"), iterated("1", 99, "range(100000)")},
      "more than 8 MiB of memory");
  EXPECT_EQ(outcome(std::string(kMaxSourceSize + 1, 'a')), "T is longer than 1 MiB, which is the limit.");
}

TEST(Jinja, BoundsTheDepth) {
  expect_refused(
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", iterated("1", 5000, "[ns.x]") + "{{ ns.x }}",
       "{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}", "{{ 1" + times(5000, "+1") + " }}",
       "{{ " + times(5000, "(") + " }}", "{{ " + times(5000, "-") + " }}",
       "{{ " + times(5000, "not ") + " }}", times(5000, "{% if 1 %}"), "{% set " + times(5000, "(") + " %}"},
      "deep, which is the limit");
  EXPECT_EQ(outcome("{% if 0 %}" + times(5000, "{% elif 0 %}") + "{% else %}a{% endif %}"), "a");
}

TEST(Jinja, AddingToAStringAgainAndAgainTakesLinearMemory) {
  EXPECT_EQ(outcome(iterated("''", 5000, "ns.x + 'some more words ' + i|string") + "{{ ns.x|length }}"),
            "98890");
}

}  // namespace
}  // namespace baton::jinja
