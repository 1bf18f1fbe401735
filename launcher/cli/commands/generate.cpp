#include <fmt/ranges.h>

#include <array>
#include <cstring>
#include <fstream>
#include <ranges>

#include "base/json_text.h"
#include "base/text_decoder.h"
#include "base/units.h"
#include "data/prepare.h"
#include "data/records/prompts.h"
#include "engine/inference.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/data_options.h"
#include "launcher/cli/generation.h"

namespace baton {
namespace {

constexpr int64_t kMaxPromptBytes = 64 << 20;

std::string read_prompt_file(const std::string& name) {
  std::ifstream file(name == "-" ? "/dev/stdin" : expand_home(name), std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (std::ssize(bytes) <= kMaxPromptBytes && (file.read(piece.data(), piece.size()) || file.gcount() > 0))
    bytes.append(piece.data(), file.gcount());
  if (std::ssize(bytes) > kMaxPromptBytes)
    throw InputError("--prompt-file {} is larger than {}. Give a shorter prompt.", name,
                     format_bytes(kMaxPromptBytes));
  if (!file.eof()) throw InputError("cannot read --prompt-file {}: {}.", name, std::strerror(errno));
  return decode_text(bytes, name == "-" ? "the standard input" : name);
}

void check_flags(const Arguments& arguments) {
  if (arguments.has("prompt") + arguments.has("prompt-file") + arguments.has("prompts") > 1)
    throw InputError("--prompt, --prompt-file and --prompts exclude each other. Give one of them.");
  if (arguments.has("system") && !arguments.has("chat"))
    throw InputError("--system starts a conversation, so it needs --chat.");
}

std::vector<Prompt> given_prompts(Job& job, const Arguments& arguments, const DataConfig& data) {
  std::vector<Prompt> prompts;
  if (arguments.has("prompts")) {
    together(job.world(), [&] {
      prompts = read_prompts(expand_home(arguments.string("prompts")), record_fields(data), job.notifier());
    });
  } else {  // Only the first rank has the standard input.
    prompts.emplace_back(on_first(job.world(), [&] {
      return arguments.has("prompt-file") ? read_prompt_file(arguments.string("prompt-file"))
                                          : arguments.string("prompt");
    }));
  }
  return prompts;
}

// A conversation's own system message goes before that of --system.
Prompt as_chat(const Prompt& prompt, const std::optional<std::string>& system) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return user_turn(*text, system);
  Conversation conversation = std::get<Conversation>(prompt);
  auto& messages = conversation.messages;
  if (system && messages.front()["role"] != "system")
    messages.insert(messages.begin(), user_turn("", system).messages.front());
  return conversation;
}

std::string prompt_json(const Prompt& prompt) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return json_text(*text);
  return std::get<Conversation>(prompt).messages.dump();
}

ExitStatus generate_text(Job& job, const Arguments& arguments) {
  together(job.world(), [&] { check_flags(arguments); });
  const GenerationOptions options = read_generation_options(job, arguments, 200);
  ModelForInference opened = open_for_inference(job, arguments);
  const Config& config = opened.config;
  const std::vector<Prompt> prompts = given_prompts(job, arguments, config.data);
  std::vector<std::vector<Token>> encoded;
  together(job.world(), [&] {
    const auto is_conversation = [](const Prompt& prompt) {
      return std::holds_alternative<Conversation>(prompt);
    };
    if (arguments.has("chat") || std::ranges::any_of(prompts, is_conversation))
      opened.tokenizer = with_end_of_turn(opened.tokenizer);
    PromptEncoder encoder(*opened.tokenizer, config.data);
    for (const Prompt& prompt : prompts) {
      try {
        encoded.push_back(
            fit_prompt(encoder.encode(arguments.has("chat") ? as_chat(prompt, options.system) : prompt),
                       config.model, job.notifier()));
      } catch (const InputError& error) {
        if (!arguments.has("prompts")) throw;
        throw InputError("{}, prompt {}: {}", arguments.string("prompts"), encoded.size() + 1, error.what());
      }
    }
  });

  const auto model = load_for_inference(job, opened, 1);
  const bool as_json = arguments.has("json");
  for (size_t i = 0; i < prompts.size(); ++i) {
    if (arguments.has("logits")) {
      const std::vector<float> logits = next_token_logits(*model, encoded[i]);
      job.console().line(fmt::format("[{}]", fmt::join(logits | std::views::transform(json_number), ", ")));
      continue;
    }
    // Each prompt has a KV cache of its own, so that its text does not depend on the prompts before it.
    std::string completion;
    TextPrinter printer(job.console());
    TextGenerator generator(*model, config.model, *opened.tokenizer);
    // A model from elsewhere gets the tokens that transformers would give it.
    if (opened.stored.manifest && !arguments.has("chat") && std::holds_alternative<std::string>(prompts[i]))
      generator.rejoin_final_space();
    generator.generate(encoded[i], options.max_new_tokens, options.sampling, [&](const std::string& piece) {
      completion += piece;
      if (!as_json) printer.print(piece);
      return true;
    });
    if (as_json) {
      job.console().line(fmt::format(R"({{"prompt": {}, "completion": {}}})", prompt_json(prompts[i]),
                                     json_text(completion)));
    } else {
      printer.end_line();
    }
  }
  return ExitStatus::Finished;
}

}  // namespace

Command generate_command() {
  return {"generate", "Print a model's continuation of a prompt", Command::Operands::Model,
          with_generation_options(
              {{"prompt", "TEXT", "What to continue (default: nothing)"},
               {"prompt-file", "FILE", "Take the prompt from a file; - is the standard input"},
               {"prompts", "FILE", "Answer each record of a data file, or each line of a text"},
               {"chat", "", "Make the prompt a user's turn"},
               {"json", "", "Print a line of JSON for each prompt"},
               {"logits", "", "Print the next token's logits as JSON instead"},
               kTextFieldOption,
               kPromptFieldOption,
               {"max-new-tokens", "N", "The most tokens to add (default: 200)"}}),
          generate_text};
}

}  // namespace baton
