// The public API for object files. The passes and lower-cpu are those of the JIT, aimed at another machine.
#include <cstring>

#include "codegen/cpu/to_llvm.h"
#include "codegen/object/entry_points.h"
#include "codegen/object/header.h"
#include "codegen/object/machine.h"
#include "codegen/object/object_code.h"
#include "codegen/object/x86_paths.h"
#include "driver/memory_guard.h"
#include "driver/pipeline.h"
#include "ir/kernel/kernel.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "passes/lower/cpu/channels.h"
#include "rnnc/object.h"
#include "runtime/core/binding.h"
#include "support/abi/cpu_entry_points.h"
#include "support/abi/float_mode.h"
#include "support/text.h"

using namespace mlir;

namespace rnnc {
namespace object {
namespace {

// Four groups of rows share each panel of the weights. A CPU with no vectors gains too little for that memory and code.
constexpr int64_t kVectorChunkRows = 4 * tasks::kTileRows;
constexpr int64_t kMostChunkSteps = 4096, kMostChannels = 65'536;
// Every address must be in reach of 32 signed bits.
constexpr int64_t kMostBytes = int64_t{1} << 30;
constexpr int64_t kCacheLineBytes = 64;
constexpr size_t kLongestName = 64;

void checkOptions(const CompileOptions& options, const ObjectOptions& object) {
  if (options.device != Device::Auto && options.device != Device::Cpu) {
    fail<UsageError>("an object file is for a CPU, not for the device {}", quote(kDeviceNames[options.device]));
  }
  if (options.grad) fail<UsageError>("an object file is for inference, and has no gradients");
  if (options.timeSlices > 1) fail<UsageError>("an object file runs on one thread, and has no time slices");
  if (options.chunk > 1) fail<UsageError>("an object file takes any number of steps, and has no chunked form");
  if (object.chunkSteps < 0 || object.chunkSteps > kMostChunkSteps) {
    fail<UsageError>("an object can take from 1 to {} steps together, not {}", kMostChunkSteps, object.chunkSteps);
  }
  if (object.channels < 0 || object.channels > kMostChannels) {
    fail<UsageError>("an object can take from 1 to {} channels, not {}", kMostChannels, object.channels);
  }
  if (!object.name.empty() && !isObjectName(object.name)) {
    fail<UsageError>("{} cannot begin a C name: give up to {} ASCII letters, digits and underscores, a letter first",
                     quote(object.name), kLongestName);
  }
}

/// A copy with only these functions and what they call.
OwningOpRef<ModuleOp> keepOnly(ModuleOp module, ArrayRef<StringRef> names) {
  OwningOpRef<ModuleOp> copy = module.clone();
  for (func::FuncOp function : copy->getOps<func::FuncOp>()) {
    if (!llvm::is_contained(names, function.getName())) function.setPrivate();
  }
  PassManager passes(module.getContext());
  passes.addPass(createSymbolDCEPass());
  if (failed(passes.run(*copy))) fail("internal error: the model's functions could not be separated");
  return copy;
}

Extent scratchOf(const CpuEntryPoints& host, const Interface& interface) {
  auto bytes = [&](int64_t steps) { return host.scratchBytes(steps, 1, 1); };
  const int64_t extra = 2 * interface.alignment + interface.staged.fixed;
  if (interface.streams()) return {bytes(interface.chunkSteps) + extra, interface.staged.perStep};
  // They grow evenly with the steps, but for being rounded up to this.
  constexpr int64_t kUnit = CpuEntryPoints::kAlignment;
  const int64_t perStep = (bytes(kUnit) - bytes(0)) / kUnit;
  if (bytes(kUnit * kUnit) != bytes(0) + perStep * kUnit * kUnit) fail("internal error: uneven scratch memory");
  return {bytes(0) + kUnit + extra, perStep + interface.staged.perStep};
}

void checkSizes(const Interface& interface) {
  for (const auto& [what, bytes] : {std::pair{"weights", interface.weightBytes},
                                    {"state", interface.stateBytes + interface.scratch.bytes(interface.chunkSteps)}}) {
    if (bytes > kMostBytes) fail("the {} would take {} bytes; an object's limit is {}", what, bytes, kMostBytes);
  }
}

/// LLVM fits the target's tiles to this machine's vectors, and no layout depends on the size of a pointer.
std::string packOnHost(const CpuEntryPoints& host, const Interface& interface, ArrayRef<const ConstView*> params) {
  const auto tensors =
      llvm::map_to_vector(params, [](const ConstView* view) { return view ? const_cast<void*>(view->data) : nullptr; });
  const Buffer buffer = hostPlatform().allocate(std::max<int64_t>(interface.weightBytes, 1));
  auto* weights = static_cast<char*>(buffer.get());
  std::memset(weights, 0, interface.weightBytes);
  {
    const FlushDenormals mode;
    host.prepare(tensors.data(), weights);
  }
  for (const Port& param : interface.params) {
    if (param.offset) std::memcpy(weights + *param.offset, tensors[param.slot], 4 * param.elements);
  }
  return {weights, static_cast<size_t>(interface.weightBytes)};
}

ObjectFiles compile(const Source& source, const CompileOptions& options, const ObjectOptions& object) {
  checkOptions(options, object);
  const std::unique_ptr<llvm::TargetMachine> machine = makeMachine(object.triple, object.cpu);
  const bool hasPaths = object.cpu.empty() && machine->getTargetTriple().getArch() == llvm::Triple::x86_64;
  const auto precision = static_cast<kernel::Precision>(options.precision);
  cpu::Vectors vectors = hasPaths ? vectorsOfPaths(precision) : cpu::vectorsOf(*machine);
  if (!hasPaths) vectors.products = cpu::productsOf(*machine, precision);
  vectors.compact = true;
  Pipeline pipeline(source, options, std::nullopt, Part::Forward, vectors);

  Interface interface;
  interface.name = object.name.empty() ? kernel::identifierOf(pipeline.signature().cell) : object.name;
  interface.exported = object.exported;
  interface.whyWhole = whyWhole(*pipeline.module().getOps<rnn::ModelOp>().begin());
  interface.channels = object.channels;
  const int64_t usualSteps = vectors.lanes > 1 ? kernel::ceilDiv(kVectorChunkRows, interface.sequences()) : 1;
  interface.chunkSteps = object.chunkSteps > 0 ? object.chunkSteps : usualSteps;
  interface.alignment = vectors.lanes > 1 ? kCacheLineBytes : 8;
  addPorts(interface, pipeline.signature(), machine->getPointerSize(0));
  interface.holdsWeights = object.weights || interface.params.empty();
  const std::vector<Argument> given = object.weights ? toArguments(*object.weights) : std::vector<Argument>();
  const std::vector<const ConstView*> params =
      bindParams(pipeline.signature(), hostPlatform(), given, object.weights ? ParamSet::All : ParamSet::Any);

  pipeline.schedule();
  kernel::ProgramOp program = *pipeline.module().getOps<kernel::ProgramOp>().begin();
  program.setLoneChunk(interface.chunkSteps);
  program->setAttr(lower::kChannelsAttribute, Builder(program).getI64IntegerAttr(interface.sequences()));
  const std::set<size_t> slots = slotsReadByCalls(program);
  pipeline.lower();

  // The weights are packed either here or on the target.
  SmallVector<StringRef> onHost = {cpu_symbol::kPackedBytes, cpu_symbol::kScratchBytes}, onTarget = {cpu_symbol::kRun};
  (interface.holdsWeights ? onHost : onTarget).push_back(cpu_symbol::kPrepare);
  const cpu::NativeCode host = cpu::compileNative(*keepOnly(pipeline.module(), onHost));
  placeWeights(interface, slots, host.entryPoints.packedBytes());
  interface.scratch = scratchOf(host.entryPoints, interface);
  checkSizes(interface);

  llvm::LLVMContext context;
  const OwningOpRef<ModuleOp> functions = keepOnly(pipeline.module(), onTarget);
  const auto module = hasPaths ? translateWithPaths(*functions, context, *machine, options.precision == Precision::Int8)
                               : cpu::translateToLlvm(*functions, context, *machine);
  if (!module) fail("internal error: the model could not be translated to LLVM IR");
  addEntryPoints(*module, *machine, interface,
                 interface.holdsWeights ? packOnHost(host.entryPoints, interface, params) : "");
  ObjectCode code = generateCode(*module, *machine);
  const std::string title = fmt::format("{}, for {} on {}.", pipeline.title(), machine->getTargetTriple().str(),
                                        hasPaths ? "SSE2, AVX2 or AVX-512" : machine->getTargetCPU().str());
  return {std::move(code.file), writeHeader(interface, title, code.stackBytes)};
}

}  // namespace
}  // namespace object

bool isObjectName(std::string_view name) {
  return !name.empty() && name.size() <= object::kLongestName && llvm::isAlpha(name.front()) &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

ObjectFiles compileObject(const Source& source, const CompileOptions& options, const ObjectOptions& object) {
  return withMemoryGuard([&] { return rnnc::object::compile(source, options, object); });
}

}  // namespace rnnc
