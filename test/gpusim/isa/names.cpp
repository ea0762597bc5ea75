#include "test/gpusim/isa/names.h"

#include <charconv>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/launch.h"

namespace gpusim {
namespace {

constexpr Mask lanesBelow(uint32_t thread) { return (1U << thread % kWarpSize) - 1; }
constexpr Mask laneItself(uint32_t thread) { return 1U << thread % kWarpSize; }

using Place = const ThreadPlace&;

using SpecialRegisters = std::unordered_map<std::string_view, uint32_t (*)(Place)>;

const SpecialRegisters kSpecialRegisters{
    {"%tid.x", [](Place p) { return p.thread[0]; }},
    {"%tid.y", [](Place p) { return p.thread[1]; }},
    {"%tid.z", [](Place p) { return p.thread[2]; }},
    {"%ntid.x", [](Place p) { return p.launch.blockSize[0]; }},
    {"%ntid.y", [](Place p) { return p.launch.blockSize[1]; }},
    {"%ntid.z", [](Place p) { return p.launch.blockSize[2]; }},
    {"%ctaid.x", [](Place p) { return p.block[0]; }},
    {"%ctaid.y", [](Place p) { return p.block[1]; }},
    {"%ctaid.z", [](Place p) { return p.block[2]; }},
    {"%nctaid.x", [](Place p) { return p.launch.gridSize[0]; }},
    {"%nctaid.y", [](Place p) { return p.launch.gridSize[1]; }},
    {"%nctaid.z", [](Place p) { return p.launch.gridSize[2]; }},
    {"%laneid", [](Place p) { return p.linearThread % kWarpSize; }},
    {"%warpid", [](Place p) { return p.linearThread / kWarpSize; }},
    {"%lanemask_eq", [](Place p) { return laneItself(p.linearThread); }},
    {"%lanemask_lt", [](Place p) { return lanesBelow(p.linearThread); }},
    {"%lanemask_le", [](Place p) { return lanesBelow(p.linearThread) | laneItself(p.linearThread); }},
    {"%lanemask_ge", [](Place p) { return ~lanesBelow(p.linearThread); }},
    {"%lanemask_gt", [](Place p) { return ~(lanesBelow(p.linearThread) | laneItself(p.linearThread)); }},
    {"%dynamic_smem_size", [](Place p) { return p.launch.dynamicSharedBytes; }},
    {"WARP_SZ", [](Place) { return uint32_t{kWarpSize}; }},
    // Where cooperative groups look for the driver's workspace: see their driver_abi.h.
    {"%envreg1", [](Place p) { return static_cast<uint32_t>(p.launch.gridWorkspace >> 32); }},
    {"%envreg2", [](Place p) { return static_cast<uint32_t>(p.launch.gridWorkspace); }},
};

constexpr std::string_view kIsExplicitCluster = "%is_explicit_cluster";

const SpecialRegisters kClusterRegisters{
    {"%cluster_ctaid.x", [](Place p) { return p.block[0] % p.launch.clusterSize[0]; }},
    {"%cluster_ctaid.y", [](Place p) { return p.block[1] % p.launch.clusterSize[1]; }},
    {"%cluster_ctaid.z", [](Place p) { return p.block[2] % p.launch.clusterSize[2]; }},
    {"%cluster_nctaid.x", [](Place p) { return p.launch.clusterSize[0]; }},
    {"%cluster_nctaid.y", [](Place p) { return p.launch.clusterSize[1]; }},
    {"%cluster_nctaid.z", [](Place p) { return p.launch.clusterSize[2]; }},
    {"%clusterid.x", [](Place p) { return p.block[0] / p.launch.clusterSize[0]; }},
    {"%clusterid.y", [](Place p) { return p.block[1] / p.launch.clusterSize[1]; }},
    {"%clusterid.z", [](Place p) { return p.block[2] / p.launch.clusterSize[2]; }},
    {"%nclusterid.x", [](Place p) { return p.launch.gridSize[0] / p.launch.clusterSize[0]; }},
    {"%nclusterid.y", [](Place p) { return p.launch.gridSize[1] / p.launch.clusterSize[1]; }},
    {"%nclusterid.z", [](Place p) { return p.launch.gridSize[2] / p.launch.clusterSize[2]; }},
    {"%cluster_ctarank", [](Place p) { return p.rank; }},
    {"%cluster_nctarank", [](Place p) { return static_cast<uint32_t>(volume(p.launch.clusterSize)); }},
    {kIsExplicitCluster, [](Place p) { return p.launch.hasExplicitCluster ? kAllLanes : 0; }},
};

bool declares(const Declaration& declaration, std::string_view name) {
  if (declaration.registerCount == 0) return name == declaration.name;
  if (!name.starts_with(declaration.name)) return false;
  uint32_t number = 0;
  const char* end = name.data() + name.size();
  const auto [parsed, error] = std::from_chars(name.data() + declaration.name.size(), end, number);
  return error == std::errc() && parsed == end && number < declaration.registerCount;
}

}  // namespace

Names::Names(Emitter& emitter, const GlobalAddresses& globals)
    : emitter_(emitter), globals_(globals), carry_(emitter.newRegister(Type::U32)) {
  openScope();
  for (const Declaration& variable : emitter.program().file->variables) declare(variable);
}

void Names::declare(const Declaration& declaration) { scopes_.back().declarations.push_back(&declaration); }

Symbol Names::lookup(std::string_view name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const Symbol* symbol = findIn(*scope, name)) return *symbol;
    if (scope->isFunction) break;
  }
  if (const Symbol* symbol = findIn(scopes_.front(), name)) return *symbol;

  const bool isOfCluster = kClusterRegisters.contains(name);
  if (!isOfCluster && !kSpecialRegisters.contains(name)) {
    fail(CUDA_ERROR_INVALID_PTX, "unknown register, variable or label '{}'", name);
  }
  if (const int target = emitter_.program().file->target; isOfCluster && target < kFirstSmWithClusters) {
    fail(CUDA_ERROR_INVALID_PTX, "'{}' needs sm_{}, but the target is sm_{}", name, kFirstSmWithClusters, target);
  }
  const Type type = name == kIsExplicitCluster ? Type::Pred : Type::U32;
  const Slot slot = emitter_.newRegister(type);
  emitter_.program().specialRegisters.push_back(
      {slot, (isOfCluster ? kClusterRegisters : kSpecialRegisters).at(name), type == Type::Pred});
  return scopes_.front().symbols[name] = {Symbol::Kind::Register, type, Space::Register, slot};
}

Symbol Names::lookup(std::string_view name, Symbol::Kind kind) {
  const Symbol symbol = lookup(name);
  if (symbol.kind != kind) fail(CUDA_ERROR_INVALID_PTX, "'{}' is the wrong kind of operand", name);
  return symbol;
}

const Symbol* Names::findIn(Level& scope, std::string_view name) {
  if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) return &found->second;
  for (const Declaration* declaration : scope.declarations) {
    if (declares(*declaration, name)) return &(scope.symbols[name] = allocate(*declaration));
  }
  return nullptr;
}

Symbol Names::allocate(const Declaration& declaration) {
  const auto variable = [&](Space space, uint64_t address) {
    return Symbol{Symbol::Kind::Variable, declaration.type, space, address};
  };
  switch (declaration.space) {
    case Space::Register: {
      const bool isPair = declaration.type == Type::B128;
      const Slot slot = emitter_.newRegister(isPair ? Type::B64 : declaration.type);
      return {Symbol::Kind::Register, declaration.type, Space::Register, slot,
              isPair ? emitter_.newRegister(Type::B64) : 0};
    }
    case Space::Shared: return variable(Space::Shared, sharedAddress(declaration));
    case Space::Local:
    case Space::Param:  // the arguments and results of calls
      return variable(Space::Local,
                      emitter_.program().local.add(declaration.name, declaration.bytes, declaration.alignment));
    default: break;
  }
  const auto global = globals_.find(declaration.name);
  if (global == globals_.end()) fail(CUDA_ERROR_INVALID_PTX, "the module does not define '{}'", declaration.name);
  return variable(declaration.space, global->second);
}

uint64_t Names::sharedAddress(const Declaration& declaration) {
  Program& program = emitter_.program();
  if (program.shared.variables.size() == kMaxSharedVariables) {
    fail(CUDA_ERROR_NOT_SUPPORTED, "more than {} shared variables are not simulated", kMaxSharedVariables);
  }
  if (declaration.isExtern) {
    // All dynamic arrays are the same memory, which must suit the most demanding of them.
    uint32_t alignment = 16;
    for (const Declaration& other : program.file->variables) {
      if (other.isExtern && other.space == Space::Shared) alignment = std::max(alignment, other.alignment);
    }
    if (!program.dynamicSharedAddress)
      program.dynamicSharedAddress = program.shared.add(declaration.name, 0, alignment);
    return *program.dynamicSharedAddress;
  }
  const auto [entry, isNew] = sharedAddresses_.emplace(&declaration, 0);
  if (isNew) entry->second = program.shared.add(declaration.name, declaration.bytes, declaration.alignment);
  return entry->second;
}

}  // namespace gpusim
