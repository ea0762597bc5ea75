#include "codegen/object/entry_points.h"

#include <numeric>

#include "codegen/cpu/vectors.h"
#include "codegen/object/float_mode.h"
#include "support/abi/cpu_entry_points.h"

namespace rnnc::object {
namespace {

using llvm::Align;
using llvm::BasicBlock;
using llvm::Function;
using llvm::Type;
using llvm::Value;

class EntryWriter {
 public:
  EntryWriter(llvm::Module& module, const llvm::TargetMachine& machine, const Interface& interface)
      : module_(module),
        machine_(machine),
        interface_(interface),
        b_(module.getContext()),
        index_(b_.getIntPtrTy(module.getDataLayout())),
        prepare_(module.getFunction(cpu_symbol::kPrepare)),
        run_(module.getFunction(cpu_symbol::kRun)) {}

  void write(llvm::StringRef weights) {
    for (Function& function : module_) {
      if (!function.isDeclaration()) makeInternal(function, function.getName());
    }
    for (llvm::GlobalVariable& variable : module_.globals()) variable.setLinkage(Function::InternalLinkage);
    interface_.holdsWeights ? hold(weights) : writePack();
    writeReset();
    if (interface_.channels > 0) writeChannelReset();
    // One entry point never calls another: the dynamic linker might bind that call late, or to another library.
    Function* steps = writeSteps();
    Function* block =
        begin(interface_.streams() ? "run" : "sequence", statusType(), steps->getFunctionType()->params());
    returnCall(steps, llvm::SmallVector<Value*>(llvm::make_pointer_range(block->args())));
    if (interface_.streams()) writeStep(steps);
  }

 private:
  Value* number(int64_t value) const { return llvm::ConstantInt::get(index_, value, /*IsSigned=*/true); }
  Value* at(Value* pointer, Value* bytes) { return b_.CreatePtrAdd(pointer, bytes); }
  Value* times(Value* count, int64_t bytes) { return b_.CreateMul(count, number(bytes)); }
  Value* addressOf(Value* pointer) { return b_.CreatePtrToInt(pointer, index_); }
  Value* gapAfter(Value* pointer) { return b_.CreateAnd(b_.CreateNeg(addressOf(pointer)), interface_.alignment - 1); }
  Value* aligned(Value* pointer) { return at(pointer, gapAfter(pointer)); }
  BasicBlock* newBlock() { return BasicBlock::Create(b_.getContext(), "", b_.GetInsertBlock()->getParent()); }
  Type* statusType() { return interface_.checksTokens() ? b_.getInt32Ty() : b_.getVoidTy(); }

  /// No C name has a dot, so it cannot meet an entry point.
  void makeInternal(Function& function, llvm::StringRef name) const {
    function.setName(interface_.name + "." + name.str());
    function.setLinkage(Function::InternalLinkage);
    function.removeFnAttr("wasm-export-name");
  }

  Function* begin(std::string_view name, Type* result, llvm::ArrayRef<Type*> arguments) {
    Function* function = Function::Create(llvm::FunctionType::get(result, arguments, false), Function::ExternalLinkage,
                                          interface_.symbol(name), module_);
    // ELF and Mach-O show a symbol unless it is hidden, and COFF only if it is exported.
    if (!machine_.getTargetTriple().isOSBinFormatCOFF()) {
      function->setVisibility(interface_.exported ? Function::DefaultVisibility : Function::HiddenVisibility);
    } else if (interface_.exported) {
      function->setDLLStorageClass(Function::DLLExportStorageClass);
    }
    if (interface_.exported && machine_.getTargetTriple().isWasm()) {
      function->addFnAttr("wasm-export-name", function->getName());
    }
    b_.SetInsertPoint(BasicBlock::Create(b_.getContext(), "", function));
    return function;
  }

  Value* local(Type* type, size_t count = 1) {
    BasicBlock& entry = b_.GetInsertBlock()->getParent()->getEntryBlock();
    return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(llvm::ArrayType::get(type, count));
  }

  void loop(Value* end, int64_t stride, llvm::function_ref<void(Value*)> body) {
    BasicBlock *before = b_.GetInsertBlock(), *test = newBlock(), *turn = newBlock(), *done = newBlock();
    b_.CreateBr(test);
    b_.SetInsertPoint(test);
    llvm::PHINode* counter = b_.CreatePHI(index_, 2);
    counter->addIncoming(number(0), before);
    b_.CreateCondBr(b_.CreateICmpULT(counter, end), turn, done);
    b_.SetInsertPoint(turn);
    body(counter);
    Value* next = b_.CreateAdd(counter, number(stride));
    counter->addIncoming(next, b_.GetInsertBlock());
    b_.CreateBr(test);
    b_.SetInsertPoint(done);
  }

  /// A loop, so that the object needs not even memcpy.
  void copyFloats(Value* to, Value* from, Value* rows, int64_t width) {
    const int64_t lanes = std::gcd(width, cpu::vectorsOf(machine_).lanes);
    Type* piece = llvm::FixedVectorType::get(b_.getInt32Ty(), lanes);
    loop(times(rows, 4 * width), 4 * lanes, [&](Value* offset) {
      b_.CreateAlignedStore(b_.CreateAlignedLoad(piece, at(from, offset), Align(4)), at(to, offset), Align(4));
    });
  }

  void setTensor(Value* tensors, const Port& port, Value* pointer) {
    b_.CreateStore(addressOf(pointer), b_.CreateConstGEP1_64(index_, tensors, port.slot));
  }

  void hold(llvm::StringRef weights) {
    llvm::Constant* bytes = llvm::ConstantDataArray::getRaw(weights, weights.size(), b_.getInt8Ty());
    held_ = llvm::cast<llvm::GlobalVariable>(module_.getOrInsertGlobal(interface_.name + ".weights", bytes->getType()));
    held_->setInitializer(bytes);
    held_->setConstant(true);
    held_->setLinkage(Function::InternalLinkage);
    held_->setAlignment(Align(interface_.alignment));
  }

  // The first word says where the weights begin. They were aligned when packed, and a copy of them still works.
  void writePack() {
    Function* function = begin("pack", b_.getVoidTy(), {b_.getPtrTy(), b_.getPtrTy()});
    Value* offset = b_.CreateAdd(gapAfter(at(function->getArg(0), number(4))), number(4));
    b_.CreateStore(b_.CreateTrunc(offset, b_.getInt32Ty()), function->getArg(0));
    Value *weights = at(function->getArg(0), offset), *tensors = local(index_, interface_.slots);
    for (const auto& [position, param] : llvm::enumerate(interface_.params)) {
      Value* values = b_.CreateLoad(b_.getPtrTy(), b_.CreateConstGEP1_64(b_.getPtrTy(), function->getArg(1), position));
      setTensor(tensors, param, values);
      if (param.offset) copyFloats(at(weights, number(*param.offset)), values, number(1), param.elements);
    }
    inFlushingMode(b_, machine_, [&] { b_.CreateCall(prepare_, {addressOf(tensors), addressOf(weights)}); });
    b_.CreateRetVoid();
  }

  Value* weightsIn(Value* packed) { return at(packed, b_.CreateZExt(b_.CreateLoad(b_.getInt32Ty(), packed), index_)); }

  /// If LLVM knew the address, it would spell it out again for each load, in place of an offset from a register.
  Value* heldWeights() {
    Value* place = local(b_.getPtrTy());
    b_.CreateStore(held_, place);
    return b_.CreateLoad(b_.getPtrTy(), place, /*isVolatile=*/true);
  }

  void resetChannels(Value* states, Value* first, int64_t count) {
    for (const Port& state : interface_.states) {
      const int64_t bytes = 4 * state.elements / interface_.sequences();
      Value* values = at(at(states, number(*state.offset)), times(first, bytes));
      Value* fill = state.spec.isToken ? b_.getInt32(static_cast<uint32_t>(state.spec.fill))
                                       : llvm::ConstantFP::get(b_.getFloatTy(), state.spec.fill);
      loop(number(count * bytes), 4, [&](Value* offset) { b_.CreateStore(fill, at(values, offset)); });
    }
  }

  void writeReset() {
    Function* function = begin("reset", b_.getVoidTy(), {b_.getPtrTy()});
    resetChannels(function->getArg(0), number(0), interface_.sequences());
    b_.CreateRetVoid();
  }

  void writeChannelReset() {
    Function* function = begin("reset_channel", b_.getInt32Ty(), {b_.getPtrTy(), index_});
    returnUnless(b_.CreateICmpULT(function->getArg(1), number(interface_.channels)));
    resetChannels(function->getArg(0), function->getArg(1), 1);
    b_.CreateRet(b_.getInt32(0));
  }

  /// The weights, if the caller holds them, and the state.
  llvm::SmallVector<Type*> leadingTypes() {
    return llvm::SmallVector<Type*>(interface_.holdsWeights ? 1 : 2, b_.getPtrTy());
  }

  void returnUnless(Value* isGood) {
    BasicBlock *bad = newBlock(), *good = newBlock();
    b_.CreateCondBr(isGood, good, bad);
    b_.SetInsertPoint(bad);
    b_.CreateRet(llvm::ConstantInt::getAllOnesValue(b_.getInt32Ty()));
    b_.SetInsertPoint(good);
  }

  void returnIfBad(const Port& port, Value* token) {
    const int64_t limit = std::min<int64_t>(port.spec.tokenLimit, int64_t{INT32_MAX} + 1);
    returnUnless(b_.CreateICmpULT(token, b_.getInt32(limit)));
  }

  Value* tokenAt(Value* tokens, Value* index) { return b_.CreateLoad(b_.getInt32Ty(), at(tokens, times(index, 4))); }

  void checkTokens(const Port& port, Value* tokens, Value* count) {
    if (port.spec.tokenLimit > 0) loop(count, 1, [&](Value* index) { returnIfBad(port, tokenAt(tokens, index)); });
  }

  void widenTokens(Value* to, Value* from, Value* count) {
    loop(count, 1, [&](Value* index) {
      b_.CreateStore(b_.CreateSExt(tokenAt(from, index), index_), b_.CreateGEP(index_, to, index));
    });
  }

  void narrowTokens(Value* to, Value* from, Value* count) {
    loop(count, 1, [&](Value* index) {
      Value* token = b_.CreateLoad(index_, b_.CreateGEP(index_, from, index));
      b_.CreateStore(b_.CreateTrunc(token, b_.getInt32Ty()), at(to, times(index, 4)));
    });
  }

  struct Call {
    Value *weights, *scratch, *tensors;
    llvm::SmallVector<Value*> arguments;
  };

  Function* writeSteps() {
    llvm::SmallVector<Type*> types = leadingTypes();
    if (!interface_.streams()) types.push_back(b_.getPtrTy());
    types.push_back(index_);
    for (const Port& port : interface_.arguments) {
      types.push_back(port.isLoneToken() && !port.spec.perStep ? static_cast<Type*>(b_.getInt32Ty()) : b_.getPtrTy());
    }
    Function* function = begin("steps", statusType(), types);
    makeInternal(*function, "steps");
    llvm::Argument* next = function->arg_begin();
    Call call{
        interface_.holdsWeights ? heldWeights() : weightsIn(next++), nullptr, local(index_, interface_.slots), {}};
    Value* state = next++;
    call.scratch = aligned(interface_.streams() ? at(state, number(interface_.stateBytes)) : next++);
    Value* steps = next++;
    for (const Port& port : interface_.arguments) call.arguments.push_back(takeArgument(port, next++, steps));

    for (const Port& port : interface_.states) {
      Value* values = at(state, number(*port.offset));
      checkTokens(port, values, number(port.elements));
      if (port.widenedOffset) widenTokens(widened(call, port), values, number(port.elements));
      setTensor(call.tensors, port, port.widenedOffset ? widened(call, port) : values);
    }
    for (const Port& port : interface_.params) {
      if (port.offset) setTensor(call.tensors, port, at(call.weights, number(*port.offset)));
    }
    inFlushingMode(b_, machine_, [&] {
      if (!interface_.streams()) return takeSteps(call, number(0), steps);
      Value* chunk = number(interface_.chunkSteps);
      loop(steps, interface_.chunkSteps, [&](Value* done) {
        Value* count = b_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, b_.CreateSub(steps, done), chunk);
        takeSteps(call, done, interface_.chunkSteps == 1 ? chunk : count);
      });
    });
    for (const Port& port : interface_.states) {
      if (port.widenedOffset) narrowTokens(at(state, number(*port.offset)), widened(call, port), number(port.elements));
    }
    interface_.checksTokens() ? b_.CreateRet(b_.getInt32(0)) : b_.CreateRetVoid();
    return function;
  }

  Value* elementsIn(const Port& port, Value* steps) {
    return times(port.spec.perStep ? steps : number(1), port.elements);
  }

  /// Checks tokens, and gives a lone static one an address.
  Value* takeArgument(const Port& port, Value* argument, Value* steps) {
    if (!port.isTokenArgument()) return argument;
    if (port.spec.perStep || !port.isLoneToken()) {
      checkTokens(port, argument, elementsIn(port, steps));
      return argument;
    }
    if (port.spec.tokenLimit > 0) returnIfBad(port, argument);
    Value* place = local(index_);
    b_.CreateStore(b_.CreateSExt(argument, index_), place);
    return place;
  }

  Value* widened(const Call& call, const Port& port) { return at(call.scratch, number(*port.widenedOffset)); }

  void takeSteps(const Call& call, Value* first, Value* count) {
    Value* rows = interface_.streams() ? number(interface_.chunkSteps) : count;
    Value* staging = at(call.scratch, number(interface_.staged.fixed));
    struct Staged {
      Value *callers, *place, *elements;
    };
    llvm::SmallVector<Staged> tokenOutputs;
    for (const auto& [port, argument] : llvm::zip(interface_.arguments, call.arguments)) {
      Value* values = port.spec.perStep ? at(argument, times(first, 4 * port.elements)) : argument;
      Value* place = port.offset          ? at(staging, times(rows, *port.offset))
                     : port.widenedOffset ? widened(call, port)
                                          : nullptr;
      setTensor(call.tensors, port, place ? place : values);
      if (!place) continue;
      if (port.isOutput()) {
        tokenOutputs.push_back({values, place, elementsIn(port, count)});
      } else if (port.spec.isToken) {
        widenTokens(place, values, elementsIn(port, count));
      } else {
        copyFloats(place, values, count, port.elements);
      }
    }
    Value* scratch = aligned(at(staging, times(rows, interface_.staged.perStep)));
    b_.CreateCall(run_, {addressOf(call.tensors), addressOf(call.weights), addressOf(scratch), /*lengths=*/number(0),
                         count, number(interface_.sequences()), /*threads=*/number(1), /*worker=*/number(0)});
    for (const Staged& output : tokenOutputs) narrowTokens(output.callers, output.place, output.elements);
  }

  void writeStep(Function* steps) {
    llvm::SmallVector<Type*> types = leadingTypes();
    const size_t leading = types.size();
    for (const Port& port : interface_.arguments) {
      types.push_back(port.isLoneToken() ? static_cast<Type*>(b_.getInt32Ty()) : b_.getPtrTy());
    }
    Function* function = begin("step", statusType(), types);
    llvm::SmallVector<Value*> arguments(llvm::make_pointer_range(function->args()));
    for (const auto& [port, argument] : llvm::zip(interface_.arguments, llvm::drop_begin(arguments, leading))) {
      if (!port.isLoneToken() || !port.spec.perStep) continue;
      Value* place = local(b_.getInt32Ty());
      b_.CreateStore(std::exchange(argument, place), place);
    }
    arguments.insert(arguments.begin() + leading, number(1));
    returnCall(steps, arguments);
  }

  void returnCall(Function* callee, llvm::ArrayRef<Value*> arguments) {
    Value* status = b_.CreateCall(callee, arguments);
    interface_.checksTokens() ? b_.CreateRet(status) : b_.CreateRetVoid();
  }

  llvm::Module& module_;
  const llvm::TargetMachine& machine_;
  const Interface& interface_;
  llvm::IRBuilder<> b_;
  llvm::IntegerType* index_;
  Function *prepare_, *run_;
  llvm::GlobalVariable* held_ = nullptr;
};

}  // namespace

void addEntryPoints(llvm::Module& module, const llvm::TargetMachine& machine, const Interface& interface,
                    llvm::StringRef weights) {
  EntryWriter(module, machine, interface).write(weights);
}

}  // namespace rnnc::object
