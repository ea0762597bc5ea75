#include "runtime/core/plan_interpreter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/programs.h"
#include "support/text.h"

namespace rnnc::plan {
namespace {

/// Where the variables that exist from the start are.
enum : size_t { kSteps, kBatch, kLengths, kPacked, kScratch, kMultiprocessors, kFirstTensor };

int64_t compute(const Compute& step, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflowed = false;
  switch (step.op) {
    case Operator::Add: overflowed = __builtin_add_overflow(left, right, &result); break;
    case Operator::Sub: overflowed = __builtin_sub_overflow(left, right, &result); break;
    case Operator::Mul: overflowed = __builtin_mul_overflow(left, right, &result); break;
    case Operator::Div:
    case Operator::Rem:
      if (right == 0) fail("the launch plan divides by zero for {}", quote(step.result));
      overflowed = right == -1 && left == std::numeric_limits<int64_t>::min();
      if (!overflowed) result = step.op == Operator::Div ? left / right : left % right;
      break;
    case Operator::Min: return std::min(left, right);
    case Operator::Max: return std::max(left, right);
  }
  if (overflowed) fail("the call is too large: {} in the launch plan overflows 64 bits", quote(step.result));
  return result;
}

bool hasWork(int64_t count, std::string_view unit) {
  if (count < 0) fail("the launch plan asks for {} {}", count, unit);
  return count > 0;
}

}  // namespace

class ResolvedRoutine::Resolver {
 public:
  Resolver(ResolvedRoutine& routine, Kind kind, const Signature& signature, std::vector<std::string>& kernels)
      : routine_(routine), kind_(kind), kernels_(kernels) {
    routine_.initialValues_.resize(kFirstTensor + signature.tensors.size());
    if (kind != Kind::Prepare) scope_.insert({{"steps", kSteps}, {"batch", kBatch}});
    if (kind == Kind::Measure) return;
    scope_["packed"] = kPacked;
    if (kind == Kind::Run)
      scope_.insert({{"lengths", kLengths}, {"scratch", kScratch}, {"multiprocessors", kMultiprocessors}});
    for (size_t i = 0; i < signature.tensors.size(); ++i) {
      if (kind == Kind::Run || signature.tensors[i].role == Role::Param) {
        scope_[fmt::format("tensor{}", i)] = kFirstTensor + i;
      }
    }
  }

  std::vector<Instruction> resolve(const Routine& steps) {
    std::vector<Instruction> instructions;
    instructions.reserve(steps.size());
    for (const Step& step : steps) {
      if (kind_ == Kind::Measure && !std::holds_alternative<Compute>(step)) fail("\"measure\" may only compute");
      instructions.push_back(std::visit([&](const auto& concrete) { return resolve(concrete, &step); }, step));
    }
    return instructions;
  }

  size_t read(const Operand& operand) {
    if (const auto* number = std::get_if<int64_t>(&operand)) return addValue(*number);
    const auto& name = std::get<std::string>(operand);
    const auto found = scope_.find(name);
    if (found == scope_.end()) fail("the variable {} is not defined", quote(name));
    return found->second;
  }

  size_t readOr(const std::string& name, int64_t absent) { return scope_.contains(name) ? read(name) : read(absent); }

 private:
  Instruction resolve(const Compute& step, const Step* source) {
    const size_t left = read(step.left), right = read(step.right);
    return {source, {define(step.result), left, right}};
  }

  Instruction resolve(const Launch& step, const Step* source) {
    const size_t kernel = std::ranges::find(kernels_, step.kernel) - kernels_.begin();
    if (kernel == kernels_.size()) kernels_.push_back(step.kernel);
    routine_.kernelUses_.push_back({kernel, &step});
    Instruction instruction{source, {read(step.blocks)}, kernel};
    for (const Operand& argument : step.arguments) instruction.operands.push_back(read(argument));
    return instruction;
  }

  Instruction resolve(const Clear& step, const Step* source) {
    return {source, {read(step.address), read(step.bytes)}};
  }

  Instruction resolve(const Gemm& step, const Step* source) {
    routine_.hasProducts_ = true;
    return {source, {read(step.rows), read(step.input.address), read(step.weights.address), read(step.result.address)}};
  }

  Instruction resolve(const UseStream& step, const Step* source) {
    return ofStreams(source, step.number, routine_.streamCount_);
  }

  Instruction resolve(const Record& step, const Step* source) {
    return ofStreams(source, step.event, routine_.eventCount_);
  }

  Instruction resolve(const Wait& step, const Step* source) {
    return ofStreams(source, step.event, routine_.eventCount_);
  }

  Instruction ofStreams(const Step* source, int number, int& count) const {
    if (kind_ != Kind::Run || inReplay_) fail(R"(streams and events are only for "run", outside loops with "replay")");
    count = std::max(count, number + 1);
    return {source, {}};
  }

  Instruction resolve(const Loop& step, const Step* source) {
    const size_t begin = read(step.begin), end = read(step.end), stride = read(step.step);
    auto outerScope = scope_;
    Instruction instruction{source, {define(step.counter), begin, end, stride}};
    if (step.replay > 0) instruction.index = routine_.replayCount_++;
    const bool wasInReplay = std::exchange(inReplay_, inReplay_ || step.replay > 0);
    instruction.body = resolve(step.body);
    inReplay_ = wasInReplay;
    scope_ = std::move(outerScope);
    return instruction;
  }

  size_t define(const std::string& name) {
    if (scope_.contains(name)) fail("the variable {} is defined twice", quote(name));
    return scope_[name] = addValue(0);
  }

  size_t addValue(int64_t value) {
    routine_.initialValues_.push_back(value);
    return routine_.initialValues_.size() - 1;
  }

  ResolvedRoutine& routine_;
  Kind kind_;
  std::vector<std::string>& kernels_;
  std::map<std::string, size_t> scope_;
  bool inReplay_ = false;
};

/// Each thread keeps one, so that a warm call allocates nothing.
class ResolvedRoutine::Evaluator {
 public:
  static Evaluator& start(const ResolvedRoutine& routine, int64_t steps, int64_t batch) {
    thread_local Evaluator evaluator;
    evaluator.values_ = routine.initialValues_;
    evaluator.values_[kSteps] = steps;
    evaluator.values_[kBatch] = batch;
    return evaluator;
  }

  int64_t value(size_t index) const { return values_[index]; }
  void set(size_t index, int64_t value) { values_[index] = value; }
  void setAddress(size_t index, const void* address) { values_[index] = reinterpret_cast<int64_t>(address); }

  /// `sink` is null for a Measure routine, which needs none.
  void evaluate(const std::vector<Instruction>& instructions, Sink* sink) {
    for (const Instruction& instruction : instructions) {
      const auto operand = [&](size_t i) -> int64_t& { return values_[instruction.operands[i]]; };
      if (const auto* arithmetic = std::get_if<Compute>(instruction.step)) {
        operand(0) = compute(*arithmetic, operand(1), operand(2));
      } else if (const auto* launch = std::get_if<Launch>(instruction.step)) {
        arguments_.clear();
        for (size_t i = 1; i < instruction.operands.size(); ++i) arguments_.push_back(&operand(i));
        if (!hasWork(operand(0), "blocks")) continue;
        if (operand(0) % launch->cluster != 0) {
          fail("the launch plan asks for {} blocks of {} in clusters of {}", operand(0), quote(launch->kernel),
               launch->cluster);
        }
        sink->launch(*launch, instruction.index, operand(0), arguments_);
      } else if (const auto* gemm = std::get_if<Gemm>(instruction.step)) {
        if (hasWork(operand(0), "rows")) sink->gemm(*gemm, operand(0), operand(1), operand(2), operand(3));
      } else if (std::holds_alternative<Clear>(*instruction.step)) {
        if (!hasWork(operand(1), "bytes to be cleared")) continue;
        if (operand(0) % 4 != 0 || operand(1) % 4 != 0) fail("the launch plan clears part of a 4-byte word");
        sink->clear(operand(0), operand(1));
      } else if (const auto* stream = std::get_if<UseStream>(instruction.step)) {
        sink->useStream(stream->number);
      } else if (const auto* record = std::get_if<Record>(instruction.step)) {
        sink->record(record->event);
      } else if (const auto* wait = std::get_if<Wait>(instruction.step)) {
        sink->wait(wait->event);
      } else {
        const PendingLoop loop(*this, instruction);
        if (loop.runsExactly(std::get<Loop>(*instruction.step).replay)) {
          sink->replay(loop);
        } else {
          loop.evaluate(*sink);
        }
      }
    }
  }

 private:
  class PendingLoop final : public Replay {
   public:
    PendingLoop(Evaluator& evaluator, const Instruction& loop)
        : evaluator_(evaluator), loop_(loop), begin_(operand(1)), end_(operand(2)), step_(operand(3)) {
      if (begin_ < end_ && step_ <= 0) fail("a loop of the launch plan has step {}", step_);
    }

    bool runsExactly(uint64_t times) const {
      return begin_ < end_ && (static_cast<uint64_t>(end_) - begin_ - 1) / step_ + 1 == times;
    }

    size_t index() const override { return loop_.index; }

    void evaluate(Sink& sink) const override {
      int64_t& counter = operand(0);
      for (counter = begin_; counter < end_;) {
        evaluator_.evaluate(loop_.body, &sink);
        if (__builtin_add_overflow(counter, step_, &counter)) break;
      }
    }

   private:
    int64_t& operand(size_t i) const { return evaluator_.values_[loop_.operands[i]]; }

    Evaluator& evaluator_;
    const Instruction& loop_;
    int64_t begin_, end_, step_;
  };

  std::vector<int64_t> values_;
  std::vector<void*> arguments_;
};

ResolvedRoutine::ResolvedRoutine(const Routine& routine, Kind kind, const Signature& signature,
                                 std::vector<std::string>& kernels)
    : tensorCount_(signature.tensors.size()) {
  Resolver resolver(*this, kind, signature, kernels);
  instructions_ = resolver.resolve(routine);
  if (kind != Kind::Measure) return;
  scratchBytes_ = resolver.read("scratch_bytes");
  overlaps_ = resolver.readOr("overlaps", 0);
}

ResolvedRoutine::Measures ResolvedRoutine::measure(int64_t steps, int64_t batch) const {
  Evaluator& evaluator = Evaluator::start(*this, steps, batch);
  evaluator.evaluate(instructions_, nullptr);
  const int64_t bytes = evaluator.value(scratchBytes_);
  return {hasWork(bytes, "bytes of scratch memory") ? bytes : 0, evaluator.value(overlaps_) != 0};
}

void ResolvedRoutine::execute(const Call& call, const void* packed, void* scratch, int multiprocessors,
                              Sink& sink) const {
  Evaluator& evaluator = Evaluator::start(*this, call.steps, call.batch);
  evaluator.set(kMultiprocessors, multiprocessors);
  evaluator.setAddress(kLengths, call.lengths);
  evaluator.setAddress(kPacked, packed);
  evaluator.setAddress(kScratch, scratch);
  for (size_t i = 0; i < tensorCount_; ++i) evaluator.setAddress(kFirstTensor + i, call.tensors[i]);
  evaluator.evaluate(instructions_, &sink);
}

ResolvedPlan resolve(const Plan& plan) {
  using Kind = ResolvedRoutine::Kind;
  ResolvedPlan resolved;
  for (const Packing& packing : plan.packings) {
    resolved.prepares.emplace_back(packing.prepare, Kind::Prepare, plan.signature, resolved.kernels);
  }
  for (const Variant& variant : plan.variants) {
    const size_t packing = std::ranges::find(plan.packings, variant.packing, &Packing::name) - plan.packings.begin();
    if (packing == plan.packings.size()) fail("the packing {} is not defined", quote(variant.packing));
    resolved.variants.push_back({packing,
                                 {variant.measure, Kind::Measure, plan.signature, resolved.kernels},
                                 {variant.run, Kind::Run, plan.signature, resolved.kernels}});
  }
  return resolved;
}

}  // namespace rnnc::plan

int64_t rnnc::scratchBytes(const plan::Variant& variant, int64_t steps, int64_t batch) {
  std::vector<std::string> kernels;
  return plan::ResolvedRoutine(variant.measure, plan::ResolvedRoutine::Kind::Measure, {}, kernels)
      .measure(steps, batch)
      .scratchBytes;
}
