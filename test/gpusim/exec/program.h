// A kernel after decoding: flat code for whole warps, with every call inlined and every name resolved.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "test/gpusim/memory/ordering.h"
#include "test/gpusim/ptx/syntax.h"

namespace gpusim {

class Warp;
struct Launch;
struct Instruction;

/// Where an operand lies: a byte offset into the warp's registers or, with the low bit set, into the constants.
/// A value has 32 lanes of 4 bytes (8 for 64-bit types), and readers ignore bits beyond their type's width.
/// A predicate is one Mask.
using Slot = uint32_t;
inline constexpr Slot kConstantSlot = 1;

struct alignas(64) Row {
  std::array<uint32_t, kWarpSize> words;
};

/// Executes an instruction for `lanes`, of which there is at least one.
using Handler = void (*)(Warp& warp, const Instruction& instruction, Mask lanes);

/// What the scheduler must do about an instruction.
enum class Control : uint8_t {
  None,
  Join,           // a label: lanes that diverged may meet here
  Branch,         // to `target`
  IndexedBranch,  // to Program::branchTables[target][operand 0]
  Exit,
  Poll,          // may be spinning on a value that another thread must change
  Signal,        // may be writing such a value, and releasing with it
  RelaxedStore,  // a Signal only after a fence
  Atomic,        // may be doing both
  Collective,    // waits for the lanes in `members`
  WarpSync,      // the same, but the lanes may be at different instructions
  WholeWarp,     // needs all 32 lanes
  Barrier,
};

enum class BarrierKind : uint8_t { Sync, Arrive, Count, All, Any, ClusterArrive, ClusterArriveRelaxed, ClusterWait };
enum BarrierOperand : uint8_t { kBarrierId, kBarrierThreads, kBarrierResult, kBarrierVote };

struct MemoryAccess {
  Space space = Space::Generic;
  uint8_t bytes = 0;  // for each lane
  Semantics semantics{};
  bool nonCoherent = false;
  uint8_t elementBytes = 0;  // of a strong access: each element of a vector is an access of its own
  uint8_t element = 0;       // which of those this is
  uint32_t unusedBytes = 0;  // one bit for each byte of a vector load that nothing reads
};

struct AddressOperand {
  Slot base = 0;
  bool wide = true;
  uint64_t offset = 0;
};

struct Instruction {
  Handler run = nullptr;
  Slot guard = 0;
  Mask guardFlip = 0;
  Control control = Control::None;
  bool aligned = false;      // a barrier that all threads must reach at this very instruction
  uint16_t mode = 0;         // the handler's own
  uint8_t multiplyAdds = 0;  // these two are for each lane
  uint8_t multiplications = 0;
  bool usesPolled = false;  // it computes with the result of a strong load
  std::array<Slot, 14> operands{};
  MemoryAccess access;
  AddressOperand address;
  Handler inner = nullptr;  // for handlers that wrap another
  Slot members = 0;
  uint32_t target = 0;
  uint32_t rank = 0;  // of diverged lanes, those at the lowest rank run first
  uint32_t line = 0;
};

struct Variable {
  std::string name;
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t offset = 0;  // in packed storage
};

/// The variables of one state space, in the order of their addresses.
struct VariableTable {
  std::vector<Variable> variables;
  uint64_t bytes = 0;

  uint64_t add(std::string_view name, uint64_t size, uint64_t alignment);
};

struct ThreadPlace {
  const Launch& launch;
  Dim3 block;
  uint32_t rank;  // in the cluster
  Dim3 thread{};
  uint32_t linearThread = 0;
};

struct SpecialRegister {
  Slot slot;
  uint32_t (*value)(const ThreadPlace&);
  bool isPredicate;  // the value is a Mask
};

struct Program {
  const PtxFile* file = nullptr;
  const Function* kernel = nullptr;
  std::vector<Instruction> code;
  std::vector<std::vector<uint32_t>> branchTables;
  std::vector<Row> constants;
  uint32_t registerRows = 0;
  std::vector<SpecialRegister> specialRegisters;
  VariableTable parameters;
  VariableTable shared;
  VariableTable local;
  std::optional<uint64_t> dynamicSharedAddress;  // its variable has size 0 in `shared`
  bool releasesToDevice = false;                 // it has a release or fence that reaches beyond the cluster

  /// Such as "kernel 'k', PTX line 7 (ret;)".
  std::string describeLine(uint32_t line) const;
};

}  // namespace gpusim
