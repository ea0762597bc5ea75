// Besides tables, exporters index for two idioms. pack_padded_sequence sorts the batch by length and later sorts it
// back, which a cell need not do at all. y[arange(B), lengths - 1] picks one step of each sequence.
#include <algorithm>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

using OverTime = Translation::OverTime;

const Axes kEachRow{Axis::of(kBatch)};

Value rowIndex(RowIndex kind, int64_t sortedBy = 0) {
  Value value = Value::of(kEachRow, Integers(1), Type::Integer);
  value.rowIndex = kind;
  value.order.sortedBy = sortedBy;
  return value;
}

bool isSizeOf(const Value& value, char role) {
  return value.rowIndex == RowIndex::None && value.integers() &&
         *value.integers() == Integers{Integer::sizeOf(Axis::of(role))};
}

/// Whether it is 0, 1, ..., B - 1.
bool countsRows(const Frame& frame, const Value& value) {
  if (value.rowIndex == RowIndex::Row) return true;
  if (!value.integers() || !frame.batch || value.axes != Axes{{*frame.batch}}) return false;
  int64_t expected = 0;
  return std::ranges::all_of(*value.integers(), [&](const Integer& integer) { return integer == Integer{expected++}; });
}

/// `value.axes`, with `inner` in place of one.
Axes replacing(Axes axes, size_t at, const Axes& inner) {
  axes.insert(axes.erase(axes.begin() + at), inner.begin(), inner.end());
  return axes;
}

/// "embedding" for "embedding.weight".
std::string moduleOf(const Call& call, const Value& table) {
  return table.name.ends_with(".weight") ? table.name.substr(0, table.name.rfind('.'))
                                         : scopeOf(call.node, "embedding");
}

/// A cell takes only the numbers of rows, so arithmetic that clamps or wraps other tokens is left to the boundary.
bool keepsTokens(const FunctionOfInput& function, int64_t rows) {
  for (int64_t row = 0; row < rows && function.operations > 0; ++row) {
    if (function.apply(static_cast<double>(row)) != static_cast<double>(row)) return false;
  }
  return true;
}

Value lookUp(const Call& call) {
  constexpr int64_t kMaxColumns = 256;
  Translation& translation = call.translation;
  const Value &table = call[0], &indices = call[1];
  if (table.count() == 0 || indices.count() > kMaxColumns) fail("it looks up {} rows in each step", indices.count());
  const int64_t rows = table.axes[0].size, width = table.count() / rows;
  const VectorId layer = translation.declareFor({table}, moduleOf(call, table), 0,
                                                {"layer",
                                                 fmt::format(" = Embedding({}, {})", rows, width),
                                                 {},
                                                 {{".weight", withAxes(table, {{rows}, {width}}), table.name}}});
  Axes axes = replacing(table.axes, 0, indices.axes);
  checkGrowth(axes);
  Lanes lanes;
  for (const Lane& lane : *indices.lanes()) {
    const std::optional<FunctionOfInput> function = translation.functionOf(lane);
    if (!function || indices.type == Type::Float || !keepsTokens(*function, rows)) {
      fail("it computes its tokens, {}; give them as an input", quote(indices.name));
    }
    const VectorId token = translation.inputFrom(function->argument, Feed::Kind::Token);
    for (auto& [owner, feed] : translation.feeds) {
      if (owner == token) feed.lookups.push_back({rows, function->apply, call.node.describe()});
    }
    const VectorId row = translation.compute(width, {"#0($1)"}, {layer, token});
    translation.cell.reads(row).paddedToken = true;
    for (int32_t i = 0; i < width; ++i) lanes.push_back({row, i});
  }
  return Value::of(std::move(axes), std::move(lanes), table.type);
}

/// The step that `index` names in each sequence. `axes` are those of the result.
Value stepAt(Translation& translation, const Value& data, const Value& index, const Axes& axes) {
  if (!index.isUniform() || hasRole(index.axes, kTime) || translation.order.timeIsFlipped) {
    fail("it picks more than one step of each sequence");
  }
  const auto function = translation.functionOf(index.lanes()->front());
  VectorId step = translation.operandOf(index);
  if (!function && index.rowIndex == RowIndex::None) {
    step = translation.elementwise(
        {"from_start($0, $1)", Binds::Atom, {"fn from_start(step, count) = where(step < 0, step + count, step)"}},
        {step, translation.stepCount()});
  }
  const VectorId isChosen = translation.elementwise({"%0 == %1", Binds::Comparison}, {translation.stepNumber(), step});
  VectorId chosen = translation.overTime(
      OverTime::Sum, translation.elementwise({"where($0, $1, 0)"}, {isChosen, translation.operandOf(data)}));
  if (function) {
    const size_t source = *translation.sourceOf(function->argument.vector);
    translation.boundary.stepChoices.push_back({source, function->argument.index, function->apply});
  } else {
    // No caller can check this index. Where it names no step, 0 / 0 says so.
    chosen =
        translation.elementwise({"#0 / %1", Binds::Product}, {chosen, translation.overTime(OverTime::Sum, isChosen)});
  }
  return translation.valueOf(chosen, axes, data.type);
}

Value gatherByConstants(Translation& translation, const Value& data, size_t at, const Value& indices) {
  const Axis& axis = data.axes[at];
  const Axes axes = replacing(data.axes, at, indices.axes);
  if (axis.isFixed()) {
    std::vector<int64_t> places = translation.knownIntegers(indices);
    for (int64_t& place : places) {
      if (place < -axis.size || place >= axis.size) fail("its index {} is outside {}", place, toString(data.axes));
      if (place < 0) place += axis.size;
    }
    return withAxes(taken(data, at, places), axes);
  }
  const Integers& places = translation.integers(indices);
  if (!axis.is(kTime) || places.size() != 1) refuseAcross("picks from", data, at);
  const bool first = isFirst(translation.frame(), axis, places[0]);
  if (!first && !isLast(translation.frame(), axis, places[0])) refuseAcross("picks from", data, at);
  return withAxes(endOfTime(translation, data, at, first ? OverTime::First : OverTime::Last), axes);
}

Values gather(const Call& call) {
  const Value &data = call[0], &indices = call[1];
  const size_t at = data.axisAt(call.node.integer("axis", 0));
  if (!indices.lanes()) return {gatherByConstants(call.translation, data, at, indices)};
  if (data.floats() && at == 0 && std::ranges::all_of(data.axes, &Axis::isFixed)) return {lookUp(call)};
  if (data.axes[at].isFixed())
    fail("only the rows of a constant table can be picked by indices that are known at run time");
  if (!data.axes[at].is(kTime) || indices.count() != 1) refuseAcross("picks from", data, at);
  return {stepAt(call.translation, data, indices, replacing(data.axes, at, indices.axes))};
}

Values gatherElements(const Call& call) {
  const size_t at = call[0].axisAt(call.node.integer("axis", 0));
  const Axes axes = replacing(call[0].axes, at, {Axis()});
  if (!call[0].axes[at].is(kTime) || !call[1].lanes() || call[1].axes != axes) {
    fail("rnnc takes this op only where it picks one whole step of each sequence");
  }
  return {stepAt(call.translation, call[0], call[1], axes)};
}

Values range(const Call& call) {
  Translation& translation = call.translation;
  if (call[0].count() != 1 || call[1].count() != 1 || call[2].count() != 1) fail("its inputs must be single numbers");
  if (call[0].uniformNumber() == 0 && call[2].uniformNumber() == 1) {
    if (isSizeOf(call[1], kBatch)) return {rowIndex(RowIndex::Row)};
    if (isSizeOf(call[1], kTime))
      return {translation.valueOf(translation.stepNumber(), {Axis::of(kTime)}, Type::Integer)};
  }
  const int64_t limit = translation.knownIntegers(call[1])[0], step = translation.knownIntegers(call[2])[0];
  Integers numbers;
  for (int64_t number = translation.knownIntegers(call[0])[0]; step > 0 ? number < limit : number > limit;) {
    if (std::ssize(numbers) == kMaxGrownElements) fail("it makes more than {} numbers", kMaxGrownElements);
    numbers.push_back({number});
    if (__builtin_add_overflow(number, step, &number)) break;
  }
  return {Value::list(std::move(numbers))};
}

Values oneHot(const Call& call) {
  Translation& translation = call.translation;
  const std::optional<double> depth = call[1].uniformNumber();
  if (!(depth >= 1 && depth <= kMaxGrownElements) || call[0].type == Type::Float || call[2].axes != Axes{{2}}) {
    fail("it needs integer indices, a constant depth and two values");
  }
  Value indices = call[0];
  const size_t at = withAxes(indices, Axes(indices.axes.size() + 1)).axisAt(call.node.integer("axis", -1));
  indices.axes.insert(indices.axes.begin() + at, Axis());
  Axes axes(indices.axes.size());
  axes[at].size = static_cast<int64_t>(*depth);
  const auto matches = [&](int64_t first) {
    Integers classes(axes[at].size);
    for (Integer& number : classes) number = {first++};
    return apply(translation, "Equal", {indices, withAxes(Value::list(classes), axes)});
  };
  const auto valueAt = [&](int64_t index) { return withAxes(taken(call[2], 0, std::vector{index}), {}); };
  return {apply(translation, "Where",
                {apply(translation, "Or", {matches(0), matches(-axes[at].size)}), valueAt(1), valueAt(0)})};
}

bool takesAll(const Call& call) {
  if (!call.has(1)) return call.translation.frame().sizeOf(call[0].axes[0]) == call.node.integer("k");
  const std::optional<int64_t> size = call.translation.frame().sizeOf(call[0].axes[0]);
  return isSizeOf(call[1], kBatch) || (size && call[1].uniformNumber() == static_cast<double>(*size));
}

Values topK(const Call& call) {
  Translation& translation = call.translation;
  const Value& key = call[0];
  if (key.axes == Axes{Axis()} && takesAll(call)) return {key, Value::list({{0}})};
  if (key.axes != kEachRow || !key.lanes() || !takesAll(call) || translation.order.sortedBy != 0) {
    fail("rnnc takes this op only where it sorts the batch, as pack_padded_sequence does");
  }
  translation.order.sortedBy = 2 * int64_t{translation.vectorOf(key)} + (call.node.integer("largest", 1) != 0 ? 2 : 1);
  return {key, rowIndex(RowIndex::Sorting, translation.order.sortedBy)};
}

Values scatter(const Call& call) {
  if (call[0].axes != Axes{Axis()} || call[1].uniformNumber() != 0 || call[2].axes != call[0].axes ||
      call.node.text("reduction", "none") != "none") {
    fail("rnnc takes this op only where it undoes a sort of the batch, as pad_packed_sequence does");
  }
  return {call[2]};
}

std::optional<Value> gatherByRowIndex(const Call& call) {
  Translation& translation = call.translation;
  const Value &data = call[0], &index = call[1];
  if (data.rowIndex != RowIndex::None) return std::nullopt;
  const size_t at = data.axisAt(call.node.integer("axis", 0));
  const std::string& roles = data.axes[at].roles;
  if (roles == (index.rowIndex == RowIndex::InRowMajor ? "BT" : "TB")) {
    if (index.rowIndex != RowIndex::InRowMajor && index.rowIndex != RowIndex::InStepMajor) return std::nullopt;
    return stepAt(translation, data, index, replacing(data.axes, at, kEachRow));
  }
  const bool sorts = index.rowIndex == RowIndex::Sorting;
  if (!sorts && index.rowIndex != RowIndex::Unsorting) return std::nullopt;
  Value rows = translation.conform(data, replacing(data.axes, at, kEachRow));
  if (data.axes[at] == Axis()) return std::nullopt;
  if (rows.lanes() && translation.order.sortedBy != (sorts ? 0 : index.order.sortedBy)) return std::nullopt;
  translation.order.sortedBy = sorts ? index.order.sortedBy : 0;
  return rows;
}

/// Arithmetic towards an index into time and batch merged.
std::optional<Value> flatIndex(const Call& call, const Value& a, const Value& b) {
  const auto marked = [&](Value value, RowIndex kind) {
    value.rowIndex = kind;
    return value.rank() == 1 && a.rank() <= 1 && b.rank() <= 1 ? std::optional(value) : std::nullopt;
  };
  const bool isStep = a.lanes() && a.axes == kEachRow && a.type == Type::Integer && a.order == Order();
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

std::optional<Values> applyToRowIndex(const Call& call) {
  const std::string& op = call.node.op;
  if (op == "Mul" || op == "Add") {
    if (const auto index = flatIndex(call, call[0], call[1])) return Values{*index};
    if (const auto index = flatIndex(call, call[1], call[0])) return Values{*index};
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
  fail("it computes with {}, which numbers the sequences of the batch; a cell sees one sequence at a time",
       quote((*found)->name));
}

void addIndexOps(OpTable& table) {
  table.insert({{"Gather", gather},
                {"GatherElements", gatherElements},
                {"OneHot", oneHot},
                {"Range", range},
                {"Scatter", scatter},
                {"ScatterElements", scatter},
                {"TopK", topK}});
}

}  // namespace rnnc::onnx
