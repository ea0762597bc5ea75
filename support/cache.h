#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rnnc {

/// A bounded cache on disk. A key has any length, and must hold all that its value depends on. Neither call fails: a
/// cache that cannot be used only misses.
std::optional<std::string> cacheLoad(std::string_view key);
void cacheStore(std::string_view key, std::string_view bytes);

}  // namespace rnnc
