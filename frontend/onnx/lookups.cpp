// Gather: rows of a table, parts of an axis, and steps.
#include <algorithm>

#include "frontend/onnx/arrays.h"
#include "frontend/onnx/rewrites.h"
#include "frontend/onnx/row_indices.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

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
  const Axes axes = spliced(table.axes, 0, 1, indices.axes);
  checkGrowth(axes);
  std::vector<TermId> found;
  for (const FunctionOfInput& function : functions) {
    const TermId token = translation.inputFrom(function.argument, Feed::Kind::Token);
    for (auto& [owner, feed] : translation.ports.feeds) {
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
                             spliced(data.axes, at, at + 1, indices.axes), data.type);
}

Value gatherByConstants(Translation& translation, const Value& data, size_t at, const Value& indices) {
  const Axis& axis = data.axes[at];
  const Axes axes = spliced(data.axes, at, at + 1, indices.axes);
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

Value unfolded(const Call& call, size_t axis) {
  Translation& translation = call.translation;
  const Dims places = translation.knownIntegers(call[1]);
  const Integers& limit = translation.integers(call[2]);
  if (places.empty() || limit.size() != 1) fail("its windows have no places, or no one limit");
  const int64_t step = bounded(integerInput(call, 3), 1, "delta");
  const int64_t span = bounded(std::ranges::max(places), 0, "indices") + 1;
  const auto windowsOf = [&](const Value& data, int64_t end) {
    const Dims shape{std::max<int64_t>(ceilDivided(bounded(end, -kMaxGrownElements, "limit"), step), 0),
                     std::ssize(places)};
    checkGrowth(fixedAxes(shape));
    Dims indices;
    for (int64_t window = 0; window < shape[0]; ++window) {
      for (int64_t place : places) indices.push_back(window * step + place);
    }
    return gathered(call, data, axis, integersOf(indices, shape));
  };
  const Axis& own = call[0].axes[axis];
  if (!own.is(kTime)) return windowsOf(call[0], translation.known(limit[0]));
  if (limit[0] != own.length.plus(1 - span)) refuseAcross("picks from", call[0], axis);
  return overWindows(translation, call[0], axis, {span, step},
                     [&](const Value& frames) { return windowsOf(frames, frames.axes[axis].size + 1 - span); });
}

Values gather(const Call& call) {
  const size_t axis = call[0].axisAt(call.node.integer("axis", 0));
  return {call.node.has(kUnfolds) ? unfolded(call, axis) : gathered(call, call[0], axis, call[1])};
}

}  // namespace

Value gathered(const Call& call, const Value& data, size_t at, const Value& indices) {
  Translation& translation = call.translation;
  if (indices.type != Type::Integer) fail("its indices, {}, must be integers", quote(indices.name));
  if (!indices.isComputed()) return gatherByConstants(translation, data, at, indices);
  const Axes axes = spliced(data.axes, at, at + 1, indices.axes);
  if (!data.axes[at].isFixed()) {
    if (!data.axes[at].is(kTime) || indices.count() != 1) refuseAcross("picks from", data, at);
    return stepAt(translation, data, indices, axes);
  }
  if (data.count() == 0) fail("{} has no elements", quote(data.name));
  const bool isTable = data.floats() && at == 0 && std::ranges::all_of(data.axes, &Axis::isFixed);
  const std::optional<Value> rows = isTable ? lookUp(call, data, indices) : std::nullopt;
  return rows ? *rows : takenAtRunTime(call, data, at, indices);
}

void addLookupOp(OpTable& table) { table["Gather"] = gather; }

}  // namespace rnnc::onnx
