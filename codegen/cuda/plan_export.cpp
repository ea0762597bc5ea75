#include "codegen/cuda/plan_export.h"

#include "ir/kernel/kernel.h"

using namespace mlir;

namespace rnnc::cuda {
namespace {

using plan::Operator;

std::optional<Operator> operatorOf(Operation* op) {
  return TypeSwitch<Operation*, std::optional<Operator>>(op)
      .Case([](arith::AddIOp) { return Operator::Add; })
      .Case([](arith::SubIOp) { return Operator::Sub; })
      .Case([](arith::MulIOp) { return Operator::Mul; })
      .Case([](arith::DivUIOp) { return Operator::Div; })
      .Case([](arith::RemUIOp) { return Operator::Rem; })
      .Case([](arith::MinSIOp) { return Operator::Min; })
      .Case([](arith::MaxSIOp) { return Operator::Max; })
      .Default([](Operation*) { return std::nullopt; });
}

class RoutineExporter {
 public:
  explicit RoutineExporter(const SymbolTable& symbols) : symbols_(symbols) {}

  LogicalResult exportRoutine(StringRef name, plan::Routine& routine) {
    static constexpr const char* kNames[] = {"steps", "batch", "lengths", "packed", "scratch"};
    auto function = symbols_.lookup<func::FuncOp>(name);
    for (BlockArgument argument : function.getArguments()) {
      const unsigned number = argument.getArgNumber();
      operands_[argument] =
          number < kernel::kTensors ? kNames[number] : fmt::format("tensor{}", number - kernel::kTensors);
    }
    return exportBlock(function.front(), routine);
  }

 private:
  std::string variableFor(Value value) {
    const StringRef given = rnn::nameOf(value.getLoc());
    std::string name = fmt::format("{}{}", given.empty() ? "v" : given.str(), variables_++);
    operands_[value] = name;
    return name;
  }

  plan::Launch exportLaunch(kernel::LaunchOp op) {
    Operation* callee = symbols_.lookup(op.getKernel());
    auto number = [&](StringRef name) { return static_cast<int>(callee->getAttrOfType<IntegerAttr>(name).getInt()); };
    plan::Launch launch{op.getKernel().str(),
                        operands_.at(op.getBlocks()),
                        number(kernel::kThreadsAttribute),
                        number(kernel::kSharedBytesAttribute),
                        {}};
    if (callee->hasAttr(kernel::kClusterAttribute)) launch.cluster = number(kernel::kClusterAttribute);
    launch.cooperative = callee->hasAttr(kernel::kCooperativeAttribute);
    for (Value argument : op.getArguments()) launch.arguments.push_back(operands_.at(argument));
    return launch;
  }

  plan::Gemm exportGemm(kernel::GemmOp op) {
    auto matrix = [&](Value address, size_t i) {
      return plan::Matrix{operands_.at(address), op.getPitches()[i], op.getStrides()[i]};
    };
    return {static_cast<Precision>(op.getPrecision()),
            operands_.at(op.getRows()),
            op.getUnits(),
            op.getDepth(),
            op.getCount(),
            matrix(op.getInput(), 0),
            matrix(op.getWeights(), 1),
            matrix(op.getOutput(), 2),
            op.getOuter()};
  }

  LogicalResult exportBlock(Block& block, plan::Routine& routine) {
    for (Operation& op : block) {
      auto operand = [&](unsigned i) { return operands_.at(op.getOperand(i)); };
      if (auto constant = dyn_cast<arith::ConstantIndexOp>(op)) {
        operands_[constant] = constant.value();
      } else if (const std::optional<Operator> kind = operatorOf(&op)) {
        routine.emplace_back(plan::Compute{variableFor(op.getResult(0)), *kind, operand(0), operand(1)});
      } else if (auto launch = dyn_cast<kernel::LaunchOp>(op)) {
        routine.emplace_back(exportLaunch(launch));
      } else if (isa<kernel::MultiprocessorsOp>(op)) {
        operands_[op.getResult(0)] = "multiprocessors";
      } else if (isa<kernel::ClearOp>(op)) {
        routine.emplace_back(plan::Clear{operand(0), operand(1)});
      } else if (auto gemm = dyn_cast<kernel::GemmOp>(op)) {
        routine.emplace_back(exportGemm(gemm));
      } else if (auto stream = dyn_cast<kernel::UseStreamOp>(op)) {
        routine.emplace_back(plan::UseStream{static_cast<int>(stream.getNumber())});
      } else if (auto record = dyn_cast<kernel::RecordOp>(op)) {
        routine.emplace_back(plan::Record{static_cast<int>(record.getEvent())});
      } else if (auto wait = dyn_cast<kernel::WaitOp>(op)) {
        routine.emplace_back(plan::Wait{static_cast<int>(wait.getEvent())});
      } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
        plan::Loop exported{variableFor(loop.getInductionVar()), operand(0), operand(1), operand(2), {}};
        if (auto turns = loop->getAttrOfType<IntegerAttr>(kernel::kReplayAttribute)) exported.replay = turns.getInt();
        if (failed(exportBlock(*loop.getBody(), exported.body))) return failure();
        routine.emplace_back(std::move(exported));
      } else if (isa<func::ReturnOp>(op) && op.getNumOperands() > 0) {
        routine.emplace_back(plan::Compute{"scratch_bytes", Operator::Add, operand(0), 0});
        if (op.getNumOperands() > 1) routine.emplace_back(plan::Compute{"overlaps", Operator::Add, operand(1), 0});
      } else if (!isa<func::ReturnOp, scf::YieldOp>(op)) {
        return op.emitError("cannot be part of a plan");
      }
    }
    return success();
  }

  const SymbolTable& symbols_;
  DenseMap<Value, plan::Operand> operands_;
  int variables_ = 0;
};

}  // namespace

LogicalResult exportPlan(ModuleOp module, bool backward, plan::Plan& plan) {
  const SymbolTable symbols(module);
  for (kernel::VariantOp op : module.getOps<kernel::VariantOp>()) {
    if (op.getBackward() != backward) continue;
    plan::Packing& packing = plan.packings.emplace_back();
    plan::Variant& variant = plan.variants.emplace_back();
    variant.schedule = op.getSchedule().str();
    const auto namesakes =
        llvm::count_if(plan.variants, [&](const auto& other) { return other.schedule == variant.schedule; });
    variant.packing = packing.name = variant.schedule + (namesakes > 1 ? std::to_string(namesakes) : "");
    variant.minMultiprocessors = static_cast<int>(op.getMinMultiprocessors());
    packing.bytes = op.getPackedBytes();
    variant.minArch = static_cast<int>(op.getMinArch());
    variant.sharedBytes = static_cast<int>(op.getSharedBytes());
    variant.maxBatch = op.getMaxBatch().value_or(variant.maxBatch);
    const ArrayRef<int64_t> gaps = op.getExceptBatches().value_or(ArrayRef<int64_t>());
    for (size_t i = 0; i + 1 < gaps.size(); i += 2) variant.exceptBatches.push_back({gaps[i], gaps[i + 1]});
    for (auto [name, routine] : {std::pair(op.getPrepare(), &packing.prepare),
                                 std::pair(op.getMeasure(), &variant.measure), std::pair(op.getRun(), &variant.run)}) {
      if (failed(RoutineExporter(symbols).exportRoutine(name, *routine))) return failure();
    }
  }
  return success();
}

}  // namespace rnnc::cuda
