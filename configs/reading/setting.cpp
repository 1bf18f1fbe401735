#include "configs/reading/setting.h"

#include "base/wording.h"

namespace baton {

std::string Setting::where() const { return fmt::format("{}: \"{}\"", origin, excerpt(spelling)); }

std::string Setting::removal() const {
  return origin == "--set" ? "Remove it" : fmt::format("Remove it (or add --set {}=null)", excerpt(spelling));
}

InputError Setting::must_be(std::string_view expected, std::string_view advice) const {
  return InputError("{} must be {}, not {}.{}", where(), expected, excerpt(json), advice);
}

}  // namespace baton
