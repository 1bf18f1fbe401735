#pragma once

#include <string>

namespace baton {

enum class SourceKind { Text, Unknown, Ids };

// Whether a source of an earlier run held text or token ids. It looks at the files if they are on this
// machine, and otherwise at the name. It fetches and writes nothing.
SourceKind guess_source_kind(const std::string& source);

}  // namespace baton
