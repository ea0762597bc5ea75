#include "test/gpusim/isa/translate.h"

#include <algorithm>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/block.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

using OpcodeIndex = std::unordered_map<std::string_view, void (*)(Decoder&)>;

OpcodeIndex indexOf(std::initializer_list<Opcodes> families) {
  OpcodeIndex index;
  for (const Opcodes& family : families) {
    for (const Opcode& opcode : family) index.emplace(opcode.name, opcode.decode);
  }
  return index;
}

void decodeFromTables(Decoder& decoder) {
  static const OpcodeIndex kCommon = indexOf({addressOpcodes(), bitOpcodes(), compareOpcodes(), convertOpcodes(),
                                              matrixOpcodes(), mbarrierOpcodes(), memoryOpcodes(), syncOpcodes()});
  static const OpcodeIndex kInteger = indexOf({integerOpcodes()});
  static const OpcodeIndex kPair = indexOf({integerPairOpcodes()});
  static const OpcodeIndex kFloat = indexOf({floatOpcodes()});
  static const OpcodeIndex kHalf = indexOf({halfOpcodes()});

  if (const auto common = kCommon.find(decoder.opcode()); common != kCommon.end()) return common->second(decoder);
  const Type type = decoder.type();
  const OpcodeIndex& index = isInteger(type) ? kInteger : isIntegerPair(type) ? kPair : isHalf(type) ? kHalf : kFloat;
  const auto typed = index.find(decoder.opcode());
  if (typed == index.end()) decoder.unknown();
  typed->second(decoder);
}

template <uint64_t KernelCounts::* kCount>
void count(Warp& warp, const Instruction&, Mask) {
  ++(warp.block().counts().*kCount);
}

/// Whether the assembler expands the instruction into code that may call a subroutine.
bool hasSlowPath(const Statement& statement) {
  const std::string_view name = statement.name;
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  if (!name.starts_with("div.") && !name.starts_with("rem.") && !name.starts_with("rcp.") &&
      !name.starts_with("sqrt.")) {
    return false;
  }
  if (has(".f32") || has(".f64")) return !has(".approx") && !has(".full");
  return name.ends_with("64");
}

/// Walks the statements, and handles scopes and control flow.
class Translator {
 public:
  Translator(const PtxFile& file, const Function& kernel, const GlobalAddresses& globals)
      : emitter_(file, kernel), names_(emitter_, globals) {}

  Program translate() {
    Program& program = emitter_.program();
    std::vector<Symbol> parameters;
    for (const Declaration& parameter : program.kernel->parameters) {
      const uint64_t address = program.parameters.add(parameter.name, parameter.bytes, parameter.alignment);
      parameters.push_back({Symbol::Kind::Variable, parameter.type, Space::Param, address});
    }
    try {
      inlineFunction(*program.kernel, {}, parameters);
    } catch (const Fault& fault) {
      fail(fault.code(), "{}: {}", program.describeLine(line_), fault.what());
    }
    emitter_.append(line_).control = Control::Exit;
    return emitter_.finish();
  }

 private:
  struct Frame {
    const Function* function;
    Label end;
    const RegisterUses* uses;
  };

  void inlineFunction(const Function& function, std::span<const Symbol> results, std::span<const Symbol> arguments) {
    if (std::ranges::count(frames_, &function, &Frame::function) > 0) {
      fail(CUDA_ERROR_NOT_SUPPORTED, "'{}' is recursive, which is not simulated", function.name);
    }
    if (results.size() != function.results.size() || arguments.size() != function.parameters.size()) {
      fail(CUDA_ERROR_INVALID_PTX, "the call does not match the parameters of '{}'", function.name);
    }
    const RegisterUses uses(function);
    frames_.push_back({&function, emitter_.newLabel(), &uses});
    names_.openScope(true);
    for (size_t i = 0; i < results.size(); ++i) names_.bind(function.results[i].name, results[i]);
    for (size_t i = 0; i < arguments.size(); ++i) names_.bind(function.parameters[i].name, arguments[i]);
    for (size_t index = 0; index < function.body.size(); ++index) translateStatement(function, index);
    names_.closeScope();
    emitter_.place(frames_.back().end, line_);
    frames_.pop_back();
  }

  void translateStatement(const Function& function, size_t index) {
    const Statement& statement = function.body[index];
    line_ = statement.line;
    switch (statement.kind) {
      case Statement::Kind::OpenScope:
        names_.openScope();
        return declareLabels(std::span(function.body).subspan(index + 1));
      case Statement::Kind::CloseScope: return names_.closeScope();
      case Statement::Kind::Declaration: return names_.declare(function.declarations[statement.declaration]);
      case Statement::Kind::Label: return emitter_.place(labelNamed(statement.name), line_);
      case Statement::Kind::BranchTargets: return fillBranchTable(statement);
      case Statement::Kind::Instruction: return translateInstruction(statement);
    }
  }

  /// A label can be used anywhere in its scope, also before it is placed.
  void declareLabels(std::span<const Statement> rest) {
    std::vector<std::vector<uint32_t>>& tables = emitter_.program().branchTables;
    int depth = 0;
    for (const Statement& statement : rest) {
      if (statement.kind == Statement::Kind::OpenScope) ++depth;
      if (statement.kind == Statement::Kind::CloseScope && depth-- == 0) return;
      if (depth > 0) continue;
      if (statement.kind == Statement::Kind::Label) {
        names_.bind(statement.name, {.kind = Symbol::Kind::Label, .value = emitter_.newLabel()});
      } else if (statement.kind == Statement::Kind::BranchTargets) {
        names_.bind(statement.name, {.kind = Symbol::Kind::BranchTargets, .value = tables.size()});
        tables.emplace_back();
      }
    }
  }

  Label labelNamed(std::string_view name) { return names_.lookup(name, Symbol::Kind::Label).value; }

  void fillBranchTable(const Statement& statement) {
    const size_t table = names_.lookup(statement.name, Symbol::Kind::BranchTargets).value;
    for (const Operand& target : statement.operands) {
      emitter_.program().branchTables[table].push_back(labelNamed(target.name));
    }
  }

  static Instruction& emitControl(Decoder& decoder, Control control, uint32_t target = 0, Slot operand = 0) {
    decoder.take("uni");
    Instruction& instruction = decoder.emit(nullptr, {operand});
    instruction.control = control;
    instruction.target = target;
    return instruction;
  }

  void translateInstruction(const Statement& statement) {
    const bool isInCall = frames_.size() > 1;
    Decoder decoder(emitter_, names_, *frames_.back().uses, statement, isInCall);
    const std::string_view opcode = decoder.opcode();
    if (opcode == "bra") {
      emitControl(decoder, Control::Branch, labelNamed(decoder.operand(0).name));
    } else if (opcode == "brx" && decoder.take("idx")) {
      const uint32_t table = names_.lookup(decoder.operand(1).name, Symbol::Kind::BranchTargets).value;
      emitControl(decoder, Control::IndexedBranch, table, decoder.source(0, Type::U32));
    } else if (opcode == "ret" && isInCall) {
      emitControl(decoder, Control::Branch, frames_.back().end);
    } else if (opcode == "ret" || opcode == "exit") {
      emitControl(decoder, Control::Exit);
    } else if (opcode == "call") {
      translateCall(decoder, statement);
    } else {
      if (hasSlowPath(statement)) decoder.emit(count<&KernelCounts::slowPaths>);
      decodeFromTables(decoder);
      if ((opcode == "fma" || opcode == "mad" || opcode == "mul") && !isInteger(decoder.type())) {
        Instruction& last = emitter_.program().code.back();
        (opcode == "mul" ? last.multiplications : last.multiplyAdds) = isPacked(decoder.type()) ? 2 : 1;
      }
    }
    decoder.finish();
  }

  std::vector<Symbol> variablesOf(std::span<const Operand> operands) {
    std::vector<Symbol> symbols;
    for (const Operand& operand : operands) symbols.push_back(names_.lookup(operand.name, Symbol::Kind::Variable));
    return symbols;
  }

  void translateCall(Decoder& decoder, const Statement& statement) {
    decoder.take("uni");
    decoder.emit(count<&KernelCounts::calls>);
    size_t next = 0;
    std::vector<Symbol> results;
    std::vector<Symbol> arguments;
    if (decoder.operand(0).kind == Operand::Kind::List) results = variablesOf(decoder.items(next++));
    const std::string_view name = decoder.operand(next++).name;
    if (next < decoder.operandCount()) arguments = variablesOf(decoder.items(next));

    const Function* callee = emitter_.program().file->findFunction(name);
    if (!callee) {
      if (decodeBuiltinCall(decoder, name, arguments)) return;
      fail(CUDA_ERROR_INVALID_PTX, "unknown call of '{}'", name);
    }
    const Label skip = emitter_.newLabel();
    if (!statement.guard.empty()) emitControl(decoder, Control::Branch, skip).guardFlip ^= kAllLanes;
    inlineFunction(*callee, results, arguments);
    line_ = statement.line;
    emitter_.place(skip, line_);
  }

  Emitter emitter_;
  Names names_;
  std::vector<Frame> frames_;
  uint32_t line_ = 0;
};

}  // namespace

Program translateKernel(const PtxFile& file, const Function& kernel, const GlobalAddresses& globals) {
  return Translator(file, kernel, globals).translate();
}

}  // namespace gpusim
