#include <unistd.h>

#include <cstdio>

#include "base/units.h"
#include "data/records/prompts.h"
#include "engine/inference.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/generation.h"
#include "launcher/cli/line_reader.h"
#include "launcher/runtime/signals.h"

namespace baton {
namespace {

constexpr std::string_view kClear = "/clear";
constexpr std::string_view kExit = "/exit";

// The next line that is not blank, or /exit at the end of the input. A backslash at its end joins the next,
// and Ctrl-C discards what has been typed.
std::string read_message() {
  std::string message;
  for (;;) {
    std::optional<InterruptCatcher> interrupt;
    if (isatty(STDIN_FILENO) == 1) interrupt.emplace();
    const std::optional<std::string> line = read_line(message.empty() ? "> " : "  ");
    if (interrupt && interrupt->has_caught()) {
      std::puts("");
      message.clear();
      continue;
    }
    if (!line) break;
    message += *line;
    if (message.ends_with('\\')) {
      message.back() = '\n';
    } else if (message.find_first_not_of(" \t\n") != std::string::npos) {
      return message;
    } else {
      message.clear();
    }
  }
  return message.empty() ? std::string(kExit) : message;
}

// A conversation with a model. All ranks call its members together.
class Chat {
 public:
  Chat(Job& job, const Arguments& arguments)
      : job_(job),
        options_(read_generation_options(job, arguments, 1024)),
        opened_(open_for_inference(job, arguments)) {
    together(job.world(), [&] {
      opened_.tokenizer = with_end_of_turn(opened_.tokenizer);
      encoder_.emplace(*opened_.tokenizer, opened_.config.data);
      // A template that cannot serve is refused before the weights are loaded.
      fit_prompt(encoder_->encode(user_turn("Hello.", options_.system)), opened_.config.model,
                 [](const std::string&) {});
    });
    model_ = load_for_inference(job, opened_, 1);
    generator_.emplace(*model_, opened_.config.model, *opened_.tokenizer);
  }

  void clear() { turns_.clear(); }

  void answer(const std::string& message) {
    turns_.push_back(message);
    std::vector<Token> prompt;
    together(job_.world(), [&] { prompt = encode_turns(); });

    std::string reply;
    TextPrinter printer(job_.console());
    bool is_interrupted = false;
    const InterruptCatcher interrupt;
    const bool has_ended = generator_->generate(
        prompt, options_.max_new_tokens, options_.sampling, [&](const std::string& piece) {
          reply += piece;
          printer.print(piece);
          is_interrupted = job_.world().max(interrupt.has_caught() ? 1 : 0) == 1;
          return !is_interrupted;
        });
    printer.end_line();
    if (!has_ended && !is_interrupted)
      job_.console().notice(
          fmt::format("the answer stops at --max-new-tokens, which is {}", options_.max_new_tokens));
    turns_.push_back(reply.substr(reply.starts_with(' ') ? 1 : 0));  // The template writes that space again.
    ++options_.sampling.seed;  // Or every answer would be drawn with the same random numbers.
  }

 private:
  // Forgets the oldest exchanges until the context has room for an answer.
  std::vector<Token> encode_turns() {
    const ModelConfig& model = opened_.config.model;
    const int64_t room = model.max_positions - std::min(options_.max_new_tokens, model.max_positions / 4);
    for (int64_t forgotten = 0;; ++forgotten) {
      ChatRecord chat;
      if (options_.system) chat.append("system", *options_.system);
      for (size_t i = 0; i < turns_.size(); ++i) chat.append(i % 2 == 0 ? "user" : "assistant", turns_[i]);
      std::vector<Token> tokens = encoder_->encode(chat.conversation);
      if (std::ssize(tokens) > room && turns_.size() > 1) {
        turns_.erase(turns_.begin(), turns_.begin() + 2);
        continue;
      }
      if (forgotten > 0)
        job_.console().notice(fmt::format("the model's context is full, so it forgets {}",
                                          plural(forgotten, "early exchange")));
      return fit_prompt(std::move(tokens), model, job_.notifier());
    }
  }

  Job& job_;
  GenerationOptions options_;
  ModelForInference opened_;
  std::optional<PromptEncoder> encoder_;
  std::unique_ptr<Model> model_;
  std::optional<TextGenerator> generator_;
  std::vector<std::string> turns_;  // The user's and the assistant's, in turn.
};

ExitStatus chat(Job& job, const Arguments& arguments) {
  Chat conversation(job, arguments);
  if (isatty(STDIN_FILENO) == 1)
    job.console().line(
        fmt::format("{} starts again, and {} or Ctrl-D leaves. Ctrl-C stops an answer.", kClear, kExit));
  for (std::string message; (message = on_first(job.world(), read_message)) != kExit;) {
    if (message == kClear) {
      conversation.clear();
    } else {
      conversation.answer(message);
    }
  }
  return ExitStatus::Finished;
}

}  // namespace

Command chat_command() {
  return {"chat", "Talk with a model in the terminal", Command::Operands::Model,
          with_generation_options({{"max-new-tokens", "N", "The most tokens in an answer (default: 1024)"}}),
          chat};
}

}  // namespace baton
