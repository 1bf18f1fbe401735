#include "checkpointing/gguf/bpe_file.h"

#include <algorithm>
#include <ranges>

namespace baton::gguf {
namespace {

// Applying the merges to a token takes a time that is quadratic in its length.
constexpr size_t kLongestToken = 4096;
constexpr int32_t kNoId = -1;

uint64_t pair_key(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

void append_steps(const Json& stage, const char* list, std::vector<Json>& steps) {
  if (stage.is_null()) return;
  if (stage.at("type") != "Sequence") return steps.push_back(stage);
  for (const Json& step : stage.at(list)) append_steps(step, list, steps);
}

}  // namespace

BpeFile::BpeFile(const std::string& text) {
  Json root = Json::parse(text);
  Json& model = root["model"];
  if (!model.contains("merges"))
    refuse_tokenizer(fmt::format("its model is {}, and only BPE can be exported", quote(model["type"])));
  append_steps(root["normalizer"], "normalizers", normalizers);
  append_steps(root["pre_tokenizer"], "pretokenizers", pre_tokenizers);
  if (model["unk_token"].is_string()) unknown_token = model["unk_token"];
  byte_fallback = has_flag(model, "byte_fallback");
  ignore_merges = has_flag(model, "ignore_merges");

  for (const auto& [spelling, value] : model["vocab"].get_ref<const Json::object_t&>()) {
    if (spelling.empty()) continue;
    const auto id = value.get<int32_t>();
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    tokens[id] = {spelling, TokenType::Normal};
    ids.emplace(spelling, id);
  }
  read_merges(model["merges"]);
  read_added_tokens(root["added_tokens"]);
}

// A pair that is listed twice has the later rank.
void BpeFile::read_merges(const Json& list) {
  for (const Json& merge : list | std::views::reverse) {
    const auto& first = (merge.is_array() ? merge[0] : merge).get_ref<const std::string&>();
    const std::string left = merge.is_array() ? first : first.substr(0, first.find(' '));
    const std::string right = merge.is_array() ? merge[1].get<std::string>() : first.substr(left.size() + 1);
    const MergeRule rule{ids.at(left), ids.at(right), ids.at(left + right)};
    if (ranks_.emplace(pair_key(rule.left, rule.right), 0).second) merges.push_back(rule);
  }
  std::ranges::reverse(merges);
  for (int32_t rank = 0; const MergeRule& rule : merges) ranks_[pair_key(rule.left, rule.right)] = rank++;
}

// A token that the vocabulary lacks gets the next id, whatever id the file claims.
void BpeFile::read_added_tokens(const Json& list) {
  auto next_id = static_cast<int32_t>(ids.size());
  for (const Json& entry : list) {
    const auto& content = entry.at("content").get_ref<const std::string&>();
    if (content.empty()) continue;
    const int32_t id = ids.emplace(content, next_id).first->second;
    next_id = std::max(next_id, id + 1);
    if (id >= std::ssize(tokens)) tokens.resize(id + 1);
    const bool is_special = has_flag(entry, "special");
    tokens[id] = {.text = content,
                  .type = !is_special                ? TokenType::UserDefined
                          : content == unknown_token ? TokenType::Unknown
                                                     : TokenType::Control,
                  .is_added = true,
                  .is_special = is_special,
                  .is_normalized = has_flag(entry, "normalized", !is_special),
                  .single_word = has_flag(entry, "single_word"),
                  .lstrip = has_flag(entry, "lstrip"),
                  .rstrip = has_flag(entry, "rstrip")};
  }
}

MergeOutcome BpeFile::apply_merges(std::string_view token, std::string_view word_start) const {
  if (token.size() > kLongestToken)
    refuse_tokenizer(
        fmt::format("it has a token of {} bytes, and the limit is {}", token.size(), kLongestToken));
  struct Piece {
    int32_t id;
    bool starts_word;
  };
  std::vector<Piece> pieces;
  while (!token.empty()) {
    size_t size = 1;
    while (size < token.size() && (token[size] & 0xC0) == 0x80) ++size;
    const auto id = ids.find(std::string(token.substr(0, size)));
    pieces.push_back({id == ids.end() ? kNoId : id->second, token.substr(0, size) == word_start});
    token.remove_prefix(size);
  }
  for (int64_t last_rank = -1;;) {
    std::pair<int32_t, size_t> best{INT32_MAX, 0};  // The rank, and the place of the right piece.
    for (size_t right = 1; right < pieces.size(); ++right) {
      const auto rank = ranks_.find(pair_key(pieces[right - 1].id, pieces[right].id));
      if (rank != ranks_.end() && !pieces[right].starts_word) best = std::min(best, {rank->second, right});
    }
    const auto [rank, right] = best;
    if (right == 0) return {std::ssize(pieces), last_rank};
    pieces[right - 1].id = merges[rank].result;
    pieces.erase(pieces.begin() + static_cast<ptrdiff_t>(right));
    last_rank = rank;
  }
}

bool has_flag(const Json& object, const char* key, bool otherwise) {
  const auto flag = object.find(key);
  return flag == object.end() || flag->is_null() ? otherwise : *flag == true;
}

void refuse_tokenizer(std::string_view why) {
  throw InputError(
      "cannot export as GGUF: llama.cpp would not give this tokenizer's ids, because {}. `--format hf` keeps "
      "any tokenizer as it is.",
      why);
}

}  // namespace baton::gguf
