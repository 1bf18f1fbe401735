#pragma once

// TFRecord files as early GPT-NeoX wrote them. A record is its length in 8 bytes, a CRC of that length, a
// Protocol Buffers message of type Example, and a CRC of the message. The Example holds a list of int64
// tokens. The InputErrors thrown here say what is wrong, and the caller adds where.

#include <cstdint>
#include <string_view>
#include <vector>

namespace baton {

uint32_t masked_crc32c(std::string_view bytes);

// Whether `bytes` begins with a record's length and that length's checksum.
bool begins_with_tfrecord(std::string_view bytes);

// The size, framing included, of the record that `bytes` begins with, or 0 if `bytes` ends before it does.
size_t tfrecord_size(std::string_view bytes);

// The Example inside one whole record, after checking its CRC.
std::string_view tfrecord_payload(std::string_view record);

// Appends the int64 list called `feature`.
void read_example(std::string_view example, std::string_view feature, std::vector<int64_t>& values);

}  // namespace baton
