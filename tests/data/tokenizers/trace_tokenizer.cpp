// Shows tests/e2e/test_tokenizers.py what no command prints. Usage: trace_tokenizer TOKENIZER [EXTENSION OUT]
//
// Reads a JSON array of texts, and writes the settings and each text's ids, offsets and decoded text. With
// EXTENSION, a JSON object, it first extends the tokenizer and writes its files into the folder OUT.

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "data/tokenizers/tokenizer.h"

namespace {

using baton::Token;
using nlohmann::json;

// Cuts the text at every place that can be found.
std::vector<Token> encode_in_parts(const baton::Tokenizer& tokenizer, baton::Encoder& encoder,
                                   std::string_view text, int& cuts) {
  std::vector<Token> tokens;
  size_t done = 0;
  const auto encode = [&](size_t size) {
    done == 0 ? encoder.encode(text.substr(0, size), tokens)
              : encoder.encode_rest(text.substr(done, size), tokens);
    done += size;
  };
  for (size_t seen = 1; seen < text.size(); ++seen) {
    if (const size_t cut = tokenizer.safe_cut(text.substr(done, seen - done))) {
      encode(cut);
      ++cuts;
    }
  }
  encode(text.size() - done);
  return tokens;
}

json trace(const baton::Tokenizer& tokenizer, baton::Encoder& encoder, std::string_view text) {
  std::vector<Token> ids;
  std::vector<baton::ByteRange> ranges;
  encoder.encode(text, ids, ranges);
  json offsets = json::array();
  for (const auto [begin, end] : ranges) offsets.push_back({begin, end});
  baton::Decoder decoder = tokenizer.decoder();
  std::string streamed;
  for (const Token id : ids) streamed += decoder.push(id);
  streamed += decoder.finish();
  int cuts = 0;
  const std::vector<Token> in_parts = encode_in_parts(tokenizer, encoder, text, cuts);
  return {{"ids", ids},           {"offsets", offsets},   {"decoded", tokenizer.decode(ids)},
          {"streamed", streamed}, {"in_parts", in_parts}, {"cuts", cuts}};
}

baton::TokenizerExtension extension_of(const json& object) {
  baton::TokenizerExtension extension{object.value("special_tokens", std::vector<std::string>())};
  if (object.contains("chat_template")) extension.chat_template = object["chat_template"].get<std::string>();
  if (object.contains("end_token")) extension.end_token = object["end_token"].get<std::string>();
  return extension;
}

}  // namespace

int main(int argc, char** argv) try {
  auto tokenizer =
      std::string_view(argv[1]) == "bytes" ? baton::byte_tokenizer() : baton::load_tokenizer(argv[1]);
  if (argc > 3) {
    tokenizer = baton::extend_tokenizer(*tokenizer, extension_of(json::parse(argv[2])));
    for (const auto& [name, text] : tokenizer->files())
      std::ofstream(std::filesystem::path(argv[3]) / name) << text;
  }
  const baton::TokenizerSettings& settings = tokenizer->settings();
  json result = {{"special_tokens", settings.special_tokens},
                 {"chat_templates", settings.chat_templates},
                 {"end_tokens", settings.end_tokens},
                 {"begin_of_text", tokenizer->begin_of_text().value_or(-1)}};
  const auto encoder = tokenizer->encoder();
  for (const json& text : json::parse(std::cin))
    result["texts"].push_back(trace(*tokenizer, *encoder, text.get<std::string>()));
  std::cout << result.dump(-1, ' ', false, json::error_handler_t::replace);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
