// Mutates one field of a protobuf message, at any depth, and keeps the lengths around it right. It needs no schema.
// A mutation of bytes alone nearly always gives a file that the decoder refuses, and so never reaches the importer.
#include <algorithm>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t maxSize);

namespace {

using Wire = protozero::pbf_wire_type;

struct Field {
  uint32_t tag = 0;
  Wire wire = Wire::length_delimited;
  uint64_t number = 0;
  std::string bytes = {};
  /// In place of `bytes`, where those decode as a message.
  std::vector<Field> fields = {};
};

using Message = std::vector<Field>;

/// Empty if the bytes are no message.
Message decode(std::string_view bytes, int depth = 0) {
  constexpr int kMaxDepth = 12;
  constexpr uint32_t kLargestTag = 30;
  const auto isText = [](char c) { return c >= ' ' && c <= '~'; };
  if (depth > kMaxDepth || std::ranges::all_of(bytes, isText)) return {};
  Message message;
  try {
    for (protozero::pbf_reader reader(bytes.data(), bytes.size()); reader.next();) {
      Field& field = message.emplace_back(Field{reader.tag(), reader.wire_type()});
      if (field.tag > kLargestTag || field.wire == Wire::fixed64) return {};
      if (field.wire == Wire::varint) field.number = reader.get_uint64();
      if (field.wire == Wire::fixed32) field.number = reader.get_fixed32();
      if (field.wire == Wire::length_delimited) field.bytes = reader.get_string();
      field.fields = decode(field.bytes, depth + 1);
      if (!field.fields.empty()) field.bytes.clear();
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return message;
}

std::string encode(const Message& message) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Field& field : message) {
    if (field.wire == Wire::varint) writer.add_uint64(field.tag, field.number);
    if (field.wire == Wire::fixed32) writer.add_fixed32(field.tag, field.number);
    if (field.wire == Wire::length_delimited) writer.add_bytes(field.tag, field.bytes + encode(field.fields));
  }
  return bytes;
}

struct Place {
  Message* message;
  size_t index;
  /// Of the tags that lead here. Fields with the same path mean the same kind of thing.
  uint64_t path;

  Field& field() const { return (*message)[index]; }
  Message::iterator position() const { return message->begin() + index; }
};

void listPlaces(Message& message, uint64_t path, std::vector<Place>& places) {
  for (size_t i = 0; i < message.size(); ++i) {
    const uint64_t below = path * 32 + message[i].tag;
    places.push_back({&message, i, below});
    listPlaces(message[i].fields, below, places);
  }
}

std::vector<Place> placesIn(Message& message) {
  std::vector<Place> places;
  listPlaces(message, 0, places);
  return places;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  /// Puts a field of `donor` in the place of one of its kind in `message`, or before it.
  void graft(Message& message, Message donor) {
    const Place to = oneOf(placesIn(message));
    std::vector<Place> kin = placesIn(donor);
    std::erase_if(kin, [&](const Place& place) { return place.path != to.path; });
    if (kin.empty()) return;
    if (random_() % 3 == 0) to.message->insert(to.position(), Field());
    to.field() = oneOf(kin).field();
  }

  void mutate(Message& message) {
    const std::vector<Place> places = placesIn(message);
    const Place place = oneOf(places);
    const unsigned choice = random_() % 8;
    if (choice == 0) {
      place.message->erase(place.position());
    } else if (choice == 1 || !place.field().fields.empty()) {
      graft(message, message);
    } else if (place.field().wire != Wire::length_delimited) {
      place.field().number = nearOrExtreme(place.field().number);
    } else if (choice < 4) {
      place.field().bytes = oneOf(places).field().bytes;  // Joins a node to another tensor.
    } else {
      mutateBytes(place.field().bytes);
    }
  }

 private:
  template <class Item>
  Item oneOf(const std::vector<Item>& items) {
    return items[random_() % items.size()];
  }

  uint64_t nearOrExtreme(uint64_t number) {
    constexpr uint64_t kInfinity = 0x7f800000, kNaN = 0x7fc00000;
    const uint64_t power = uint64_t{1} << random_() % 64, small = random_() % 9 - 4;
    return oneOf<uint64_t>(
        {0, 1, small, number + small, -number, power, power - 1, -power, INT64_MAX, kInfinity, kNaN});
  }

  void mutateBytes(std::string& bytes) {
    if (!bytes.empty() && bytes.size() % 8 == 0 && random_() % 2 == 0) {  // Perhaps a shape, or indices.
      char* word = &bytes[random_() % bytes.size() / 8 * 8];
      uint64_t number = 0;
      std::copy_n(word, 8, reinterpret_cast<char*>(&number));
      number = nearOrExtreme(number);
      std::copy_n(reinterpret_cast<char*>(&number), 8, word);
      return;
    }
    const size_t size = bytes.size();
    bytes.resize(size + 16);
    bytes.resize(LLVMFuzzerMutate(bytes.data(), size, bytes.size()));
  }

  std::mt19937_64 random_;
};

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t maxSize, unsigned seed) {
  Message message = decode({data, size});
  if (message.empty() || seed % 16 == 0) return LLVMFuzzerMutate(data, size, maxSize);
  Mutator(seed).mutate(message);
  return encode(message).copy(data, maxSize);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const char* data, size_t size, const char* other, size_t otherSize,
                                            char* result, size_t maxSize, unsigned seed) {
  Message message = decode({data, size});
  if (!message.empty()) Mutator(seed).graft(message, decode({other, otherSize}));
  return encode(message).copy(result, maxSize);
}
