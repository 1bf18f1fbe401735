#include "data/records/chat_format.h"

#include <algorithm>

#include "base/files.h"
#include "base/text_decoder.h"
#include "base/wording.h"

namespace baton {
namespace {

constexpr int64_t kMaxTemplateBytes = 1 << 20;

ChatTemplate parse_template(std::string source, std::string name, const TokenizerSettings& settings) {
  return {std::move(source), std::move(name), settings.special_tokens, settings.special_texts};
}

// "chatml, a Jinja file or ..."
std::string choices(const TokenizerSettings& settings) {
  std::vector<std::string> names;
  names.reserve(settings.chat_templates.size() + 2);
  for (const auto& [name, source] : settings.chat_templates)
    names.push_back(fmt::format("\"{}\"", excerpt(name)));
  names.insert(names.end(), {fmt::format("\"{}\"", kChatml), "a Jinja file"});
  return listed(names, "or");
}

std::string read_template_file(const std::string& name, const TokenizerSettings& settings) {
  const std::filesystem::path file = expand_home(name);
  if (!is_taken(file)) {
    throw InputError("there is no chat template \"{}\". Set data.chat_template (or --chat-template) to {}.",
                     excerpt(name), choices(settings));
  }
  std::string source = decode_text(PosixReader(file).read_all(kMaxTemplateBytes), name);
  // As Jinja, a tokenizer_config.json would give its own text with the conversation somewhere inside.
  if (const auto json = nlohmann::json::parse(source, nullptr, false); json.is_object()) {
    if (!json.contains("chat_template") || !json["chat_template"].is_string())
      throw InputError("{} is JSON without a \"chat_template\" string. Name {}.", name, choices(settings));
    source = json["chat_template"];
  }
  parse_template(source, name, settings);  // Here its errors still have the file's name.
  return source;
}

std::optional<std::string> end_of_turn(const Tokenizer& tokenizer) try {
  const Conversation probe{
      .messages = {{{"role", "user"}, {"content", "a"}}, {{"role", "assistant"}, {"content", "b"}}}};
  const auto [text, counted, omitted] = ChatFormat(tokenizer).template_for(probe).render_for_training(probe);
  if (counted.empty()) return std::nullopt;
  const std::string_view turn = std::string_view(text).substr(0, counted.back().end);
  const std::string_view trimmed = turn.substr(0, turn.find_last_not_of(" \n") + 1);
  for (const std::string& special : tokenizer.settings().special_texts) {
    if (trimmed.ends_with(special)) return special;
  }
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;  // Whoever renders a real conversation reports what is wrong with the template.
}

}  // namespace

const ChatTemplate& ChatFormat::template_for(const Conversation& conversation) {
  const auto& sources = settings_.chat_templates;
  const std::string name =
      !conversation.tools.is_null() && sources.contains("tool_use") ? "tool_use" : "default";
  if (const auto found = parsed_.find(name); found != parsed_.end()) return found->second;
  if (!sources.contains(name)) {
    throw InputError(
        "a conversation needs a chat template, and the tokenizer has {}. Set data.chat_template (or "
        "--chat-template) to {}.",
        sources.empty() ? "none" : "no default one", choices(settings_));
  }
  const std::string& label = name == "default" && !default_name_.empty() ? default_name_ : name;
  return parsed_.emplace(name, parse_template(sources.at(name), label, settings_)).first->second;
}

std::shared_ptr<const Tokenizer> extend_as_configured(std::shared_ptr<const Tokenizer> tokenizer,
                                                      const DataConfig& data) {
  const std::string& name = data.chat_template;
  if (name.empty() && data.add_tokens.empty()) return tokenizer;
  const TokenizerSettings& settings = tokenizer->settings();
  TokenizerExtension extension{.special_tokens = data.add_tokens};
  if (const auto own = settings.chat_templates.find(name); own != settings.chat_templates.end()) {
    extension.chat_template = own->second;
  } else if (name == kChatml) {
    extension.chat_template = chatml_template();
    extension.special_tokens.insert(extension.special_tokens.end(), {"<|im_start|>", "<|im_end|>"});
  } else if (!name.empty()) {
    extension.chat_template = read_template_file(name, settings);
  }
  tokenizer = extend_tokenizer(*tokenizer, extension);
  return name.empty() ? tokenizer : with_end_of_turn(tokenizer);
}

std::shared_ptr<const Tokenizer> with_end_of_turn(std::shared_ptr<const Tokenizer> tokenizer) {
  const std::optional<std::string> text = end_of_turn(*tokenizer);
  if (!text || std::ranges::count(tokenizer->settings().end_tokens, tokenizer->encode(*text).back()) > 0)
    return tokenizer;
  return extend_tokenizer(*tokenizer, {.end_token = text});
}

}  // namespace baton
