// The instruction set, one family to a file. To add an instruction, add a row to its family's table.
#pragma once

#include <string_view>
#include <vector>

#include "test/gpusim/isa/decoder.h"

namespace gpusim {

struct Opcode {
  std::string_view name;
  void (*decode)(Decoder& decoder);
};

using Opcodes = std::vector<Opcode>;

// These four share names, and the instruction's first type chooses between them.
Opcodes integerOpcodes();
Opcodes integerPairOpcodes();
Opcodes floatOpcodes();
Opcodes halfOpcodes();

Opcodes addressOpcodes();
Opcodes bitOpcodes();
Opcodes compareOpcodes();
Opcodes convertOpcodes();
Opcodes matrixOpcodes();
Opcodes mbarrierOpcodes();
Opcodes memoryOpcodes();
Opcodes syncOpcodes();

/// Decodes a call of a function that the driver provides, such as vprintf. Returns false if there is none of that name.
bool decodeBuiltinCall(Decoder& decoder, std::string_view name, std::span<const Symbol> arguments);

}  // namespace gpusim
