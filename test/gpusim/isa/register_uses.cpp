#include "test/gpusim/isa/register_uses.h"

#include <vector>

namespace gpusim {
namespace {

constexpr uint8_t kAllBytes = 0xff;

uint8_t bytesOf(uint32_t bits) {
  uint8_t bytes = 0;
  for (unsigned byte = 0; byte < 4; ++byte) bytes |= ((bits >> 8 * byte & 0xff) != 0) << byte;
  return bytes;
}

/// What an instruction reads of its first source, for the ways in which NVRTC takes the low part of a word.
uint8_t bytesReadOfFirstSource(const Statement& statement) {
  if (statement.name.starts_with("cvt.")) {  // the register may be wider than the source type, which comes last
    const std::optional<Type> from = findType(statement.name.substr(statement.name.rfind('.') + 1));
    return from ? (1U << byteWidth(*from)) - 1 : kAllBytes;
  }
  if (statement.operands.size() != 3 || statement.operands[2].kind != Operand::Kind::Integer) return kAllBytes;
  const uint32_t literal = statement.operands[2].value;
  if (statement.name == "and.b32") return bytesOf(literal);
  if (statement.name == "shl.b32" && literal < 32) return bytesOf(~0U >> literal);
  return kAllBytes;
}

bool isUnpack(const Statement& statement) {
  return (statement.name == "mov.b32" || statement.name == "mov.b64") && statement.operands.size() == 2 &&
         statement.operands[0].items.size() == 2;
}

}  // namespace

RegisterUses::RegisterUses(const Function& function) {
  std::vector<const Statement*> unpacks;
  for (const Statement& statement : function.body) {
    if (isUnpack(statement)) {
      unpacks.push_back(&statement);
      continue;
    }
    // The results of other instructions count as reads, which only makes the checks stricter.
    for (size_t i = statement.name.starts_with("ld.") ? 1 : 0; i < statement.operands.size(); ++i) {
      noteRead(statement.operands[i], i == 1 ? bytesReadOfFirstSource(statement) : kAllBytes);
    }
  }

  // An unpack reads what is read of its halves, and a half may be unpacked in turn.
  for (const unsigned halfBytes : {2, 4}) {
    const unsigned half = (1U << halfBytes) - 1;
    for (const Statement* unpack : unpacks) {
      if (unpack->name != (halfBytes == 2 ? "mov.b32" : "mov.b64")) continue;
      const std::vector<Operand>& halves = unpack->operands[0].items;
      noteRead(unpack->operands[1], (bytesRead(halves[0].name) & half) | (bytesRead(halves[1].name) & half)
                                                                             << halfBytes);
    }
  }
}

void RegisterUses::noteRead(const Operand& operand, uint8_t bytes) {
  if (!operand.name.empty() && operand.name != "_") bytesRead_[operand.name] |= bytes;
  for (const Operand& item : operand.items) noteRead(item, kAllBytes);
}

uint8_t RegisterUses::bytesRead(std::string_view name) const {
  const auto found = bytesRead_.find(name);
  return found == bytesRead_.end() ? 0 : found->second;
}

}  // namespace gpusim
