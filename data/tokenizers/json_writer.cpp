#include "data/tokenizers/json_writer.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace baton {

std::string write_tokenizer_json(const TokenizerJsonParts& parts,
                                 const std::vector<std::string>& vocabulary) {
  std::string entries;
  for (size_t id = 0; id < vocabulary.size(); ++id) {
    const std::string token =
        nlohmann::json(vocabulary[id]).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    entries += fmt::format("{}\n      {}: {}", id > 0 ? "," : "", token, id);
  }
  return fmt::format(R"({{
  "version": "1.0",
  "truncation": null,
  "padding": null,
  "added_tokens": {},
  "normalizer": {},
  "pre_tokenizer": {},
  "post_processor": null,
  "decoder": {},
  "model": {{
    {},
    "vocab": {{{}
    }}
  }}
}}
)",
                     parts.added_tokens, parts.normalizer, parts.pre_tokenizer, parts.decoder,
                     parts.model_members, entries);
}

}  // namespace baton
