#include "test/gpusim/ptx/syntax.h"

#include <algorithm>
#include <bit>
#include <cctype>

namespace gpusim {
namespace {

struct TypeInfo {
  std::string_view name;
  unsigned bits;
};

// In the order of Type.
constexpr std::array<TypeInfo, 23> kTypes{{
    {"pred", 1},    {"b8", 8},    {"b16", 16}, {"b32", 32}, {"b64", 64},   {"u8", 8},     {"u16", 16},   {"u32", 32},
    {"u64", 64},    {"s8", 8},    {"s16", 16}, {"s32", 32}, {"s64", 64},   {"f16", 16},   {"f16x2", 32}, {"bf16", 16},
    {"bf16x2", 32}, {"tf32", 32}, {"f32", 32}, {"f64", 64}, {"u16x2", 32}, {"s16x2", 32}, {"b128", 128},
}};

}  // namespace

std::optional<Type> findType(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, &TypeInfo::name);
  if (found == kTypes.end()) return std::nullopt;
  return static_cast<Type>(found - kTypes.begin());
}

unsigned bitWidth(Type type) { return kTypes[static_cast<size_t>(type)].bits; }

std::optional<Space> findSpace(std::string_view name) {
  if (name == "global") return Space::Global;
  if (name == "shared" || name == "shared::cta") return Space::Shared;
  if (name == "shared::cluster") return Space::Cluster;
  if (name == "local") return Space::Local;
  if (name == "const") return Space::Const;
  if (name == "param" || name == "param::entry" || name == "param::func") return Space::Param;
  if (name == "reg") return Space::Register;
  return std::nullopt;
}

uint64_t Operand::literalBits(Type type) const {
  const bool wide = bitWidth(type) == 64;
  double number = 0;
  if (kind == Kind::Float32 && wide) {
    number = std::bit_cast<float>(static_cast<uint32_t>(value));
  } else if (kind == Kind::Float64 && !wide) {
    number = std::bit_cast<double>(value);
  } else if (kind == Kind::Integer && (type == Type::F32 || type == Type::F64)) {
    number = static_cast<double>(static_cast<int64_t>(value));
  } else {
    return value;
  }
  return wide ? std::bit_cast<uint64_t>(number) : std::bit_cast<uint32_t>(static_cast<float>(number));
}

const Function* PtxFile::findFunction(std::string_view name) const {
  const auto found = std::ranges::find(functions, name, &Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::string PtxFile::lineText(uint32_t line) const {
  size_t begin = 0;
  for (uint32_t skipped = 1; skipped < line; ++skipped) begin = text.find('\n', begin) + 1;
  std::string tidy;
  for (const char c : text.substr(begin, text.find('\n', begin) - begin)) {
    if (!std::isspace(static_cast<unsigned char>(c))) {
      tidy += c;
    } else if (!tidy.empty() && tidy.back() != ' ') {
      tidy += ' ';
    }
  }
  return tidy;
}

}  // namespace gpusim
