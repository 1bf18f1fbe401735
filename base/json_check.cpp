#include "base/json_check.h"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace baton {
namespace {

// Each handler returns false to end the pass.
class JsonChecker final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonChecker(const JsonLimits& limits) : limits_(limits) {}

  std::optional<JsonFault> fault;

  bool null() override { return count(); }
  bool boolean(bool) override { return count(); }
  bool number_integer(number_integer_t) override { return count(); }
  bool number_unsigned(number_unsigned_t) override { return count(); }
  bool number_float(number_float_t, const string_t&) override { return count(); }
  bool string(string_t&) override { return count(); }
  bool binary(binary_t&) override { return count(); }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    Level& innermost = levels_.back();
    innermost.current_key = name;
    if (innermost.keys.insert(name).second)
      return innermost.keys.size() <= limits_.keys_per_object || refuse({Kind::TooManyKeys});
    JsonFault repeated{Kind::RepeatedKey};
    for (const Level& level : levels_) {
      if (!level.keys.empty()) repeated.keys.push_back(level.current_key);
    }
    return refuse(std::move(repeated));
  }

  // The library's text is "[its own code] what and where; last read: the raw bytes".
  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception& error) override {
    std::string_view text = error.what();
    text.remove_prefix(text.find("] ") + 2);
    return refuse({.kind = Kind::Syntax,
                   .bytes_read = position,
                   .description = std::string(text.substr(0, text.find("; last read")))});
  }

 private:
  using Kind = JsonFault::Kind;

  // An open object or array. An array has no keys.
  struct Level {
    std::set<std::string> keys;
    std::string current_key;
  };

  bool refuse(JsonFault found) {
    fault = std::move(found);
    return false;
  }

  bool count() { return ++values_ <= limits_.values || refuse({Kind::TooManyValues}); }

  bool enter() {
    levels_.emplace_back();
    return levels_.size() <= limits_.depth ? count() : refuse({Kind::TooDeep});
  }

  bool leave() {
    levels_.pop_back();
    return true;
  }

  JsonLimits limits_;
  std::vector<Level> levels_;
  size_t values_ = 0;
};

}  // namespace

std::optional<JsonFault> find_json_fault(std::string_view text, const JsonLimits& limits) {
  JsonChecker checker(limits);
  nlohmann::json::sax_parse(text, &checker);
  return std::move(checker.fault);
}

}  // namespace baton
