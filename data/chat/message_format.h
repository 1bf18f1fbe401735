#pragma once

// Data sets write the same message in several forms, and most templates read only some of them.

#include <array>
#include <string_view>

namespace baton::chat {

enum class Role { System, User, Assistant, Tool };

// A role of any other name is a user's.
Role role_named(std::string_view name);

// The ways to say that a message with tool calls has no text.
enum class NoContent { EmptyString, Null, Absent };

// The forms that a template reads. A message in another form is converted. By default, none is.
struct MessageFormat {
  // If neither holds, the content must be a list of exactly one part.
  struct Content {
    bool string = true;
    bool parts = true;
  };

  std::array<Content, 4> content;                    // By Role.
  std::array<bool, 3> no_content{true, true, true};  // By NoContent.
  bool arguments_as_object = true;
  bool arguments_as_string = true;
};

}  // namespace baton::chat
