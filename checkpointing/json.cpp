#include "checkpointing/json.h"

#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "base/files.h"
#include "base/units.h"

namespace baton {

namespace {

constexpr size_t kMaxDepth = 32;
constexpr int64_t kMaxValues = 4'000'000;
constexpr int64_t kMaxFileBytes = int64_t{256} << 20;

std::string shortened(std::string text, size_t limit) {
  if (text.size() > limit) text.replace(limit, std::string::npos, "...");
  return text;
}

// A pass over the text that builds nothing, so that an absurd document is refused before it takes memory.
class Inspector final : public nlohmann::json_sax<Json> {
 public:
  std::string fault;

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
    return keys_.back().insert(name).second || refuse(fmt::format("has the key {} twice", quote(name)));
  }

  // The library's text is "[its own code] what and where; last read: the raw bytes".
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    std::string_view text = error.what();
    text.remove_prefix(text.find("] ") + 2);
    return refuse("is not valid JSON: " +
                  shortened(std::string(text.substr(0, text.find("; last read"))), 200));
  }

 private:
  bool refuse(std::string why) {
    fault = std::move(why);
    return false;
  }

  bool count() {
    return ++values_ <= kMaxValues ||
           refuse(fmt::format("holds more than {} values", format_count(kMaxValues)));
  }

  bool enter() {
    keys_.emplace_back();
    return keys_.size() <= kMaxDepth ? count() : refuse(fmt::format("nests more than {} deep", kMaxDepth));
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;  // Of each open object or array.
  int64_t values_ = 0;
};

}  // namespace

Json parse_json_object(std::string_view text, const std::string& origin) {
  if (text.empty()) throw DamagedFile("{} is empty.", origin);
  Inspector inspector;
  if (!Json::sax_parse(text, &inspector)) throw DamagedFile("{} {}.", origin, inspector.fault);
  // The library takes a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) throw DamagedFile("{} holds a zero byte.", origin);
  Json value = Json::parse(text);
  if (!value.is_object()) throw DamagedFile("{} is not a JSON object.", origin);
  return value;
}

Json read_json_object(const std::filesystem::path& path) {
  return parse_json_object(PosixReader(path).read_all(kMaxFileBytes), path.string());
}

std::string json_file_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string quote(const Json& value) {
  return shortened(value.dump(-1, ' ', true, Json::error_handler_t::replace), 120);
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace baton
