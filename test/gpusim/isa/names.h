#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "test/gpusim/isa/emitter.h"

namespace gpusim {

/// The device addresses of a module's global and constant variables.
using GlobalAddresses = std::unordered_map<std::string_view, uint64_t>;

struct Symbol {
  enum class Kind : uint8_t { Register, Variable, Label, BranchTargets };

  Kind kind = Kind::Register;
  Type type = Type::B32;
  Space space = Space::Register;
  uint64_t value = 0;  // a Slot, an address, a Label, or an index into Program::branchTables
  Slot highHalf = 0;   // of a .b128 register
};

/// Resolves the names of one kernel. Registers and variables get their storage when they are first used.
class Names {
 public:
  Names(Emitter& emitter, const GlobalAddresses& globals);

  /// A function's scope hides those of its callers.
  void openScope(bool isFunction = false) { scopes_.emplace_back().isFunction = isFunction; }
  void closeScope() { scopes_.pop_back(); }
  void declare(const Declaration& declaration);
  void bind(std::string_view name, const Symbol& symbol) { scopes_.back().symbols[name] = symbol; }

  /// Faults if the name is unknown.
  Symbol lookup(std::string_view name);
  Symbol lookup(std::string_view name, Symbol::Kind kind);
  /// The hidden register of add.cc and its kin, which holds 0 or 1.
  Slot carry() const { return carry_; }

 private:
  struct Level {
    bool isFunction = false;
    std::unordered_map<std::string_view, Symbol> symbols;
    std::vector<const Declaration*> declarations;
  };

  const Symbol* findIn(Level& scope, std::string_view name);
  Symbol allocate(const Declaration& declaration);
  uint64_t sharedAddress(const Declaration& declaration);

  Emitter& emitter_;
  const GlobalAddresses& globals_;
  Slot carry_;
  std::vector<Level> scopes_;                                         // the first is the module's
  std::unordered_map<const Declaration*, uint64_t> sharedAddresses_;  // a function inlined twice has one copy
};

}  // namespace gpusim
