#include "data/sources/dataset_card.h"

#include <yaml-cpp/yaml.h>

#include "base/files.h"
#include "base/text_decoder.h"

namespace baton {
namespace {

constexpr int64_t kMaxCardBytes = 16 << 20;
constexpr size_t kMaxCardEntries = 100'000;

// One item may stand for a list of one.
std::vector<YAML::Node> items_of(const YAML::Node& node) {
  if (!node || node.IsNull()) return {};
  if (!node.IsSequence()) return {node};
  return {node.begin(), node.end()};
}

std::vector<CardEntry> card_entries(const YAML::Node& header) {
  std::vector<CardEntry> entries;
  if (!header.IsMap()) return entries;
  for (const YAML::Node& config : items_of(header["configs"])) {
    const auto subset = config["config_name"].as<std::string>("default");
    const bool is_default = subset == "default" || config["default"].as<bool>(false);
    const auto folder = config["data_dir"].as<std::string>("");
    const auto add = [&](const std::string& split, const std::string& glob) {
      if (entries.size() == kMaxCardEntries)
        throw YAML::Exception(config.Mark(), "it has too many data_files");
      entries.push_back(
          {subset, is_default, split, (std::filesystem::path(folder) / glob).lexically_normal()});
    };
    if (!config["data_files"]) add("", "**");
    for (const YAML::Node& files : items_of(config["data_files"])) {
      if (files.IsScalar()) {
        add("", files.Scalar());
        continue;
      }
      for (const YAML::Node& glob : items_of(files["path"]))
        add(files["split"].as<std::string>(""), glob.as<std::string>());
    }
  }
  return entries;
}

}  // namespace

std::vector<CardEntry> read_dataset_card(const std::filesystem::path& readme) {
  const std::string text = decode_text(PosixReader(readme).read_all(kMaxCardBytes), readme.string());
  const size_t start = text.find_first_not_of(" \n");
  const size_t end = text.find("\n---", start);
  if (end == std::string::npos || text.compare(start, 3, "---") != 0) return {};
  try {
    return card_entries(YAML::Load(text.substr(0, end)));
  } catch (const YAML::Exception& error) {
    throw InputError(
        "{}, line {}: cannot tell the splits from this header ({}). Choose the files with a glob.",
        readme.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace baton
