#include "frontend/onnx/row_indices.h"

#include <algorithm>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

const Axes kEachRow{Axis::of(kBatch)};

Value rowIndex(RowIndex kind, int64_t sortedBy = 0) {
  Value value = Value::of(kEachRow, Integers(1), Type::Integer);
  value.rowIndex = kind;
  value.order.sortedBy = sortedBy;
  return value;
}

bool isSizeOf(const Value& value, char role) {
  return value.rowIndex == RowIndex::None && value.integers() &&
         *value.integers() == Integers{Axis::of(role).wholeSize()};
}

/// Whether it is 0, 1, ..., B - 1.
bool countsRows(const Frame& frame, const Value& value) {
  if (value.rowIndex == RowIndex::Row) return true;
  if (!value.integers() || !frame.batch || value.axes != Axes{{*frame.batch}}) return false;
  int64_t expected = 0;
  return std::ranges::all_of(*value.integers(), [&](const Integer& integer) { return integer == Integer{expected++}; });
}

bool takesAll(const Call& call) {
  if (!call.has(1)) return call.translation.frame().sizeOf(call[0].axes[0]) == call.node.integer("k");
  const std::optional<int64_t> size = call.translation.frame().sizeOf(call[0].axes[0]);
  return isSizeOf(call[1], kBatch) || (size && call[1].uniformNumber() == static_cast<double>(*size));
}

std::optional<Value> gatherByRowIndex(const Call& call) {
  Translation& translation = call.translation;
  const Value &data = call[0], &index = call[1];
  if (data.rowIndex != RowIndex::None) return std::nullopt;
  const size_t at = data.axisAt(call.node.integer("axis", 0));
  const std::string& roles = data.axes[at].roles;
  if (roles == (index.rowIndex == RowIndex::InRowMajor ? "BT" : "TB")) {
    if (index.rowIndex != RowIndex::InRowMajor && index.rowIndex != RowIndex::InStepMajor) return std::nullopt;
    return stepAt(translation, data, index, spliced(data.axes, at, at + 1, kEachRow));
  }
  const bool sorts = index.rowIndex == RowIndex::Sorting;
  if (!sorts && index.rowIndex != RowIndex::Unsorting) return std::nullopt;
  Value rows = translation.conform(data, spliced(data.axes, at, at + 1, kEachRow));
  if (data.axes[at] == Axis()) return std::nullopt;
  if (rows.isComputed() && translation.order.sortedBy != (sorts ? 0 : index.order.sortedBy)) return std::nullopt;
  translation.order.sortedBy = sorts ? index.order.sortedBy : 0;
  return rows;
}

/// Arithmetic towards an index into time and batch merged.
std::optional<Value> towardsMergedIndex(const Call& call, const Value& a, const Value& b) {
  const auto marked = [&](Value value, RowIndex kind) {
    value.rowIndex = kind;
    return value.rank() == 1 && a.rank() <= 1 && b.rank() <= 1 ? std::optional(value) : std::nullopt;
  };
  const bool isStep = a.isComputed() && a.axes == kEachRow && a.type == Type::Integer && a.order == Order();
  if (call.node.op == "Mul") {
    if (a.rowIndex == RowIndex::Row && isSizeOf(b, kTime)) return marked(a, RowIndex::RowStart);
    if (isStep && a.rowIndex == RowIndex::None && isSizeOf(b, kBatch)) return marked(a, RowIndex::StepStart);
  } else if (isStep) {
    if (a.rowIndex == RowIndex::None && b.rowIndex == RowIndex::RowStart) return marked(a, RowIndex::InRowMajor);
    if (a.rowIndex == RowIndex::StepStart && b.rowIndex == RowIndex::Row) return marked(a, RowIndex::InStepMajor);
  }
  return std::nullopt;
}

}  // namespace

Value stepAt(Translation& translation, const Value& data, const Value& index, const Axes& axes) {
  if (!index.isUniform() || hasRole(index.axes, kTime) || translation.order.timeIsFlipped ||
      countOf(axes) != data.count()) {
    fail<Fallback>("it picks more than one step of each sequence");
  }
  needPlainSteps(translation, data);
  if (translation.cell.reads(index.term).round) refuseAcross("picks from", data, *timeAxisOf(data.axes));
  const auto function = translation.functionOf(index);
  Value step = translation.valueOf(slice(translation.cell, translation.termOf(index, {index.count()}), 0, {0, 1}), {});
  if (!function && index.rowIndex == RowIndex::None) {
    step = translation.elementwise(
        {"from_start($0, $1)", Binds::Atom, {"fn from_start(step, count) = where(step < 0, step + count, step)"}},
        {step, frameCount(translation)});
  }
  const Value isChosen =
      withAxes(translation.elementwise({"%0 == %1", Binds::Comparison}, {frameNumbers(translation), step}),
               {Axis::of(kTime), {}});
  const Value steps = withAxes(data, {Axis::of(kTime), {data.count()}});
  Value chosen = overTime(translation, OverTime::Sum, translation.elementwise({"where($0, $1, 0)"}, {isChosen, steps}));
  if (function) {
    const size_t source = *translation.sourceOf(function->argument.term);
    translation.boundary.stepChoices.push_back({source, function->argument.index, function->apply});
  } else {
    // No caller can check this index. Where it names no step, 0 / 0 says so.
    chosen =
        translation.elementwise({"#0 / %1", Binds::Product}, {chosen, overTime(translation, OverTime::Sum, isChosen)});
  }
  return translation.valueOf(chosen.term, axes, data.type);
}

std::optional<Value> rangeOfSequences(const Call& call) {
  const bool counts = call[0].uniformNumber() == 0 && isSizeOf(call[1], kBatch) && call[2].uniformNumber() == 1;
  return counts ? std::optional(rowIndex(RowIndex::Row)) : std::nullopt;
}

std::optional<Values> sortSequences(const Call& call) {
  Order& order = call.translation.order;
  const Value& key = call[0];
  if (key.axes == Axes{Axis()} && takesAll(call)) return Values{key, Value::list({{0}})};
  if (key.axes != kEachRow || !key.isComputed() || !takesAll(call) || order.sortedBy != 0) return std::nullopt;
  order.sortedBy = 2 * int64_t{key.term} + (call.node.integer("largest", 1) != 0 ? 2 : 1);
  return Values{key, rowIndex(RowIndex::Sorting, order.sortedBy)};
}

std::optional<Value> gatherStepOfEachSequence(const Call& call) {
  const size_t at = call[0].axisAt(call.node.integer("axis", 0));
  const Axes axes = spliced(call[0].axes, at, at + 1, {Axis()});
  if (!call[0].axes[at].is(kTime) || !call[1].isComputed() || call[1].axes != axes) return std::nullopt;
  return stepAt(call.translation, call[0], call[1], axes);
}

std::optional<Value> scatterOneSequence(const Call& call) {
  const bool replaces = call[0].axes == Axes{Axis()} && call[1].uniformNumber() == 0 && call[2].axes == call[0].axes &&
                        call.node.text("reduction", "none") == "none";
  return replaces ? std::optional(call[2]) : std::nullopt;
}

std::optional<Values> applyToRowIndex(const Call& call) {
  const std::string& op = call.node.op;
  if (op == "Mul" || op == "Add") {
    if (const auto index = towardsMergedIndex(call, call[0], call[1])) return Values{*index};
    if (const auto index = towardsMergedIndex(call, call[1], call[0])) return Values{*index};
  }
  const auto found =
      std::ranges::find_if(call.operands, [](const auto& value) { return value && value->rowIndex != RowIndex::None; });
  if (found == call.operands.end() || op == "Shape" || op == "Size" || op == "Identity") return std::nullopt;
  if (op == "Cast") {
    const ElementType to = elementTypeOf(call.node.integer("to"));
    if (to.type == Type::Integer && to.format.most >= INT32_MAX) return Values{call[0]};
  } else if (op == "Gather") {
    if (const auto rows = gatherByRowIndex(call)) return Values{*rows};
  } else if (op == "ScatterElements" || op == "Scatter") {
    if (call[1].rowIndex == RowIndex::Sorting && countsRows(call.translation.frame(), call[2]) &&
        call.node.text("reduction", "none") == "none") {
      return Values{rowIndex(RowIndex::Unsorting, call[1].order.sortedBy)};
    }
  } else if (op == "TopK" && call[0].rowIndex == RowIndex::Sorting && takesAll(call) &&
             call.node.integer("largest", 1) == 0) {
    return Values{rowIndex(RowIndex::Row), rowIndex(RowIndex::Unsorting, call[0].order.sortedBy)};
  }
  fail<Fallback>("it computes with {}, which numbers the sequences of the batch; a cell sees one sequence at a time",
                 quote((*found)->name));
}

}  // namespace rnnc::onnx
