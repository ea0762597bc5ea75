// Reads the fields of a protobuf message.
#pragma once

#include <optional>
#include <protozero/pbf_reader.hpp>
#include <string>
#include <string_view>

namespace rnnc::onnx {

using Wire = protozero::pbf_wire_type;

/// A field of a message. Asking for the wrong kind of content throws, as any other damage does.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : number(static_cast<int>(reader.tag())), wire_(reader.wire_type()) {
    if (wire_ == Wire::length_delimited) {
      const protozero::data_view view = reader.get_view();
      bytes_ = {view.data(), view.size()};
    } else {
      bits_ = wire_ == Wire::varint    ? reader.get_uint64()
              : wire_ == Wire::fixed32 ? reader.get_fixed32()
                                       : reader.get_fixed64();
    }
  }

  std::string_view bytes() const { return expect(Wire::length_delimited).bytes_; }
  int64_t integer() const { return static_cast<int64_t>(expect(Wire::varint).bits_); }

  /// One number, or a packed list of them.
  template <class Use>
  void forEachInteger(Use use) const {
    if (wire_ == Wire::varint) return use(integer());
    const char *at = bytes().data(), *end = at + bytes_.size();
    while (at != end) use(static_cast<int64_t>(protozero::decode_varint(&at, end)));
  }

  /// The bytes of one float or double, or of a packed list of them.
  std::string_view fixedBytes(Wire wire) const {
    if (wire_ == Wire::length_delimited) return bytes_;
    return {reinterpret_cast<const char*>(&expect(wire).bits_), wire == Wire::fixed32 ? size_t{4} : size_t{8}};
  }

  int number;

 private:
  const Field& expect(Wire wire) const {
    if (wire_ != wire) throw protozero::unknown_pbf_wire_type_exception();
    return *this;
  }

  Wire wire_;
  std::string_view bytes_;
  uint64_t bits_ = 0;
};

template <class Use>
void forEachField(std::string_view message, Use use) {
  for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) use(Field(reader));
}

inline std::optional<std::string_view> findBytes(std::string_view message, int number) {
  std::optional<std::string_view> found;
  forEachField(message, [&](const Field& field) {
    if (field.number == number) found = field.bytes();
  });
  return found;
}

inline std::string textOf(std::string_view message, int number) {
  return std::string(findBytes(message, number).value_or(""));
}

inline std::optional<int64_t> findInteger(std::string_view message, int number) {
  std::optional<int64_t> found;
  forEachField(message, [&](const Field& field) {
    if (field.number == number) found = field.integer();
  });
  return found;
}

}  // namespace rnnc::onnx
