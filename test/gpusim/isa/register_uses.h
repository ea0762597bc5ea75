#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "test/gpusim/ptx/syntax.h"

namespace gpusim {

/// Which bytes of each register a function may read. NVRTC widens neighbouring loads into one vector load, such as
/// three floats into four, and what it adds must not be taken for an access that the program made.
class RegisterUses {
 public:
  explicit RegisterUses(const Function& function);

  /// One bit for each byte. Registers of the same name in different scopes count as one.
  uint8_t bytesRead(std::string_view name) const;

 private:
  void noteRead(const Operand& operand, uint8_t bytes);

  std::unordered_map<std::string_view, uint8_t> bytesRead_;
};

}  // namespace gpusim
