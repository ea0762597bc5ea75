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

Operands broadcastTo(Call& call) {
  checkFloats(call.values[0]);
  const Shape& own = call.values[0].shape;
  const Shape asked =
      llvm::map_to_vector<4>(call.sizes, [&](const Expr& size) { return call.size(size, 1, "a dimension"); });
  const auto fits = [](int64_t length, int64_t wanted) { return length == 1 || length == wanted; };
  if (own.size() > asked.size() || !llvm::all_of_zip(own, llvm::ArrayRef(asked).take_back(own.size()), fits)) {
    call.refuse(fmt::format("{}, which does not broadcast to [{}]", call.describeValue(0), fmt::join(asked, ", ")),
                "axes are matched from the last, and only one that is missing or has length 1 is repeated");
  }
  Shape shape = call.values[0].lead;
  const Tensor tensor = call.writer.tensorOf(call.values[0], shape.size(), asked.size());
  shape.append(asked);
  return call.result(call.writer.at(call.expr.span).broadcast(tensor, shape));
}

// Each axis gets one before it, along which the value is broadcast.
Operands tile(Call& call) {
  checkFloats(call.values[0]);
  Tensor tensor = call.writer.tensorOf(call.values[0], depthOf(call.values), call.sizes.size());
  Shape counts(tensor.shape.size() - call.sizes.size(), 1), once, repeated;
  for (const Expr& count : call.sizes) counts.push_back(call.size(count, 1, "a count"));
  for (auto [count, length] : llvm::zip(counts, tensor.shape)) {
    once.append({1, length});
    repeated.append({count, length});
    length *= count;
  }
  return call.result({call.writer.at(call.expr.span).broadcast({tensor.value, once}, repeated).value, tensor.shape});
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

}  // namespace rnnc::frontend
