// Besides tables, exporters index for two idioms. pack_padded_sequence sorts the batch by length and later sorts it
// back, which a cell need not do at all. y[arange(B), lengths - 1] picks one step of each sequence.
#include <algorithm>
#include <cmath>

#include "frontend/onnx/arrays.h"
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

/// Rows of a constant table, if the indices are tokens that the caller gives.
std::optional<Value> lookUp(const Call& call, const Value& table, const Value& indices) {
  Translation& translation = call.translation;
  // Each becomes an input of the cell.
  const int64_t mostColumns = translation.frame().mode == Mode::Streaming ? 256 : 1;
  if (indices.count() > mostColumns || indices.order.lag != 0 || translation.forms.flushes) return std::nullopt;
  const int64_t rows = table.axes[0].size, width = table.count() / rows;
  std::vector<FunctionOfInput> functions;
  for (int64_t i = 0; i < indices.count(); ++i) {
    const std::optional<FunctionOfInput> function = translation.functionOf(indices, i);
    if (!function || !keepsTokens(*function, rows)) return std::nullopt;
    functions.push_back(*function);
  }
  const TermId layer = translation.declareFor({table}, moduleOf(call, table), {},
                                              {"layer",
                                               fmt::format(" = Embedding({}, {})", rows, width),
                                               {},
                                               {{".weight", withAxes(table, {{rows}, {width}}), table.name}}});
  const Axes axes = replacing(table.axes, 0, indices.axes);
  checkGrowth(axes);
  std::vector<TermId> found;
  for (const FunctionOfInput& function : functions) {
    const TermId token = translation.inputFrom(function.argument, Feed::Kind::Token);
    for (auto& [owner, feed] : translation.feeds) {
      if (owner == token) feed.lookups.push_back({rows, function.apply, call.node.describe()});
    }
    const TermId row = translation.compute({width}, {"#0($1)"}, {layer, token});
    translation.cell.reads(row).paddedToken = true;
    found.push_back(reshape(translation.cell, row, {1, width}));
  }
  return translation.valueOf(concat(translation.cell, found, 0), axes, table.type);
}

Value takenAtRunTime(const Call& call, const Value& data, size_t at, Value indices) {
  Translation& translation = call.translation;
  const auto size = static_cast<float>(data.axes[at].size);
  if (translation.isCalledAsGraph) {
    const Value isOutside = apply(translation, "Or",
                                  {apply(translation, "GreaterOrEqual", {indices, Value::scalar(size)}),
                                   apply(translation, "Less", {indices, Value::scalar(-size)})});
    indices =
        translation.checked(indices, isOutside, call.node,
                            fmt::format("an index is outside {}, of shape {}", quote(data.name), toString(data.axes)));
  }
  Dims shape, result;
  size_t place = 0;
  for (size_t axis = 0; axis < data.axes.size(); ++axis) {
    if (axis == at) place = shape.size();
    if (axis == at || data.axes[axis].size > 1) shape.push_back(data.axes[axis].size);
  }
  const TermId index = translation.termOf(indices);
  result = shape;
  const Dims& inner = translation.cell.shape(index);
  result.insert(result.erase(result.begin() + place), inner.begin(), inner.end());
  const Formula formula{fmt::format("take($0, $1{})", axisArgument(place, shape.size()))};
  return translation.valueOf(translation.compute(result, formula, {translation.termOf(data, shape), index}),
                             replacing(data.axes, at, indices.axes), data.type);
}

/// The step that `index` names in each sequence. `axes` are those of the result.
Value stepAt(Translation& translation, const Value& data, const Value& index, const Axes& axes) {
  if (!index.isUniform() || hasRole(index.axes, kTime) || translation.order.timeIsFlipped ||
      countOf(axes) != data.count()) {
    fail<Fallback>("it picks more than one step of each sequence");
  }
  needPlainSteps(translation, data);
  if (data.axes[*timeAxisOf(data.axes)].extra != 0 || translation.cell.reads(index.term).round)
    refuseAcross("picks from", data, *timeAxisOf(data.axes));
  const auto function = translation.functionOf(index);
  Value step = translation.valueOf(slice(translation.cell, translation.termOf(index, {index.count()}), 0, {0, 1}), {});
  if (!function && index.rowIndex == RowIndex::None) {
    step = translation.elementwise(
        {"from_start($0, $1)", Binds::Atom, {"fn from_start(step, count) = where(step < 0, step + count, step)"}},
        {step, stepCount(translation)});
  }
  const Value isChosen = withAxes(
      translation.elementwise({"%0 == %1", Binds::Comparison}, {stepNumber(translation), step}), {Axis::of(kTime), {}});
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
  return withAxes(overTime(translation, first ? OverTime::First : OverTime::Last, data), axes);
}

Values gather(const Call& call) {
  return {gathered(call, call[0], call[0].axisAt(call.node.integer("axis", 0)), call[1])};
}

Value rangeOfFloats(const Call& call) {
  const std::optional<double> start = call[0].uniformNumber(), limit = call[1].uniformNumber(),
                              step = call[2].uniformNumber();
  if (!start || !limit || !step) fail<Fallback>("it needs its bounds before the model runs");
  const double count = std::max(std::ceil(static_cast<float>((*limit - *start) / *step)), 0.0F);
  if (!(count <= kMaxGrownElements)) fail("it makes more than {} numbers", kMaxGrownElements);
  Floats numbers(static_cast<size_t>(count));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<float>(*start + static_cast<double>(i) * *step);
  const Axes axes{{std::ssize(numbers)}};
  return Value::of(axes, std::move(numbers), Type::Float);
}

Values range(const Call& call) {
  Translation& translation = call.translation;
  if (call[0].count() != 1 || call[1].count() != 1 || call[2].count() != 1) fail("its inputs must be single numbers");
  if (call[0].uniformNumber() == 0 && call[2].uniformNumber() == 1) {
    if (isSizeOf(call[1], kBatch)) return {rowIndex(RowIndex::Row)};
    if (isSizeOf(call[1], kTime)) return {stepNumber(translation)};
  }
  if (call[0].type == Type::Float) return {rangeOfFloats(call)};
  const int64_t limit = translation.knownIntegers(call[1])[0], step = translation.knownIntegers(call[2])[0];
  if (step == 0) fail("its step is 0");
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
  if (!(depth >= 1 && depth <= kMaxGrownElements) || call[2].axes != Axes{{2}})
    fail("it needs a constant depth and two values");
  Value indices = call[0].type == Type::Float ? translation.elementwise({"trunc($0)"}, {call[0]}) : call[0];
  indices.head = nullptr;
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

/// TopK along a fixed axis. An element's rank is the number of those before it; of equal ones the earlier is first.
Values firstByRank(const Call& call) {
  Translation& translation = call.translation;
  const Value& x = call[0];
  const size_t at = x.axisAt(call.node.integer("axis", -1)), rank = x.axes.size() + 1;
  const int64_t size = fixedSize("sorts", x, at), count = call.has(1) ? integerInput(call, 1) : call.node.integer("k");
  if (count < 1 || count > size) fail("it takes {} of {} elements", count, size);
  checkGrowth(spliced(x.axes, at, at, {{size}}));
  const auto of = [&](std::string_view op, Values operands) { return apply(translation, op, std::move(operands)); };
  const auto asRow = [&](const Value& value) { return withAxes(value, spliced(x.axes, at, at, {Axis()})); };
  const auto sumWhere = [&](const Value& holds, const Value& terms, const Axes& axes) {
    const Value kept = of("Where", {holds, terms, numberOf(0, terms.type)});
    Value sum = withAxes(reduced(translation, kept, {at + 1}, Reduction::Sum), axes);
    sum.type = terms.type;
    return sum;
  };
  // NaN counts as infinity, so that no two ranks are the same.
  const Value key = x.type == Type::Float ? of("Where", {of("Equal", {x, x}), x, Value::scalar(INFINITY)}) : x;
  const Value own = withAxes(key, spliced(x.axes, at + 1, at + 1, {Axis()})), other = asRow(key);
  const Value places = placesAlong(size, at + 1, rank);
  const Value winsTie = of("And", {of("Equal", {other, own}), of("Less", {places, placesAlong(size, at, rank)})});
  const Value wins = of(call.node.integer("largest", 1) != 0 ? "Greater" : "Less", {other, own});
  const Value ranks = sumWhere(of("Or", {wins, winsTie}), numberOf(1, Type::Integer), x.axes);
  const Value isChosen = of("Equal", {asRow(ranks), placesAlong(count, at, rank)});
  const Axes axes = replacing(x.axes, at, {{count}});
  return {sumWhere(isChosen, asRow(x), axes), sumWhere(isChosen, places, axes)};
}

Values topK(const Call& call) {
  Translation& translation = call.translation;
  const Value& key = call[0];
  if (key.axes == Axes{Axis()} && takesAll(call)) return {key, Value::list({{0}})};
  if (key.axes != kEachRow || !key.isComputed() || !takesAll(call) || translation.order.sortedBy != 0) {
    return firstByRank(call);
  }
  translation.order.sortedBy = 2 * int64_t{key.term} + (call.node.integer("largest", 1) != 0 ? 2 : 1);
  return {key, rowIndex(RowIndex::Sorting, translation.order.sortedBy)};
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
  if (rows.isComputed() && translation.order.sortedBy != (sorts ? 0 : index.order.sortedBy)) return std::nullopt;
  translation.order.sortedBy = sorts ? index.order.sortedBy : 0;
  return rows;
}

/// Arithmetic towards an index into time and batch merged.
std::optional<Value> flatIndex(const Call& call, const Value& a, const Value& b) {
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

Value gathered(const Call& call, const Value& data, size_t at, const Value& indices) {
  Translation& translation = call.translation;
  if (indices.type != Type::Integer) fail("its indices, {}, must be integers", quote(indices.name));
  if (!indices.isComputed()) return gatherByConstants(translation, data, at, indices);
  const Axes axes = replacing(data.axes, at, indices.axes);
  if (!data.axes[at].isFixed()) {
    if (!data.axes[at].is(kTime) || indices.count() != 1) refuseAcross("picks from", data, at);
    return stepAt(translation, data, indices, axes);
  }
  if (data.count() == 0) fail("{} has no elements", quote(data.name));
  const bool isTable = data.floats() && at == 0 && std::ranges::all_of(data.axes, &Axis::isFixed);
  const std::optional<Value> rows = isTable ? lookUp(call, data, indices) : std::nullopt;
  return rows ? *rows : takenAtRunTime(call, data, at, indices);
}

std::optional<Value> gatherStepOfEachSequence(const Call& call) {
  const size_t at = call[0].axisAt(call.node.integer("axis", 0));
  const Axes axes = replacing(call[0].axes, at, {Axis()});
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
  fail<Fallback>("it computes with {}, which numbers the sequences of the batch; a cell sees one sequence at a time",
                 quote((*found)->name));
}

void addIndexOps(OpTable& table) {
  table.insert({{"Gather", gather},

                {"OneHot", oneHot},
                {"Range", range},

                {"TopK", topK}});
}

}  // namespace rnnc::onnx
