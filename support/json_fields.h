// Reads and writes the JSON of stored formats. A format lists its fields once, in code that serves both directions.
#pragma once

#include <limits>
#include <nlohmann/json.hpp>

#include "support/text.h"

namespace rnnc {

using Json = nlohmann::ordered_json;

inline Json parseJson(std::string_view text) {
  const auto limitDepth = [](int depth, Json::parse_event_t, Json&) {
    constexpr int kMaxDepth = 64;
    if (depth > kMaxDepth) fail("it nests more than {} deep", kMaxDepth);
    return true;
  };
  try {
    return Json::parse(text, limitDepth);
  } catch (const Json::exception& error) {
    fail("it is not valid JSON ({})", error.what());
  }
}

/// A place in a JSON document. Each call joins it with a variable: it reads and checks the place, or else writes it.
struct Field {
  Json& json;
  bool reads;
  /// What errors call it.
  std::string_view key = {};

  Field operator[](const char* member) const {
    if (reads && !json.contains(member)) fail("\"{}\" is missing", member);
    return {json[member], reads, member};
  }

  /// Whether an optional member is there to be read, or `isSet` and so to be written.
  bool holds(const char* member, bool isSet) const { return reads ? json.contains(member) : isSet; }

  /// `fits` says whether what is to be read is `what`.
  template <class Value>
  void join(Value& value, bool fits, std::string_view what) const {
    if (reads && !fits) fail("\"{}\" must be {}", key, what);
    reads ? void(json.get_to(value)) : void(json = value);
  }

  template <class Integer>
  void integer(Integer& value, int64_t least = 0, int64_t most = std::numeric_limits<Integer>::max()) const {
    const bool is64Bits = json.is_number_integer() && (!json.is_number_unsigned() || json.get<int64_t>() >= 0);
    const bool fits = !reads || (is64Bits && json.get<int64_t>() >= least && json.get<int64_t>() <= most);
    join(value, fits, fits ? "" : fmt::format("an integer from {} to {}", least, most));
  }

  void string(std::string& value) const { join(value, json.is_string(), "a string"); }

  /// A member that is left out where it is false.
  void flag(const char* member, bool& value) const {
    if (holds(member, value)) (*this)[member].join(value, json[member].is_boolean(), "true or false");
  }

  template <class Enum, size_t Count>
  void choice(Enum& value, const Spellings<Enum, Count>& spellings) const {
    std::string name(spellings[value]);
    string(name);
    if (!spellings.find(name))
      fail("\"{}\" is {}, but the choices are {}", key, quote(name), quoteAll(spellings.names));
    value = *spellings.find(name);
  }

  /// Calls `each` with the Field and the variable of every item.
  template <class Item, class Each>
  void list(std::vector<Item>& items, const Each& each) const {
    if (!reads) json = Json::array_t(items.size());
    if (!json.is_array()) fail("\"{}\" must be a list", key);
    for (size_t i = 0; i < json.size(); ++i) {
      if (reads) items.emplace_back();
      inContext(fmt::format("{}[{}]", key, i), [&] { std::invoke(each, Field{json[i], reads, key}, items[i]); });
    }
  }

  /// An object with a size for each name.
  void sizes(std::vector<std::pair<std::string, int64_t>>& sizes, int64_t least) const {
    if (!reads) json = Json::object_t(sizes.begin(), sizes.end());
    if (!json.is_object()) fail("\"{}\" must be an object", key);
    sizes.clear();
    for (auto size = json.begin(); size != json.end(); ++size) {
      Field{*size, true, key}.integer(sizes.emplace_back(size.key(), 0).second, least);
    }
  }
};

}  // namespace rnnc
