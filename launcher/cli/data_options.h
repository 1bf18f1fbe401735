#pragma once

// The flags that stand for keys of `data` in the commands that take no config.

#include <baton/config.h>

#include "launcher/cli/command_line.h"

namespace baton {

inline constexpr Option kTextFieldOption{"text-field", "NAME",
                                         "The field of a record's text (default: text, or a run's own)"};
inline constexpr Option kPromptFieldOption{"prompt-field", "NAME",
                                           "The field of its prompt (default: prompt, or a run's own)"};
inline constexpr Option kCompletionFieldOption{
    "completion-field", "NAME", "The field of its completion (default: completion, or a run's own)"};
inline constexpr Option kChatTemplateOption{
    "chat-template", "T", "A Jinja file, a named template or chatml (default: the model's own)"};

// Sets each key whose flag is given, and leaves the others as they are.
void apply_data_options(const Arguments& arguments, DataConfig& data);

}  // namespace baton
