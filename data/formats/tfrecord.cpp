#include "data/formats/tfrecord.h"

#include <array>
#include <bit>
#include <string>

#include "base/error.h"
#include "data/formats/field_list.h"
#include "data/formats/little_endian.h"

namespace baton {
namespace {

constexpr size_t kRecordHeaderBytes = 12;
constexpr size_t kRecordFooterBytes = 4;

constexpr auto kCrcTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < table.size(); ++byte) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0x82F63B78 : 0);
    table[byte] = crc;
  }
  return table;
}();

// Walks the fields of one Protocol Buffers message.
class Message {
 public:
  explicit Message(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1)[0]);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    throw malformed();
  }

  // Passes the bytes of each occurrence of field `number`. For a varint those are the varint itself, so
  // that packed and unpacked lists read alike.
  void each(uint64_t number, const auto& visit) {
    while (!done()) {
      const uint64_t tag = varint();
      const std::string_view value = take_value(tag & 7);
      if (tag >> 3 == number) visit(value);
    }
  }

 private:
  static InputError malformed() { return InputError("it is not a tf.train.Example."); }

  std::string_view take(uint64_t size) {
    if (size > rest_.size()) throw malformed();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view take_value(uint64_t wire_type) {
    if (wire_type == 1) return take(8);
    if (wire_type == 2) return take(varint());
    if (wire_type == 5) return take(4);
    if (wire_type != 0) throw malformed();
    const std::string_view before = rest_;
    varint();
    return before.substr(0, before.size() - rest_.size());
  }

  std::string_view rest_;
};

void read_feature(std::string_view feature, std::string_view name, std::vector<int64_t>& values) {
  bool found = false;
  Message(feature).each(3, [&](std::string_view int64_list) {
    found = true;
    Message(int64_list).each(1, [&](std::string_view run) {
      for (Message numbers(run); !numbers.done();) values.push_back(static_cast<int64_t>(numbers.varint()));
    });
  });
  if (!found) throw InputError("its feature \"{}\" is not a list of int64 token ids.", name);
}

}  // namespace

uint32_t masked_crc32c(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) crc = (crc >> 8) ^ kCrcTable[(crc ^ static_cast<uint8_t>(byte)) & 0xFF];
  return std::rotr(~crc, 15) + 0xA282EAD8;
}

bool begins_with_tfrecord(std::string_view bytes) {
  return bytes.size() >= kRecordHeaderBytes &&
         masked_crc32c(bytes.substr(0, 8)) == load_element<uint32_t>(bytes, 2);
}

size_t tfrecord_size(std::string_view bytes) {
  if (bytes.size() < kRecordHeaderBytes + kRecordFooterBytes) return 0;
  if (!begins_with_tfrecord(bytes)) throw InputError("its length fails its CRC, so the file is damaged.");
  const auto length = load_element<uint64_t>(bytes);
  return length > bytes.size() - kRecordHeaderBytes - kRecordFooterBytes
             ? 0
             : kRecordHeaderBytes + length + kRecordFooterBytes;
}

std::string_view tfrecord_payload(std::string_view record) {
  const std::string_view payload =
      record.substr(kRecordHeaderBytes, record.size() - kRecordHeaderBytes - kRecordFooterBytes);
  if (masked_crc32c(payload) != load_element<uint32_t>(record.substr(record.size() - kRecordFooterBytes))) {
    throw InputError("its data fails its CRC, so the file is damaged.");
  }
  return payload;
}

void read_example(std::string_view example, std::string_view feature, std::vector<int64_t>& values) {
  FieldList others;
  bool found = false;
  Message(example).each(1, [&](std::string_view features) {
    Message(features).each(1, [&](std::string_view entry) {
      std::string_view key;
      std::string_view value;
      Message(entry).each(1, [&](std::string_view bytes) { key = bytes; });
      Message(entry).each(2, [&](std::string_view bytes) { value = bytes; });
      if (key != feature) return others.add(key);
      read_feature(value, feature, values);
      found = true;
    });
  });
  if (!found) {
    throw InputError("it has no feature \"{}\"; it has {}. Set data.text_field.", feature, others.text());
  }
}

}  // namespace baton
