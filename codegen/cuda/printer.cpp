#include "codegen/cuda/printer.h"

#include "codegen/cuda/expressions.h"
#include "ir/kernel/kernel.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace rnnc::cuda {
namespace {

// An unnamed value is written where it is used if that is once, or if it is an index no longer than this.
constexpr size_t kLongestRepeated = 36;
constexpr size_t kLongestInline = 90;

/// Whether a name could be a keyword, or a type or macro of the headers that nvcc includes.
bool isReserved(StringRef name) {
  static const llvm::StringSet<> words = [] {
    SmallVector<StringRef> list;
    llvm::SplitString(
        "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
        "compl concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype "
        "default delete do double dynamic_cast else enum explicit export extern false float for friend goto if "
        "inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected "
        "public register reinterpret_cast requires restrict return short signed sizeof static static_assert "
        "static_cast struct switch template this thread_local throw true try typedef typeid typename typeof union "
        "unsigned using virtual void volatile wchar_t while xor xor_eq "
        "errno linux unix stdin stdout stderr math_errhandling float2 float4 uint2 uint4 rnnc shared_memory",
        list);
    return llvm::StringSet<>(llvm::from_range, list);
  }();
  const auto capitals = llvm::count_if(name, llvm::isUpper);
  return words.contains(name) || capitals > 1 || (capitals == 1 && name.size() > 3);
}

class KernelPrinter {
 public:
  KernelPrinter(std::string& out, Prelude& prelude) : out_(out), prelude_(prelude) {}

  LogicalResult print(func::FuncOp kernel) {
    scopes_.emplace_back();
    comment(kernel);
    line(fmt::format("extern \"C\" __global__ void __launch_bounds__({}, 1) {}(",
                     kernel->getAttrOfType<IntegerAttr>(kernel::kThreadsAttribute).getInt(),
                     kernel.getSymName().str()));
    for (BlockArgument argument : kernel.getArguments()) {
      const bool last = argument.getArgNumber() + 1 == kernel.getNumArguments();
      line(fmt::format("    {} {}{}", parameterType(argument), declare(argument, kUnbounded), last ? "" : ","));
    }
    out_.insert(out_.size() - 1, ") {");
    if (!kernel::allIn<kernel::SharedOp>(kernel).empty())
      line("  extern __shared__ __align__(16) char shared_memory[];");
    return printBody(kernel.front());
  }

 private:
  static std::string parameterType(Value argument) {
    auto memory = dyn_cast<MemRefType>(argument.getType());
    if (!memory) return printType(argument.getType());
    const std::string element = printType(memory.getElementType());
    // Never __restrict__. NVRTC turns `c ? a[i] : b[j]` into one load, and sends that through the non-coherent cache
    // when only one of the two may go there. The kernels order their own loads before their stores.
    const bool written = llvm::any_of(argument.getUsers(), llvm::IsaPred<memref::StoreOp, kernel::PostOp>);
    return written ? element + "*" : fmt::format("const {}*", element);
  }

  void line(const std::string& text) { out_ += std::string(2 * (scopes_.size() - 1), ' ') + text + "\n"; }

  void comment(Operation* op) {
    if (auto text = op->getAttrOfType<StringAttr>(kernel::kCommentAttribute)) line("// " + text.str());
  }

  /// Makes a value a variable of the current scope, and returns its name.
  std::string declare(Value value, double bound) {
    const StringRef given = rnn::nameOf(value.getLoc());
    std::string stem = given.empty() ? (value.getType().isIndex() ? "at" : "v") : kernel::identifierOf(given);
    if (isReserved(stem)) stem += "_";
    std::string name = stem;
    auto isTaken = [&] {
      return llvm::any_of(scopes_, [&](const llvm::StringSet<>& scope) { return scope.contains(name); });
    };
    while (isTaken()) name = fmt::format("{}{}{}", stem, stem.ends_with('_') ? "" : "_", ++repeats_[stem] + 1);
    scopes_.back().insert(name);
    expressions_[value] = {name, Binding::Atom, false, bound};
    return name;
  }

  void define(Value value, const Expression& expression) {
    const std::string type = printType(value.getType(), expression.isWide());
    auto named = dyn_cast<NameLoc>(value.getLoc());
    auto source = named ? dyn_cast<FileLineColLoc>(named.getChildLoc()) : nullptr;
    const std::string remark = source ? fmt::format("  // line {}", source.getLine()) : "";
    line(fmt::format("const {} {} = {};{}", type, declare(value, expression.bound), expression.text, remark));
  }

  SmallVector<Expression> takeOperands(Operation* op) {
    return llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      waitingReads_.remove(operand);
      return expressions_.at(operand);
    });
  }

  /// Reads that are still to be used must be made before anything that could change memory.
  void flushReads() {
    for (Value value : waitingReads_.takeVector()) define(value, Expression(expressions_.at(value)));
  }

  void bind(Operation* op, const Expression& expression) {
    const Value value = op->getResult(0);
    const bool once = value.hasOneUse() && expression.text.size() <= kLongestInline &&
                      (!expression.readsMemory || value.user_begin()->getBlock() == op->getBlock());
    const bool cheap =
        !isa<FloatType>(value.getType()) && !expression.readsMemory && expression.text.size() <= kLongestRepeated;
    // All of a warp must reach these together, so they cannot move into a condition.
    const bool collective = isa<kernel::ShuffleOp, kernel::LdmatrixOp>(op);
    const bool unnamed = rnn::nameOf(value.getLoc()).empty();
    if (!isa<arith::ConstantOp>(op) && !(unnamed && !collective && (once || cheap))) return define(value, expression);
    expressions_[value] = expression;
    if (expression.readsMemory) waitingReads_.insert(value);
  }

  LogicalResult printBody(Block& block, const std::string& closing = "}") {
    scopes_.emplace_back();
    for (Operation& op : block) {
      if (failed(printOp(&op))) return failure();
    }
    scopes_.pop_back();
    line(closing);
    return success();
  }

  LogicalResult printOp(Operation* op) {
    const SmallVector<Expression> in = takeOperands(op);
    if (const std::optional<Expression> expression = printExpression(op, in, prelude_)) {
      bind(op, *expression);
      return success();
    }
    flushReads();
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && loop.getNumResults() == 0) return printLoop(loop, in);
    if (auto branch = dyn_cast<scf::IfOp>(op)) return printBranch(branch, in[0]);
    return printStatement(op, in);
  }

  LogicalResult printStatement(Operation* op, ArrayRef<Expression> in) {
    if (isa<memref::StoreOp>(op)) {
      line(fmt::format("{}[{}] = {};", in[1].text, in[2].text, in[0].text));
    } else if (auto local = dyn_cast<memref::AllocaOp>(op)) {
      line(fmt::format("{} {}[{}] = {{}};", printType(local.getType().getElementType()), declare(local, 0),
                       local.getType().getNumElements()));
    } else if (auto shared = dyn_cast<kernel::SharedOp>(op)) {
      const std::string element = printType(shared.getType().getElementType());
      line(fmt::format("{0}* const {1} = ({0}*)(shared_memory + {2});", element, declare(shared, 0),
                       shared.getOffset()));
    } else if (auto mma = dyn_cast<kernel::MmaOp>(op)) {
      line(fmt::format("{}(&{}[{}], {}, {});", prelude_.use("mma_" + stringifyPrecision(mma.getPrecision()).str()),
                       in[0].text, in[1].text, in[2].text, in[3].text));
    } else if (auto barrier = dyn_cast<kernel::BarrierOp>(op)) {
      line(fmt::format("{}();  // {}", functionOf(barrier.getKind()), barrier.getReason().str()));
    } else if (auto view = dyn_cast<kernel::ViewOp>(op)) {
      const std::string element = printType(view.getType().getElementType());
      line(fmt::format("{0}* const {1} = {2}<{0}>({3});", element, declare(view, 0), prelude_.use("global"),
                       in[0].text));
    } else if (isa<kernel::PostOp>(op)) {
      line(fmt::format("{}(&{}[{}], {}, {});", prelude_.use("post"), in[1].text, in[2].text, in[0].text, in[3].text));
    } else if (auto poll = dyn_cast<kernel::PollOp>(op)) {
      line(fmt::format("{}<{}>({}, &{}[{}], {}, {});", prelude_.use("poll"), poll.getStride(), in[0].text, in[1].text,
                       in[2].text, in[3].text, in[4].text));
    } else if (auto meter = dyn_cast<kernel::OpenMeterOp>(op)) {
      line(fmt::format("{}(&{}[{}], {});", prelude_.use("open_meter"), in[0].text, in[1].text, meter.getArrivals()));
    } else if (auto send = dyn_cast<kernel::SendOp>(op)) {
      auto vector = dyn_cast<VectorType>(send.getValue().getType());
      line(fmt::format("{}(&{}[{}], &{}[{}], {}, {});",
                       prelude_.use(fmt::format("send_{}", vector ? 4 * vector.getNumElements() : 4)), in[1].text,
                       in[2].text, in[3].text, in[4].text, in[5].text, in[0].text));
    } else if (isa<kernel::ExpectOp>(op)) {
      line(fmt::format("{}(&{}[{}], {});", prelude_.use("expect"), in[0].text, in[1].text, in[2].text));
    } else if (auto wait = dyn_cast<kernel::AwaitMeterOp>(op)) {
      line(fmt::format("{}(&{}[{}], {});  // {}", prelude_.use("await_meter"), in[0].text, in[1].text, in[2].text,
                       wait.getReason().str()));
    } else if (isa<kernel::EndCopiesOp>(op)) {
      line(prelude_.use("end_copies") + "();");
    } else if (auto await = dyn_cast<kernel::AwaitCopiesOp>(op)) {
      const std::optional<int64_t> pending = await.getPending();
      const std::string function =
          pending ? fmt::format("{}<{}>", prelude_.use("await_older_copies"), *pending) : prelude_.use("await_copies");
      line(fmt::format("{}();  // {}", function, await.getReason().str()));
    } else if (isa<kernel::CopyOp>(op)) {
      line(
          fmt::format("{}(&{}[{}], &{}[{}]);", prelude_.use("copy_4"), in[2].text, in[3].text, in[0].text, in[1].text));
    } else if (isa<scf::YieldOp>(op)) {
      for (auto [result, value] : llvm::zip(op->getParentOp()->getResults(), in)) {
        line(fmt::format("{} = {};", expressions_.at(result).text, value.text));
      }
    } else if (!isa<func::ReturnOp>(op)) {
      return op->emitError("cannot be printed as CUDA");
    }
    return success();
  }

  std::string functionOf(kernel::Sync kind) {
    if (kind == kernel::Sync::Block) return "__syncthreads";
    if (kind == kernel::Sync::Warp) return "__syncwarp";
    return prelude_.use(stringifySync(kind));
  }

  LogicalResult printLoop(scf::ForOp loop, ArrayRef<Expression> in) {
    comment(loop);
    if (loop->hasAttr(kernel::kUnrollAttribute)) line("#pragma unroll");
    const Expression range{.text = {}, .bound = std::max(in[0].bound, in[1].bound) + in[2].bound};
    const std::string counter = declare(loop.getInductionVar(), range.bound);
    line(fmt::format("for ({0} {1} = {2}; {1} < {3}; {4}) {{",
                     printType(loop.getInductionVar().getType(), range.isWide()), counter, in[0].text,
                     in[1].within(Binding::Sum), in[2].text == "1" ? "++" + counter : counter + " += " + in[2].text));
    const LogicalResult result = printBody(*loop.getBody());
    scopes_.back().erase(counter);
    return result;
  }

  LogicalResult printBranch(scf::IfOp branch, const Expression& condition) {
    for (Value result : branch.getResults())
      line(fmt::format("{} {};", printType(result.getType()), declare(result, kUnbounded)));
    line(fmt::format("if ({}) {{", condition.text));
    if (!branch.elseBlock()) return printBody(*branch.thenBlock());
    return success(succeeded(printBody(*branch.thenBlock(), "} else {")) && succeeded(printBody(*branch.elseBlock())));
  }

  std::string& out_;
  Prelude& prelude_;
  std::vector<llvm::StringSet<>> scopes_;
  llvm::StringMap<int> repeats_;
  DenseMap<Value, Expression> expressions_;
  SetVector<Value> waitingReads_;
};

}  // namespace

FailureOr<std::string> printKernels(ModuleOp module) {
  Prelude prelude;
  std::string kernels;
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    if (!function->hasAttr(kernel::kThreadsAttribute)) continue;
    kernels += "\n";
    if (failed(KernelPrinter(kernels, prelude).print(function))) return failure();
  }
  return prelude.text() + kernels;
}

}  // namespace rnnc::cuda
