// Reads the JSON of stored formats, with errors that name the field.
#pragma once

#include <limits>
#include <nlohmann/json.hpp>

#include "support/text.h"

namespace rnnc {

using Json = nlohmann::ordered_json;

inline constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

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

inline int64_t toInteger(const Json& json, const char* key, int64_t least, int64_t most) {
  const bool fits = json.is_number_integer() && (!json.is_number_unsigned() || json.get<int64_t>() >= 0);
  if (!fits || json.get<int64_t>() < least || json.get<int64_t>() > most) {
    fail("\"{}\" must be an integer from {} to {}", key, least, most);
  }
  return json.get<int64_t>();
}

/// The members of an object, by type.
class Fields {
 public:
  explicit Fields(const Json& json) : json_(json) {}

  bool has(const char* key) const { return json_.contains(key); }

  const Json& at(const char* key) const {
    if (!has(key)) fail("\"{}\" is missing", key);
    return json_.at(key);
  }

  int64_t integer(const char* key, int64_t least = 0, int64_t most = kNoLimit) const {
    return toInteger(at(key), key, least, most);
  }

  int64_t integerOr(int64_t absent, const char* key, int64_t least = 0, int64_t most = kNoLimit) const {
    return has(key) ? integer(key, least, most) : absent;
  }

  bool flag(const char* key) const {
    if (has(key) && !at(key).is_boolean()) fail("\"{}\" must be true or false", key);
    return has(key) && at(key).get<bool>();
  }

  std::string string(const char* key) const {
    if (!at(key).is_string()) fail("\"{}\" must be a string", key);
    return at(key).get<std::string>();
  }

  template <class Enum, size_t Count>
  Enum choice(const char* key, const Spellings<Enum, Count>& spellings) const {
    const auto value = spellings.find(string(key));
    if (!value) fail("\"{}\" is {}, but the choices are {}", key, quote(string(key)), quoteAll(spellings.names));
    return *value;
  }

  template <class Read>
  auto list(const char* key, const Read& read) const {
    if (!at(key).is_array()) fail("\"{}\" must be a list", key);
    std::vector<std::invoke_result_t<Read, const Json&>> items;
    for (const Json& item : at(key)) {
      try {
        items.push_back(read(item));
      } catch (const Error& error) {
        fail("{}[{}]: {}", key, items.size(), error.what());
      }
    }
    return items;
  }

 private:
  const Json& json_;
};

}  // namespace rnnc
