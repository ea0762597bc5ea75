#include "passes/schedule/jobs.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using rnn::Rate;
using rnn::tensorName;

/// The order of the jobs at one depth. Each side has a rank for either direction.
enum Rank { kConstant, kSequence, kFollowers, kStep = kFollowers + 2, kFeeders, kFirstScan = kFeeders + 2 };

int rankOf(Rate rate, std::optional<Side> side) {
  if (side) return (side->feeds ? kFeeders : kFollowers) + (side->direction == rnn::Direction::Reverse ? 1 : 0);
  return rate == Rate::Constant ? kConstant : rate == Rate::Sequence ? kSequence : kStep;
}

Value yieldedAs(Value result) {
  return result.getDefiningOp<rnn::ScanOp>().getYield().getOperand(cast<OpResult>(result).getResultNumber());
}

/// A name for an unnamed value, from the nearest weights or tensor that it comes from.
std::string originOf(Value value) {
  StringRef suffix = "_derived";
  for (Operation* op = value.getDefiningOp(); op; op = value.getDefiningOp()) {
    if (isa<rnn::InputOp, rnn::ParamOp>(op)) return (tensorName(op) + suffix).str();
    if (isa<rnn::MatmulOp>(op)) suffix = "_product";
    if (op->getNumOperands() == 0 || isa<rnn::ScanOp>(op)) break;
    value = *llvm::max_element(op->getOperands(), [&](Value a, Value b) {
      return !isa<rnn::MatmulOp, rnn::LookupOp>(op) && rnn::rateOf(a) < rnn::rateOf(b);
    });
  }
  return "batched";
}

/// Whether an op reads an initial state's tensor, directly or through views.
bool readsInitial(Operation* op) {
  bool found = false;
  DenseSet<Operation*> seen;
  rnn::visitNeeded(op, [&](Operation* source) {
    found |= isa<rnn::InitialOp>(source);
    return (source == op || isView(source)) && seen.insert(source).second;
  });
  return found;
}

}  // namespace

std::string labelOf(Value value, StringRef fallback) {
  if (value.getDefiningOp<rnn::ScanOp>()) return labelOf(yieldedAs(value), fallback);
  const StringRef name = rnn::nameOf(value.getLoc());
  return (name.empty() ? fallback : name).str();
}

std::optional<JobPlan> JobPlan::make(rnn::ModelOp model, kernel::ProgramOp program, bool forGpu) {
  JobPlan plan(program, Placement(model, forGpu));
  if (!forGpu) plan.homes_ = LineHomes(model, plan.placement_);
  for (auto [slot, tensor] : llvm::enumerate(rnn::tensorsOf(model))) plan.slots_[tensor] = slot;
  for (Operation& op : *model.getBody()) {
    if (isa<rnn::StateOp>(op)) {
      op.emitError("is in no scan: run batch-time or form-scans first");
      return std::nullopt;
    }
    isa<rnn::ScanOp>(op) ? plan.placeScan(cast<rnn::ScanOp>(op)) : plan.place(&op);
  }
  // Outputs come first, so that a value that is also read again needs no second array.
  for (rnn::OutputOp output : model.getOps<rnn::OutputOp>()) plan.addOutput(output);
  for (Operation& op : *model.getBody()) {
    if (rnn::addsToGradient(&op)) plan.addAddition(&op);
    if (lineOf(&op)) plan.placeLine(&op);
    if (regroups(&op)) plan.wholeOf(op.getOperand(0));
    if (auto scan = dyn_cast<rnn::ScanOp>(op)) plan.addStarts(scan);
    if (auto final = dyn_cast<rnn::FinalOp>(op)) plan.addFinal(final);
  }
  for (auto [value, reader] : plan.copied_) plan.require(value, reader);
  for (Operation& op : *model.getBody()) {
    if (const Job* owner = plan.owners_.lookup(&op); owner && !lineOf(&op)) {
      for (Value input : inputsOf(&op)) plan.require(input, owner);
    }
  }
  return plan;
}

SmallVector<const Job*> JobPlan::jobs() const {
  SmallVector<const Job*> jobs;
  for (const auto& [key, job] : jobs_) {
    if (!job.stores.empty() || !job.states.empty() || !job.additions.empty() || !job.shifts.empty())
      jobs.push_back(&job);
  }
  return jobs;
}

kernel::ArrayOp JobPlan::arrayOf(Value value, const Job& reader) const {
  return owners_.lookup(value.getDefiningOp()) == &reader ? nullptr : arrays_.lookup(value);
}

std::pair<kernel::ArrayOp, kernel::Start> JobPlan::arrayOf(rnn::PartOp part) const {
  const auto [whole, offset] = beforeSlices(part.getInput());
  return {wholes_.at(whole),
          {offset, rnn::widthOf(part), part->getParentOfType<rnn::ScanOp>().getGroups() / part.getParts()}};
}

Job& JobPlan::mapAt(int depth, Rate rate, int64_t period, std::optional<Side> side) {
  Job& job = jobs_[{depth, rankOf(rate, side), period}];
  job.rate = rate;
  job.period = period;
  if (side) job.serves = side->direction;
  return job;
}

Job& JobPlan::mapFor(Operation* op, Rate rate) {
  return mapAt(placement_.depthOf(op), rate, rnn::periodOf(op->getResults()), placement_.sideOf(op));
}

void JobPlan::place(Operation* op) {
  if (op->getNumResults() != 1 || homes_.isNeedless(op)) return;
  const Value result = op->getResult(0);
  if (isWork(op)) owners_[op] = &mapFor(op, rnn::rateOf(result));
  if (const std::optional<Line> line = lineOf(op)) {
    // Each line in a tensor has an array for it, so that their jobs need not wait for each other.
    const std::optional<LineHomes::Home> home = homes_.homeOf(*line);
    const Line owner = home ? home->owner : *line;
    Operation* tensor = home ? home->tensor : nullptr;
    const Value whole = tensor ? tensor->getResult(0) : std::get<1>(owner);
    kernel::ArrayOp array = shifts_[owner].line;
    if (!array) shifts_[owner].line = array = addArray(whole, labelOf(whole, "line"), Rate::Sequence, tensor);
    shifts_[*line].line = array;
    if (home) shifts_[*line].layout = home->layout;
    if (isa<rnn::BacklogOp>(op)) arrays_[result] = array;
  }
  if (isa<rnn::PickOp, rnn::DelayOp>(op)) owners_[op] = &mapFor(op, Rate::Step);
  if (auto elements = dyn_cast<rnn::ElementsOp>(op)) {
    Operation* param = elements.getMatrix().getDefiningOp();
    arrays_[result] = addArray(result, tensorName(param), Rate::Constant, param);
  }
  if (!slots_.contains(op)) return;
  const bool isTable = llvm::any_of(result.getUsers(), llvm::IsaPred<rnn::LookupOp>);
  if (!isa<rnn::MatrixType>(result.getType()) || isTable) {
    arrays_[result] = addArray(result, tensorName(op), rnn::rateOf(result), op);
  }
  if (isa<rnn::InitialOp>(op)) returned_[tensorName(op)] = arrays_[result];
}

void JobPlan::placeScan(rnn::ScanOp scan) {
  Job& job = jobs_[{placement_.depthOf(scan), kFirstScan + static_cast<int>(jobs_.size()), 1}];
  job.period = rnn::periodOf(scan.getBody()->getArguments());
  job.rate = scan.getAlong() ? rnn::rateOf(scan.getBody()->getArgument(0)) : Rate::Step;
  job.scan = scan;
  owners_[scan] = &job;
  if (scan.getAlong()) return;
  for (auto [initial, final] : llvm::zip(scan.getInitials(), scan.getFinals())) {
    auto source = initial.getDefiningOp<rnn::InitialOp>();
    auto returnsIt = [&](Operation* user) { return isa<rnn::FinalOp>(user) && tensorName(user) == source.getTensor(); };
    const bool isInPlace =
        source && initial.hasOneUse() && !final.use_empty() && llvm::all_of(final.getUsers(), returnsIt);
    if (isInPlace) returned_.erase(source.getTensor());
    if (isInPlace || rnn::isCheckpoint(initial)) {
      job.states.push_back(arrays_.at(initial));
      continue;
    }
    job.states.push_back(arrays_[final] = addArray(final, labelOf(final, "total"), Rate::Sequence, nullptr));
    copyInto(job.states.back(), initial, mapAt(placement_.depthOf(initial), Rate::Sequence));
  }
}

void JobPlan::addStarts(rnn::ScanOp scan) {
  for (rnn::PartOp part : scan.getOps<rnn::PartOp>()) {
    if (isa<rnn::VecType>(part.getType()) && !regroups(part.getInput().getDefiningOp()))
      wholeOf(beforeSlices(part.getInput()).first);
  }
  if (!scan.getAlong()) return;
  for (const Value initial : scan.getInitials()) owners_.at(scan)->states.push_back(wholeOf(initial));
}

void JobPlan::placeLine(Operation* op) {
  const auto [direction, start, input] = *lineOf(op);
  Shift& shift = shifts_[*lineOf(op)];
  if (shift.input) return;
  shift.input = wholeOf(input);
  const std::optional<LineHomes::Home> home = homes_.homeOf(*lineOf(op));
  if (home && home->owner != *lineOf(op)) return;
  if (!home) copyInto(shift.line, start, mapAt(placement_.depthOf(start), Rate::Sequence));
  Job& job = mapFor(op, Rate::Step);
  job.serves = static_cast<rnn::Direction>(direction);
  job.shifts.push_back(shift);
}

// A state's tensor holds its initial value until the last job.
void JobPlan::addFinal(rnn::FinalOp final) {
  const kernel::ArrayOp tensor = returned_.lookup(final.getTensor());
  const Value value = final.getValue();
  if (!tensor || arrays_.lookup(value) == tensor || homes_.isNeedless(final)) return;
  Operation* op = value.getDefiningOp();
  Job& last = mapAt(INT_MAX / 2, Rate::Sequence);
  if (!readsInitial(op) || isa<rnn::ScanOp, rnn::BacklogOp>(op)) {
    if (isWork(op) && value.hasOneUse()) owners_[op] = &last;
    return copyInto(tensor, value, last);
  }
  const kernel::ArrayOp copy = addArray(value, final.getTensor(), Rate::Sequence, nullptr);
  copyInto(copy, value, mapAt(placement_.depthOf(value), Rate::Sequence));
  // A value of its own stands for the copy, since no other reader may find it there.
  OpBuilder builder(final);
  const Value copied = rnn::ApplyOp::create(builder, final.getLoc(), rnn::Function::StopGrad, value);
  arrays_[copied] = copy;
  last.stores.push_back({copied, tensor});
}

void JobPlan::addOutput(rnn::OutputOp output) {
  const Value value = output.getValue();
  const Rate rate = std::max(rnn::rateOf(value), Rate::Sequence);
  kernel::ArrayOp array = addArray(value, output.getTensor(), rate, output);
  if (output.getPeriod()) {
    return owners_.at(value.getDefiningOp())->stores.push_back({yieldedAs(value), array, output.getEnd()});
  }
  if (rate == Rate::Step) zeroPadded_.insert(array);
  // Other readers of the value need floats.
  if (output.getToken()) return copyInto(array, value, mapAt(placement_.depthOf(value), rate));
  if (owners_.contains(value.getDefiningOp()) && !arrays_.contains(value) && rate == rnn::rateOf(value)) {
    return storeIn(value, array);
  }
  if (!letScansWrite(value, array))
    copyInto(array, value, mapAt(placement_.depthOf(value), rate, rnn::periodOf(value)));
}

// A map that joined two directions would need both for all of T.
bool JobPlan::letScansWrite(Value value, kernel::ArrayOp array) {
  auto concat = value.getDefiningOp<rnn::ConcatOp>();
  auto leavesScan = [](Value part) { return part.getDefiningOp<rnn::ScanOp>() && rnn::rateOf(part) == Rate::Step; };
  if (!placement_.hasSides() || !concat || !llvm::all_of(concat.getInputs(), leavesScan)) return false;
  int64_t column = 0;
  for (Value part : concat.getInputs()) {
    owners_.at(part.getDefiningOp())->stores.push_back({yieldedAs(part), array, std::nullopt, column});
    column += rnn::widthOf(part);
  }
  return true;
}

void JobPlan::addAddition(Operation* op) {
  Job& job = mapFor(op, rnn::fastestRate(op->getOperands()));
  if (isa<rnn::AddOuterOp>(op)) {
    owners_[op] = &job;
    return job.additions.push_back({op});
  }
  Addition addition{op, rowsOf(op->getOperand(1), job)};
  if (auto entry = dyn_cast<rnn::AddEntryOp>(op)) {
    const Value token = entry.getToken();
    addition.tokens = token.getDefiningOp<rnn::InputOp>() ? arrays_.at(token) : rowsOf(token, job);
  }
  job.additions.push_back(addition);
}

kernel::ArrayOp JobPlan::rowsOf(Value value, Job& job) {
  kernel::ArrayOp& rows = terms_[value];
  if (!rows) {
    const bool isStored = owners_.contains(value.getDefiningOp());
    if (isStored) require(value, nullptr);
    rows = isStored ? arrays_.at(value) : addArray(value, labelOf(value, "terms"), job.rate, nullptr);
    if (!isStored) copyInto(rows, value, job);
    if (job.rate == Rate::Step) zeroPadded_.insert(rows);
  }
  return rows;
}

kernel::ArrayOp JobPlan::wholeOf(Value value) {
  kernel::ArrayOp& array = wholes_[value];
  if (!array && owners_.contains(value.getDefiningOp())) require(value, nullptr);
  if (!array) array = arrays_.lookup(value);
  if (!array || array.getToken()) {
    array = addArray(value, labelOf(value, originOf(value)), rnn::rateOf(value), nullptr);
    copyInto(array, value, mapAt(placement_.depthOf(value), rnn::rateOf(value), rnn::periodOf(value)));
  }
  return array;
}

void JobPlan::copyInto(kernel::ArrayOp array, Value value, Job& copier) {
  copier.stores.push_back({value, array});
  copied_.emplace_back(value, &copier);
}

void JobPlan::require(Value wanted, const Job* reader) {
  for (SmallVector<Value> pending{wanted}; !pending.empty();) {
    const Value value = pending.pop_back_val();
    if (!required_.insert({value, reader}).second) continue;
    Operation* op = value.getDefiningOp();
    if (isView(op) && !regroups(op)) {
      llvm::append_range(pending, llvm::reverse(op->getOperands()));
    } else if (owners_.contains(op) && owners_.at(op) != reader && !arrays_.contains(value)) {
      storeIn(value, addArray(value, labelOf(value, originOf(value)), rnn::rateOf(value), nullptr));
    }
  }
}

void JobPlan::storeIn(Value value, kernel::ArrayOp array) {
  arrays_[value] = array;
  Operation* op = value.getDefiningOp();
  Job& owner = *owners_.at(op);
  if (isa<rnn::ScanOp>(op)) {
    owner.stores.push_back({yieldedAs(value), array});
  } else if (auto pick = dyn_cast<rnn::PickOp>(op)) {
    // An empty sequence keeps these zeros.
    OpBuilder builder(op);
    mapAt(0, Rate::Sequence).stores.push_back({rnn::ConstantOp::create(builder, op->getLoc(), APFloat(0.0)), array});
    owner.stores.push_back({pick.getInput(), array, pick.getEnd()});
  } else {
    owner.stores.push_back({value, array});
  }
}

kernel::ArrayOp JobPlan::addArray(Value value, StringRef label, Rate rate, Operation* tensor) {
  auto builder = OpBuilder::atBlockEnd(program_.getBody());
  const bool isGradient = isa<rnn::GradientType>(value.getType());
  auto table = isGradient ? rnn::matrixOf(value) : dyn_cast<rnn::MatrixType>(value.getType());
  const bool isToken = tensor && rnn::holdsTokens(tensor);
  const int64_t width = table ? table.getColumns() : isa<rnn::TokenType>(value.getType()) ? 1 : rnn::widthOf(value);
  int64_t period = TypeSwitch<Operation*, int64_t>(tensor ? tensor : program_)
                       .Case<rnn::InputOp, rnn::OutputOp>([](auto op) { return op.getPeriod(); })
                       .Default(int64_t{0});
  if (rnn::periodOf(value) > 1) period = rnn::periodOf(value);
  return kernel::ArrayOp::create(builder, value.getLoc(), label, width, rate,
                                 tensor ? builder.getI64IntegerAttr(slotOf(tensor)) : nullptr, isToken,
                                 table ? builder.getI64IntegerAttr(table.getBlocks() * table.getRows()) : nullptr,
                                 isGradient, period, false, nullptr);
}

}  // namespace rnnc::schedule
