// The built-in functions whose results have other shapes than their arguments.
#include <fmt/ranges.h>

#include "frontend/call.h"
#include "frontend/limits.h"

namespace rnnc::frontend {
namespace {

/// The sum over the last axes of two values with an axis of length 1 put in.
Operands product(Call& call, Operand a, Operand b, bool rounds) {
  const auto tensors = call.writer.tensorsOf({std::move(a), std::move(b)});
  return call.result(call.writer.at(call.expr.span).dot(tensors[0], tensors[1], rounds));
}

/// One number for each axis of an image, from a number or a list.
Shape perAxis(const Call& call, std::string_view name, size_t axes, int64_t least) {
  const Expr* given = call.keyword(name);
  const std::string what = fmt::format("'{}'", name);
  if (!given || given->kind != Expr::Kind::List) return Shape(axes, given ? call.size(*given, least, what) : least);
  if (given->operands.size() != axes) {
    throw SourceError(
        given->span,
        fmt::format("{} lists {}, but {}", what, countOf(std::ssize(given->operands), "number"), call.describeValue(0)),
        "give one number, or one for each axis after the channels");
  }
  return llvm::map_to_vector<4>(given->operands, [&](const Expr& item) { return call.size(item, least, what); });
}

}  // namespace

Operands reshape(Call& call) {
  Operand result = call.values[0].at(call.expr.span);
  result.value = call.tensor().value;
  const int64_t elements = llvm::product_of(result.shape);
  const Shape asked = llvm::map_to_vector<4>(call.sizes, [&](const Expr& size) {
    return call.evaluate.integer(size) == -1 ? -1 : call.size(size, 1, "a dimension");
  });
  if (llvm::count(asked, -1) > 1) call.refuse("only one dimension can be -1");
  int64_t known = 1;
  for (const int64_t length : asked) known = std::min(known * std::abs(length), elements + 1);
  if (llvm::is_contained(asked, -1) ? elements % known != 0 : elements != known) {
    call.refuse(fmt::format("{}, which cannot become [{}]", call.describeValue(0), fmt::join(asked, ", ")),
                "'reshape' keeps the number of elements; a dimension of -1 takes what is left");
  }
  result.shape = asked;
  llvm::replace(result.shape, int64_t{-1}, elements / known);
  return {result};
}

Operands transpose(Call& call) {
  const Tensor tensor = call.tensor();
  const size_t rank = tensor.shape.size(), depth = depthOf(call.values);
  auto order = llvm::to_vector(llvm::seq(call.sizes.empty() ? rank : depth));
  if (call.sizes.empty()) {
    if (rank - depth < 2)
      call.refuse(fmt::format("{}, and so has no two axes to swap", call.describeValue(0)),
                  "v[:, None] is a column, and v[None] a row");
    std::swap(order[rank - 2], order[rank - 1]);
  }
  for (const Expr& axis : call.sizes) order.push_back(call.axisAt(call.evaluate.integer(axis), axis.span));
  if (order.size() != rank || std::set(order.begin(), order.end()).size() != rank) {
    call.refuse(fmt::format("{}, but the order does not name each of its axes once", call.describeValue(0)),
                "transpose(v, 0, 2, 1) lists all the axes in their new order");
  }
  return call.result(call.writer.at(call.expr.span).permute(tensor, order));
}

Operands concatenate(Call& call) {
  for (const Operand& part : call.values) checkFloats(part);
  const size_t axis = call.axis(), own = axis - depthOf(call.values);
  for (const auto& [index, part] : llvm::enumerate(call.values)) {
    const Shape& first = call.values[0].shape;
    const std::string shapes = call.describeValue(0) + ", but " + call.describeValue(index);
    if (part.rank() != first.size())
      call.refuse(shapes, "'concat' needs equal numbers of axes; add one as in x[:, None]");
    for (size_t other = 0; other < first.size(); ++other) {
      if (other == own || part.shape[other] == first[other]) continue;
      call.refuse(fmt::format("{}: they disagree on axis {}", shapes, other),
                  fmt::format("only axis {}, which is joined, may differ; choose it with 'axis ='", own));
    }
  }
  llvm::SmallVector<Tensor> parts;
  for (const Operand& part : call.values) {
    if (!part.isEmpty()) parts.push_back(call.writer.tensorOf(part, depthOf(call.values)));
  }
  return call.result(call.writer.at(call.expr.span).join(parts, axis));
}

Operands split(Call& call) {
  const Tensor whole = call.tensor();
  const size_t axis = call.axis();
  const int64_t length = whole.shape[axis];
  const std::string has =
      call.describeValue(0) + (call.values[0].rank() > 1 ? fmt::format(", with {} on the axis", length) : "");
  Shape lengths;
  if (const Expr& given = call.sizes[0]; given.kind == Expr::Kind::List) {
    for (const Expr& item : given.operands) lengths.push_back(call.size(item, 1, "a length"));
    if (llvm::sum_of(lengths) != length)
      throw SourceError(call.expr.span, fmt::format("{}, but the parts add up to {}", has, llvm::sum_of(lengths)));
  } else {
    const int64_t count = call.size(given, 1, "the number of parts");
    if (length % count != 0) {
      throw SourceError(call.expr.span, fmt::format("{}, which cannot be split into {} equal parts", has, count),
                        "the second argument is the number of parts, or a list of their lengths");
    }
    if (count > kMaxInlinedTerms) {
      throw SourceError(call.expr.span, fmt::format("{} parts are over the limit of {} terms", count, kMaxInlinedTerms),
                        "the second argument is the number of parts, not their length");
    }
    lengths.assign(count, length / count);
  }
  Operands parts;
  int64_t begin = 0;
  for (const int64_t count : lengths) {
    parts.append(
        call.result(call.writer.at(call.expr.span).cut(whole, axis, {std::exchange(begin, begin + count), count})));
  }
  return parts;
}

Operands pad(Call& call) {
  const Tensor tensor = call.tensor();
  const size_t axis = call.axis();
  const int64_t before = call.size(call.sizes[0], 0, "the padding"), after = call.size(call.sizes[1], 0, "the padding");
  return call.result(call.writer.at(call.expr.span).cut(tensor, axis, {-before, before + tensor.shape[axis] + after}));
}

Operands matmul(Call& call) {
  for (const Operand& value : call.values) checkFloats(value);
  const std::string shapes = call.describeValue(0) + ", and " + call.describeValue(1);
  Operand a = call.values[0];
  const Operand& b = call.values[1];
  if (a.rank() < 2 || b.rank() < 2)
    call.refuse("'matmul' takes two matrices, but " + shapes, "matrix times vector is M @ v");
  checkBroadcast(call.values, call.expr.span, call.expr.name.span, 2);
  if (a.shape.back() != b.shape[b.rank() - 2]) {
    call.refuse(shapes + ": axis -1 of the first must equal axis -2 of the second",
                a.shape.back() == b.shape.back()
                    ? "[M, K] and [K, N] give [M, N], so the second may need transpose(...)"
                    : "[M, K] and [K, N] give [M, N]");
  }
  const Tensor right = call.writer.tensorOf(b);
  auto order = llvm::to_vector(llvm::seq(right.shape.size()));
  std::swap(order.back(), order[order.size() - 2]);
  Operand columns = operandOf(call.writer.permute(right, order), b.lead.size(), b.span);
  a.shape.insert(a.shape.end() - 1, 1);
  columns.shape.insert(columns.shape.end() - 2, 1);
  return product(call, a, columns, true);
}

Operands outer(Call& call) {
  checkBroadcast(call.values, call.expr.span, call.expr.name.span, 1);
  Operand a = call.values[0], b = call.values[1];
  a.shape.append({1, 1});
  b.shape.insert(b.shape.end() - 1, 1);
  b.shape.push_back(1);
  return product(call, a, b, false);
}

Operands convolve(Call& call, bool transposed) {
  const Operand &image = call.values[0], &weights = call.values[1];
  for (const Operand& value : call.values) checkFloats(value);
  const std::string shapes = call.describeValue(0) + ", and " + call.describeValue(1);
  const char* layout =
      transposed
          ? "an image is [C, X] or [C, Y, X], and its weights are [C, O / groups, ...] with an axis for each of those"
          : "an image is [C, X] or [C, Y, X], and its weights are [O, C / groups, ...] with an axis for each of those";
  if (image.rank() < 2 || image.rank() > 3 || weights.rank() != image.rank() + 1)
    call.refuse(shapes + ", which are no image and weights", layout);
  const int64_t groups = call.keyword("groups") ? call.size(*call.keyword("groups"), 1, "'groups'") : 1;
  if (weights.shape[0] % groups != 0) {
    call.refuse(fmt::format("{}, whose axis 0 cannot be cut into {} equal groups", call.describeValue(1), groups),
                layout);
  }
  if (image.shape[0] != (transposed ? weights.shape[0] : weights.shape[1] * groups)) {
    call.refuse(fmt::format("{}: the channels on axis 0 of the image disagree with axis {} of the weights{}", shapes,
                            transposed ? 0 : 1, groups > 1 ? fmt::format(", for {} groups", groups) : ""),
                layout);
  }
  const size_t axes = image.rank() - 1;
  const Shape strides = perAxis(call, "stride", axes, 1), paddings = perAxis(call, "padding", axes, 0);
  const Shape dilations = perAxis(call, "dilation", axes, 1), extras = perAxis(call, "output_padding", axes, 0);
  llvm::SmallVector<Window> windows;
  for (size_t i = 0; i < axes; ++i) {
    const int64_t length = image.shape[i + 1], reach = dilations[i] * (weights.shape[i + 2] - 1) + 1;
    if (extras[i] >= std::max(strides[i], dilations[i]))
      call.refuse("'output_padding' must be below the stride or the dilation");
    const int64_t result = transposed ? (length - 1) * strides[i] + reach - 2 * paddings[i] + extras[i]
                                      : llvm::divideFloorSigned(length + 2 * paddings[i] - reach, strides[i]) + 1;
    if (result < 1) {
      call.refuse(fmt::format("{}: nothing is left of axis {}", shapes, i + 1),
                  fmt::format("the window spans {} there, and the padding is {}", reach, paddings[i]));
    }
    windows.push_back({strides[i], paddings[i], dilations[i], result});
  }
  const size_t depth = depthOf(call.values);
  const Tensor pixels = call.writer.tensorOf(image, depth), taps = call.writer.tensorOf(weights, depth);
  return call.result(call.writer.at(call.expr.span).convolve(pixels, taps, depth, groups, windows, transposed));
}

}  // namespace rnnc::frontend
