#include <algorithm>
#include <numeric>

#include "frontend/onnx/ops.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

bool isFixedMatrix(const Value& value) {
  return value.floats() && value.rank() == 2 && value.count() > 0 && std::ranges::all_of(value.axes, &Axis::isFixed);
}

Value swapLastAxes(const Value& value) {
  if (value.rank() < 2) fail("{} is not a matrix", quote(value.name));
  std::vector<size_t> permutation(value.axes.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation.end()[-1], permutation.end()[-2]);
  return transposed(value, permutation);
}

/// `stored` is the constant matrix as the graph has it: [outputs, inputs] if `isRowMajor`.
Value linear(const Call& call, const Value& x, const Value& stored, bool isRowMajor, const std::optional<Value>& bias) {
  Translation& translation = call.translation;
  const int64_t rows = stored.axes[isRowMajor ? 0 : 1].size, columns = stored.axes[isRowMajor ? 1 : 0].size;
  const size_t last = x.axisAt(-1);
  if (!x.axes[last].isFixed()) refuseAcross("multiplies", x, last);
  if (x.axes[last].size != columns) {
    fail("{} has shape {}, but {} takes {} elements", quote(x.name), toString(x.axes), quote(stored.name), columns);
  }
  Axes axes = x.axes;
  axes[last].size = rows;
  if (x.count() == 0) return withAxes(x, axes);
  // Vectors that repeat are multiplied once.
  Value vectors = unrepeated(x);
  Axes small = vectors.axes;
  small[last].size = columns;
  vectors = repeated(vectors, small);
  small[last].size = rows;
  const int64_t count = vectors.count() / columns;
  const auto shapeWith = [&](int64_t width) { return count == 1 ? Dims{width} : Dims{count, width}; };

  Weight weight{"", isRowMajor ? stored : swapLastAxes(stored), stored.name, isRowMajor ? "" : "transposed"};
  const bool isLayer = bias && bias->floats() && bias->axes == Axes{{rows}};
  std::string name = scopeOf(call.node, "linear");
  if (isLayer && bias->name.ends_with(".bias")) name = bias->name.substr(0, bias->name.rfind('.'));
  if (isLayer) weight.suffix = ".weight";
  const std::string each = count == 1 ? "" : fmt::format("each({}) ", count);
  const TermId owner = isLayer ? translation.declareFor({stored, *bias}, name, {},
                                                        {"layer",
                                                         fmt::format(" = {}Linear({}, {})", each, columns, rows),
                                                         {},
                                                         {weight, {".bias", *bias, bias->name}}})
                               : translation.declareFor({stored}, name + "_weight", {rows, columns},
                                                        {"param", ": " + literal(Dims{rows, columns}), {}, {weight}});
  // `@` takes no square on its right.
  const Formula formula = isLayer                         ? Formula{"#0($1)"}
                          : count > 1 && count == columns ? Formula{"matmul($1, transpose($0))"}
                                                          : Formula{"#0 @ #1", Binds::Matrix};
  const TermId term =
      translation.compute(shapeWith(rows), formula, {owner, translation.termOf(vectors, shapeWith(columns))});
  const Value product = repeated(translation.valueOf(term, small), axes);
  return bias && !isLayer ? apply(translation, "Add", {product, *bias}) : product;
}

/// Over time, as in attention pooling: a broadcast product, and then a sum. Both are matrices.
Value contraction(Translation& translation, Value a, Value b) {
  b = swapLastAxes(b);
  a.head = b.head = nullptr;
  a.axes.insert(a.axes.end() - 1, Axis());
  b.axes.insert(b.axes.end() - 2, Axis());
  if ((a.axes.back() == Axis()) != (b.axes.back() == Axis())) fail<Fallback>("the shapes of its inputs do not fit");
  const Value terms = apply(translation, "Mul", {a, b});
  for (char role : {kTime, kBatch}) {
    if (std::ranges::count_if(terms.axes, [&](const Axis& axis) { return hasRole({axis}, role); }) > 1)
      fail<Fallback>("it pairs each step or sequence with every other; a cell sees one at a time");
  }
  const Value sum = reduced(translation, terms, {terms.axes.size() - 1}, Reduction::Sum);
  return withAxes(sum, {sum.axes.begin(), sum.axes.end() - 1});
}

/// Both have at least two axes.
Value matrixProduct(const Call& call, Value a, Value b) {
  Translation& translation = call.translation;
  const Axis m = a.axes.end()[-2], k = a.axes.back(), n = b.axes.back();
  if (!k.isFixed() || !b.axes.end()[-2].isFixed()) return contraction(translation, a, b);
  if (k != b.axes.end()[-2])
    fail("{} has shape {}, but {} has {}", quote(a.name), toString(a.axes), quote(b.name), toString(b.axes));
  Axes leading[] = {{a.axes.begin(), a.axes.end() - 2}, {b.axes.begin(), b.axes.end() - 2}};
  if (!a.isComputed()) std::swap(leading[0], leading[1]);
  const Axes common = Translation::commonAxes(leading);
  const auto with = [&](const Axis& first, const Axis& second) {
    Axes axes = common;
    axes.insert(axes.end(), {first, second});
    return axes;
  };
  const Axes axes = with(m, n);
  a = translation.fitted(a, with(m, k));
  b = translation.fitted(b, with(k, n));
  if (a.count() == 0 || b.count() == 0) return translation.conform(Value::scalar(0), axes);
  const auto shapeOf = [&](const Axes& own, std::initializer_list<int64_t> last) {
    Dims shape;
    for (size_t at = 0; at < common.size(); ++at) {
      if (common[at].size > 1) shape.push_back(own[at].size);
    }
    shape.insert(shape.end(), last);
    return shape;
  };
  TermId term = 0;
  if (m.size == 1 && b.floats()) {
    const Dims shape = shapeOf(b.axes, {n.size, k.size});
    const Dims own = shape.size() > kMaxDeclaredAxes ? Dims{b.count()} : shape;
    const Weight weight{"", withAxes(swapLastAxes(b), fixedAxes(own)), b.name, "transposed"};
    const TermId matrices = translation.declareFor({b}, scopeOf(call.node, "linear") + "_weight", own,
                                                   {"param", ": " + literal(own), {}, {weight}});
    term = translation.compute(
        shapeOf(axes, {n.size}), {"#0 @ #1", Binds::Matrix},
        {reshape(translation.cell, matrices, shape), translation.termOf(a, shapeOf(a.axes, {k.size}))});
  } else if (n.size == 1) {
    term = translation.compute(
        shapeOf(axes, {m.size}), {"#0 @ #1", Binds::Matrix},
        {translation.termOf(a, shapeOf(a.axes, {m.size, k.size})), translation.termOf(b, shapeOf(b.axes, {k.size}))});
  } else {
    const auto matricesOf = [&](const Value& value, int64_t rows, int64_t columns) {
      const bool isOne = value.count() == rows * columns;
      return translation.termOf(value, isOne ? Dims{rows, columns} : shapeOf(value.axes, {rows, columns}));
    };
    term = translation.compute(shapeOf(axes, {m.size, n.size}), {"matmul($0, $1)"},
                               {matricesOf(a, m.size, k.size), matricesOf(b, k.size, n.size)});
  }
  return translation.valueOf(term, axes, a.type);
}

Value product(const Call& call, const Value& a, const Value& b, bool transposesB, const std::optional<Value>& bias) {
  if (isFixedMatrix(b)) return linear(call, a, b, transposesB, bias);
  const Value result = multiplied(call, a, transposesB ? swapLastAxes(b) : b);
  return bias ? apply(call.translation, "Add", {result, *bias}) : result;
}

/// The third input is a bias, where the graph's preparation found one.
Values matMul(const Call& call) {
  return {product(call, call[0], call[1], false, call.has(2) ? call.operands[2] : std::nullopt)};
}

Values gemm(const Call& call) {
  const auto scaled = [&](const Value& value, std::string_view attribute) {
    const float factor = call.node.number(attribute, 1);
    return factor == 1 ? value : apply(call.translation, "Mul", {value, Value::scalar(factor)});
  };
  if (call[1].rank() != 2) fail("{} is not a matrix", quote(call[1].name));
  const Value a = call.node.integer("transA", 0) != 0 && call[0].rank() > 1 ? swapLastAxes(call[0]) : call[0];
  std::optional<Value> bias;
  if (call.has(2) && call.node.number("beta", 1) != 0) bias = scaled(call[2], "beta");
  return {product(call, a, scaled(call[1], "alpha"), call.node.integer("transB", 0) != 0, bias)};
}

}  // namespace

Value multiplied(const Call& call, const Value& a, const Value& b) {
  if (a.rank() == 0 || b.rank() == 0) fail("it multiplies a scalar");
  if (isFixedMatrix(b)) return linear(call, a, b, false, {});
  if (isFixedMatrix(a) && b.rank() >= 2 && b.count() == b.axes.end()[-2].size)
    return swapLastAxes(linear(call, swapLastAxes(b), a, true, {}));
  const Value result = matrixProduct(call, a.rank() == 1 ? withAxes(a, {{}, a.axes[0]}) : a,
                                     b.rank() == 1 ? withAxes(b, {b.axes[0], {}}) : b);
  Axes axes = result.axes;
  if (a.rank() == 1) axes.erase(axes.end() - 2);
  if (b.rank() == 1) axes.pop_back();
  return withAxes(result, axes);
}

void addProductOps(OpTable& table) {
  table["MatMul"] = matMul;
  table["Gemm"] = gemm;
}

}  // namespace rnnc::onnx
