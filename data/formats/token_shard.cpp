#include "data/formats/token_shard.h"

#include <simdjson.h>

#include <algorithm>

#include "base/error.h"
#include "base/printable.h"
#include "base/wording.h"
#include "data/formats/foreign.h"

namespace baton {
namespace {

constexpr size_t kShardHeaderBytes = 1024;
constexpr int32_t kUint16Magic = 20240520;
constexpr int32_t kUint32Magic = 20240801;

int32_t magic_of(std::string_view head) { return head.size() < 4 ? 0 : load_element<int32_t>(head); }

// Read as uint16, the ids of a vocabulary of up to 262,144 alternate with upper halves of 0 to 3.
bool holds_wide_ids(std::string_view head) {
  constexpr size_t kEnough = 16;
  uint16_t largest[2] = {};
  for (size_t i = 0; i < head.size() / 2; ++i)
    largest[i % 2] = std::max(largest[i % 2], load_element<uint16_t>(head, i));
  return head.size() / 4 >= kEnough && largest[0] > 3 && largest[1] <= 3;
}

}  // namespace

bool is_llmc_shard(std::string_view head) {
  return magic_of(head) == kUint16Magic || magic_of(head) == kUint32Magic;
}

std::optional<std::string_view> why_not_bare_ids(std::string_view head, int64_t size, std::string_view name) {
  if (size == 0) return "it is empty";
  if (lower_case(name).ends_with("_document.bin")) return "it has the name that Megatron gives its files";
  if (head.starts_with("PK\3\4") || head.starts_with("\x80\x02\x8A\x0A"))
    return "it is a zip file or a file of PyTorch";
  if (head.starts_with("GGUF") || head.starts_with("lmgg")) return "it holds a model's weights";
  // All of llm.c's magic numbers are dates.
  if (magic_of(head) / 10'000 == 2024) return "it is one of llm.c's other files";
  if (!looks_binary(head) && simdjson::validate_utf8(head.substr(0, whole_characters(head))))
    return "it is text";
  if (size % 2 != 0) return "it has an odd number of bytes";
  if (holds_wide_ids(head)) return "its numbers are wider than 16 bits";
  return std::nullopt;
}

TokenArray shard_tokens(std::string_view bytes, std::string_view name) {
  if (!is_llmc_shard(bytes)) return {bytes, 2};
  if (bytes.size() < kShardHeaderBytes)
    throw InputError("{} is truncated: it ends inside its header. Copy it again.", name);
  const bool is_wide = magic_of(bytes) == kUint32Magic;
  if (const int32_t version = load_element<int32_t>(bytes, 1), known = is_wide ? 7 : 1; version != known)
    throw InputError("{} is an llm.c shard of version {}; with its magic number, Baton reads version {}.",
                     name, version, known);
  const TokenArray tokens{bytes.substr(kShardHeaderBytes), is_wide ? 4 : 2};
  const int64_t count = load_element<uint32_t>(bytes, 2);
  if (count * tokens.width == std::ssize(tokens.bytes)) return tokens;
  throw InputError("{} {}: its header counts {} tokens of {} bytes, and {} bytes follow. Copy it again.",
                   name, count > tokens.size() ? "is truncated" : "is damaged", count, tokens.width,
                   tokens.bytes.size());
}

}  // namespace baton
