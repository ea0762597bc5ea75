// PTX as written. Every string_view points into the text that was parsed.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpusim {

enum class Type : uint8_t {
  // clang-format off
  Pred, B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64, F16, F16x2, Bf16, Bf16x2, Tf32, F32, F64, U16x2, S16x2,
  B128
  // clang-format on
};

/// Takes a name without its dot, such as "f32".
std::optional<Type> findType(std::string_view name);
unsigned bitWidth(Type type);
inline unsigned byteWidth(Type type) { return bitWidth(type) / 8; }
inline bool isSigned(Type type) { return type >= Type::S8 && type <= Type::S64; }
inline bool isInteger(Type type) { return type >= Type::B8 && type <= Type::S64; }
inline bool isIntegerPair(Type type) { return type == Type::U16x2 || type == Type::S16x2; }
inline bool isHalf(Type type) { return type >= Type::F16 && type <= Type::Bf16x2; }
inline bool isBfloat(Type type) { return type == Type::Bf16 || type == Type::Bf16x2; }
inline bool isPacked(Type type) { return type == Type::F16x2 || type == Type::Bf16x2; }

/// Cluster is .shared::cluster: the shared memory of any block of the cluster.
enum class Space : uint8_t { Generic, Global, Shared, Cluster, Local, Const, Param, Register };

std::optional<Space> findSpace(std::string_view name);

struct Operand {
  enum class Kind : uint8_t {
    Name,     // name + value
    Integer,  // value
    Float32,  // value holds the bits
    Float64,
    Address,  // [name + value], where the name may be empty
    List,     // {items}, (items) or item|item
  };

  Kind kind = Kind::Name;
  bool negated = false;  // !name
  std::string_view name;
  uint64_t value = 0;
  std::vector<Operand> items;

  /// The bits of a literal that is used as a `type`.
  uint64_t literalBits(Type type) const;
};

struct Declaration {
  std::string_view name;
  Space space = Space::Register;
  Type type = Type::B8;
  uint32_t alignment = 1;
  uint64_t bytes = 0;
  uint32_t registerCount = 0;  // N in %r<N>
  bool isExtern = false;
  std::vector<Operand> initializer;
};

struct Statement {
  enum class Kind : uint8_t { Instruction, Label, BranchTargets, Declaration, OpenScope, CloseScope };

  Kind kind = Kind::Instruction;
  bool guardNegated = false;
  uint32_t line = 0;
  uint32_t declaration = 0;  // index into Function::declarations
  std::string_view name;     // the opcode with its modifiers, or the label
  std::string_view guard;
  std::vector<Operand> operands;
};

using Dim3 = std::array<uint32_t, 3>;

inline uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

struct Function {
  std::string_view name;
  bool isKernel = false;
  bool needsCluster = false;
  std::optional<Dim3> requiredCluster;
  std::optional<uint32_t> maxClusterSize;
  std::optional<Dim3> maxThreads;
  std::optional<Dim3> requiredThreads;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  std::vector<Declaration> declarations;
  std::vector<Statement> body;
};

struct PtxFile {
  std::string_view text;
  int target = 0;            // 90 for sm_90a
  char targetSuffix = '\0';  // 'a' or 'f'
  std::vector<Declaration> variables;
  std::vector<Function> functions;  // definitions only

  const Function* findFunction(std::string_view name) const;
  /// The text of a line, counted from 1, with its white space tidied.
  std::string lineText(uint32_t line) const;
};

}  // namespace gpusim
