#include "launcher/cli/line_reader.h"

#include <editline/readline.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <iostream>
#include <memory>

namespace baton {

std::optional<std::string> read_line(const char* prompt) {
  if (isatty(STDIN_FILENO) == 0) {
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.ends_with('\r')) line.pop_back();
    return line;
  }
  std::setlocale(LC_CTYPE, "C.UTF-8");  // In another locale, libedit drops what is not ASCII.
  // A wheel's copy of the library would look for the terminal's description only where it was built.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo:", /*replace=*/0);
  const std::unique_ptr<char, decltype(&std::free)> line(readline(prompt), std::free);
  if (!line) return std::nullopt;
  if (*line != '\0') add_history(line.get());
  return line.get();
}

}  // namespace baton
