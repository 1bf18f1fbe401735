#pragma once

// Files that Baton does not read, and whether leaving one out of a folder would lose training data.

#include <optional>
#include <string_view>

#include "base/error.h"
#include "data/formats/byte_stream.h"
#include "data/formats/jsonl.h"

namespace baton {

struct ForeignFormat {
  std::string_view what;  // "a PDF file"
  bool is_data = true;
  std::string_view advice = "Save it as UTF-8 text or JSONL";
};

// A folder, glob or archive holds data that cannot be read.
class UnreadableData : public InputError {
 public:
  UnreadableData(std::string_view name, const ForeignFormat& format)
      : InputError(
            "{} is {}, which Baton does not read, and its data would be missing from the run. {}; or move it "
            "away, or name the other files with a glob.",
            name, format.what, format.advice) {}
};

// What becomes of such a file. Only a run that has already been trained without it skips it.
enum class Unreadable { Refuse, Skip };

// The notice for a file in a folder, glob or archive that is not read. Throws UnreadableData where it must.
std::string skip_or_refuse(std::string_view name, const ForeignFormat& format, Unreadable unreadable);

// A format that is known by its first bytes or by its name.
std::optional<ForeignFormat> known_foreign_format(std::string_view head, std::string_view name);

// Whether more than 1% of the bytes are control characters that text does not use.
bool looks_binary(std::string_view head);

// Any other binary file. It is taken for data if its name suggests so, or if it is large.
ForeignFormat binary_format(ByteStream& bytes, std::string_view name);

// Whether some key in a piece of JSON is the main field of a kind of record, and has a string or a list.
bool has_record_field(std::string_view json, const RecordFields& fields);

// Whether a .json file describes something, and holds no records. Its text begins with `head`, or is all of
// it.
bool is_json_metadata(std::string_view head, bool is_whole, std::string_view name,
                      const RecordFields& fields);

// Whether some extension of the name is one that data files have.
bool named_as_data(std::string_view name);

// The first line of `head` that is not blank, without the white space around it.
std::string_view first_line(std::string_view head);

}  // namespace baton
