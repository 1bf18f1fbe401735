#include "checkpointing/huggingface/config_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/units.h"

namespace baton {
namespace {

struct ActivationName {
  std::string_view name;
  Activation activation;
};

// Export writes the first name that an activation has here.
constexpr ActivationName kActivations[] = {{"gelu", Activation::Gelu},
                                           {"gelu_python", Activation::Gelu},
                                           {"gelu_new", Activation::GeluTanh},
                                           {"gelu_fast", Activation::GeluTanh},
                                           {"gelu_accurate", Activation::GeluTanh},
                                           {"gelu_pytorch_tanh", Activation::GeluTanh},
                                           {"gelu_python_tanh", Activation::GeluTanh},
                                           {"relu", Activation::Relu},
                                           {"relu2", Activation::Relu2},
                                           {"silu", Activation::Swiglu},
                                           {"swish", Activation::Swiglu},
                                           {"gelu", Activation::Geglu},
                                           {"gelu_python", Activation::Geglu},
                                           {"gelu_pytorch_tanh", Activation::GegluTanh},
                                           {"gelu_new", Activation::GegluTanh},
                                           {"gelu_fast", Activation::GegluTanh},
                                           {"gelu_accurate", Activation::GegluTanh},
                                           {"gelu_python_tanh", Activation::GegluTanh}};

bool is_whole_number(const Json& value, int64_t least) {
  if (!value.is_number()) return false;
  const double number = value;
  return number >= static_cast<double>(least) && number <= kMaxHfSize && number == std::floor(number);
}

}  // namespace

ConfigReader::ConfigReader(const Json& object, std::string where, Notify notify)
    : object_(object), where_(std::move(where)), notify_(std::move(notify)) {}

const Json* ConfigReader::find(std::string_view key) const {
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

bool ConfigReader::is_null(std::string_view key) const { return object_.contains(key) && !has(key); }

ConfigReader ConfigReader::section(std::string_view key) const {
  if (!has(key) || !find(key)->is_object()) refuse(key, "it must be an object");
  return {*find(key), fmt::format("{}{}.", where_, key), notify_};
}

void ConfigReader::read(std::string_view key, int64_t& field, int64_t least) const {
  if (!has(key)) return;
  if (!is_whole_number(*find(key), least))
    refuse(key, fmt::format("it must be a whole number from {} to {}", least, format_count(kMaxHfSize)));
  field = find(key)->get<int64_t>();
}

void ConfigReader::read(std::string_view key, double& field) const {
  if (!has(key)) return;
  field = find(key)->is_number() ? find(key)->get<double>() : -1;
  if (field < 0) refuse(key, "it must be a number, 0 or more");
}

void ConfigReader::read(std::string_view key, bool& field) const {
  if (!has(key)) return;
  if (!find(key)->is_boolean()) refuse(key, "it must be true or false");
  field = find(key)->get<bool>();
}

void ConfigReader::read(std::string_view key, std::vector<int64_t>& field) const {
  if (!has(key)) return;
  const Json& list = *find(key);
  const auto is_index = [](const Json& item) { return is_whole_number(item, 0); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_index))
    refuse(key, "it must be a list of whole numbers, 0 or more");
  list.get_to(field);
}

void ConfigReader::read(std::string_view key, Activation& field) const {
  if (!has(key)) return;
  std::vector<std::string_view> known;
  for (const auto& [name, activation] : kActivations) {
    if (is_gated(activation) != is_gated(field)) continue;
    if (*find(key) == name) {
      field = activation;
      return;
    }
    known.push_back(name);
  }
  refuse(key, fmt::format("in this architecture Baton has {}", fmt::join(known, ", ")));
}

std::string ConfigReader::remark(std::string_view key, std::string_view why) const {
  return fmt::format("{}{:.100} is {}; {}.", where_, key, has(key) ? quote(*find(key)) : "missing", why);
}

void ConfigReader::refuse(std::string_view key, std::string_view why) const {
  throw InputError("{}", remark(key, why));
}

void ConfigReader::notice(std::string_view key, std::string_view why) const {
  if (notify_) notify_(remark(key, why));
}

std::string_view hf_activation_name(Activation activation) {
  return std::ranges::find(kActivations, activation, &ActivationName::activation)->name;
}

}  // namespace baton
