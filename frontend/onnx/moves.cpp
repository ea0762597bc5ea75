#include "frontend/onnx/moves.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace rnnc::onnx {
namespace {

using Kind = Move::Kind;

/// How many moves a range is taken through, and the parts up to which a concat takes in those of another.
constexpr int kMaxDepth = 32;
constexpr size_t kMaxParts = 64;

int64_t countBefore(const Dims& shape, size_t axis) { return countOf(std::span(shape).first(axis)); }
int64_t countAfter(const Dims& shape, size_t axis) { return countOf(std::span(shape).subspan(axis + 1)); }

std::vector<Range> wholeRanges(const Dims& shape) {
  std::vector<Range> ranges;
  for (int64_t size : shape) ranges.push_back({0, size});
  return ranges;
}

/// The term as ranges of another, or of itself.
std::pair<TermId, std::vector<Range>> asRanges(const CellWriter& cell, TermId term) {
  const Move& move = cell.move(term);
  return move.kind == Kind::Slice ? std::pair(move.from[0], move.ranges)
                                  : std::pair(term, wholeRanges(cell.shape(term)));
}

std::string textOf(const Range& range, int64_t size) {
  const auto [begin, count, step] = range;
  const int64_t end = begin + (count - 1) * step + (step > 0 ? 1 : -1), next = begin + count * step;
  return fmt::format("{}:{}{}", begin == (step > 0 ? 0 : size - 1) ? "" : std::to_string(begin),
                     next < 0 || next >= size ? "" : std::to_string(end), step == 1 ? "" : fmt::format(":{}", step));
}

/// Takes the ranges of a term of shape `from`, and adds and drops axes of size 1 to give `to`.
Formula subscript(const Dims& from, const std::vector<Range>& ranges, const Dims& to) {
  Names parts;
  auto next = to.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (ranges[axis].count == 1 && (next == to.end() || *next != 1)) {
      parts.push_back(std::to_string(ranges[axis].begin));
      continue;
    }
    for (; *next != ranges[axis].count; ++next) parts.emplace_back("None");
    ++next;
    parts.push_back(textOf(ranges[axis], from[axis]));
  }
  parts.insert(parts.end(), to.end() - next, "None");
  while (parts.back() == ":") parts.pop_back();
  return {fmt::format("#0[{}]", fmt::join(parts, ", "))};
}

TermId ranged(CellWriter& cell, TermId term, const std::vector<Range>& ranges) {
  if (ranges == wholeRanges(cell.shape(term))) return term;
  Dims shape;
  for (const Range& range : ranges) shape.push_back(range.count);
  return cell.compute(shape, subscript(cell.shape(term), ranges, shape), {term}, {Kind::Slice, {term}, {}, ranges});
}

/// What a broadcast from `small` to `large` starts from once it has the shape `to`, unless that mixes the two kinds of
/// axes.
std::optional<Dims> reshapedBeforeBroadcast(const Dims& small, const Dims& large, const Dims& to) {
  std::vector<std::pair<bool, int64_t>> runs;
  for (size_t axis = 0; axis < large.size(); ++axis) {
    if (large[axis] == 1) continue;
    if (runs.empty() || runs.back().first != (small[axis] == 1)) runs.emplace_back(small[axis] == 1, 1);
    runs.back().second *= large[axis];
  }
  Dims result;
  auto run = runs.begin();
  for (int64_t size : to) {
    if (size > 1 && run->second % size != 0) return std::nullopt;
    result.push_back(size == 1 || run->first ? 1 : size);
    if (size <= 1) continue;
    run->second /= size;
    if (run->second == 1) ++run;
  }
  return result;
}

/// The same elements as a range of an axis of `other`, which is `shape` reshaped.
std::optional<std::pair<size_t, Range>> rangeIn(const Dims& other, const Dims& shape, size_t axis, Range range) {
  const int64_t inner = countAfter(shape, axis);
  for (size_t at = 0; at < other.size(); ++at) {
    if (other[at] == 1 || countBefore(other, at) != countBefore(shape, axis)) continue;
    const int64_t own = countAfter(other, at);
    if (own == inner) return std::pair(at, range);
    if (range.step == 1 && range.begin * inner % own == 0 && range.count * inner % own == 0)
      return std::pair(at, Range{range.begin * inner / own, range.count * inner / own});
  }
  return std::nullopt;
}

TermId sliceThrough(CellWriter& cell, TermId term, size_t axis, Range range, int depth) {
  Dims shape = cell.shape(term);
  if (range.count == 1) range.step = 1;
  if (range == Range{0, shape[axis]}) return term;
  shape[axis] = range.count;
  const Move& move = cell.move(term);
  const Kind kind = depth < kMaxDepth ? move.kind : Kind::None;
  if (kind == Kind::Reshape) {
    if (const auto inner = rangeIn(cell.shape(move.from[0]), cell.shape(term), axis, range))
      return reshape(cell, sliceThrough(cell, move.from[0], inner->first, inner->second, depth + 1), shape);
  } else if (kind == Kind::Broadcast) {
    const bool repeats = cell.shape(move.from[0])[axis] == 1;
    return broadcast(cell, repeats ? move.from[0] : sliceThrough(cell, move.from[0], axis, range, depth + 1), shape);
  } else if (kind == Kind::Concat && move.axes[0] == axis && range.step == 1) {
    std::vector<TermId> parts;
    for (TermId part : move.from) {
      const int64_t size = cell.shape(part)[axis];
      const int64_t begin = std::max<int64_t>(range.begin, 0), end = std::min(range.begin + range.count, size);
      if (begin < end) parts.push_back(sliceThrough(cell, part, axis, {begin, end - begin}, depth + 1));
      range.begin -= size;
    }
    return concat(cell, parts, axis);
  }
  auto [whole, ranges] = asRanges(cell, term);
  Range& own = ranges[axis];
  own = {own.begin + range.begin * own.step, range.count, range.count == 1 ? 1 : own.step * range.step};
  return ranged(cell, whole, ranges);
}

/// The one range that two neighbours in a concat are.
std::optional<TermId> merged(CellWriter& cell, TermId a, TermId b, size_t axis) {
  auto [whole, first] = asRanges(cell, a);
  auto [other, second] = asRanges(cell, b);
  if (whole != other || first[axis].step != 1 || second[axis].step != 1) return std::nullopt;
  if (first[axis].begin + first[axis].count != second[axis].begin) return std::nullopt;
  first[axis].count += second[axis].count;
  second[axis] = first[axis];
  return first == second ? std::optional(ranged(cell, whole, first)) : std::nullopt;
}

TermId concatAsTheyAre(CellWriter& cell, const std::vector<TermId>& given, size_t axis) {
  Dims shape = cell.shape(given[0]);
  shape[axis] = 0;
  std::vector<TermId> parts;
  for (TermId whole : given) {
    shape[axis] += cell.shape(whole)[axis];
    const Move& move = cell.move(whole);
    const bool opens = move.kind == Kind::Concat && move.axes[0] == axis && parts.size() + move.from.size() < kMaxParts;
    for (TermId part : opens ? move.from : std::vector{whole}) {
      const std::optional<TermId> both = parts.empty() ? std::nullopt : merged(cell, parts.back(), part, axis);
      if (both) parts.pop_back();
      parts.push_back(both.value_or(part));
    }
  }
  if (parts.size() == 1) return parts[0];
  Names operands;
  for (size_t i = 0; i < parts.size(); ++i) operands.push_back(fmt::format("${}", i));
  const Formula formula{fmt::format("concat({}{})", fmt::join(operands, ", "), axisArgument(axis, shape.size()))};
  return cell.compute(shape, formula, parts, {Kind::Concat, parts, {axis}});
}

/// Shapes in which the parts can be joined along `axis`.
struct Joint {
  Dims shape;
  size_t axis;

  Dims shapeFor(int64_t count) const {
    Dims own = shape;
    own[axis] = count / (countOf(shape) / shape[axis]);
    return own;
  }

  /// In reshapes, of which a subscript is the cheapest.
  int64_t cost(const CellWriter& cell, const std::vector<TermId>& parts) const {
    int64_t cost = 0;
    for (TermId part : parts) {
      const Dims& plain = cell.shape(before(cell, part, Kind::Reshape));
      const Dims needed = shapeFor(countOf(plain));
      if (countOf(needed) != countOf(plain)) return INT64_MAX;
      cost += needed == plain ? 0 : squeezed(needed) == squeezed(plain) ? 1 : 3;
    }
    return cost;
  }
};

TermId remade(CellWriter& cell, TermId term, const std::vector<TermId>& from) {
  const Move& move = cell.move(term);
  if (from == move.from) return term;
  switch (move.kind) {
    case Kind::Transpose: return transpose(cell, from[0], move.axes);
    case Kind::Concat: return concat(cell, from, move.axes[0]);
    case Kind::Broadcast: return broadcast(cell, from[0], cell.shape(term));
    case Kind::Slice: {
      TermId result = from[0];
      for (size_t axis = 0; axis < move.ranges.size(); ++axis) result = slice(cell, result, axis, move.ranges[axis]);
      return result;
    }
    default: return reshape(cell, from[0], cell.shape(term));
  }
}

/// The term and all that it is moved from, each after its operands.
std::set<TermId> movesOf(const CellWriter& cell, TermId term) {
  std::set<TermId> found;
  for (std::vector<TermId> pending{term}; !pending.empty();) {
    const TermId next = pending.back();
    pending.pop_back();
    const std::vector<TermId>& from = cell.move(next).from;
    if (found.insert(next).second) pending.insert(pending.end(), from.begin(), from.end());
  }
  return found;
}

}  // namespace

TermId before(const CellWriter& cell, TermId term, Kind kind) {
  return cell.move(term).kind == kind ? cell.move(term).from[0] : term;
}

TermId reshape(CellWriter& cell, TermId term, const Dims& shape) {
  term = before(cell, term, Kind::Reshape);
  const Dims& old = cell.shape(term);
  if (old == shape) return term;
  if (const TermId small = before(cell, term, Kind::Broadcast); small != term) {
    if (const std::optional<Dims> inner = reshapedBeforeBroadcast(cell.shape(small), old, shape)) {
      return broadcast(cell, reshape(cell, small, *inner), shape);
    }
  }
  const Move move{Kind::Reshape, {term}};
  if (squeezed(old) != squeezed(shape))
    return cell.compute(shape, {fmt::format("reshape($0, {})", fmt::join(shape, ", "))}, {term}, move);
  const auto [whole, ranges] = asRanges(cell, term);
  return cell.compute(shape, subscript(cell.shape(whole), ranges, shape), {whole}, move);
}

TermId transpose(CellWriter& cell, TermId term, std::vector<size_t> permutation) {
  if (const Move& inner = cell.move(term); inner.kind == Kind::Transpose) {
    for (size_t& axis : permutation) axis = inner.axes[axis];
    term = inner.from[0];
  }
  Dims shape;
  std::vector<size_t> wide;
  for (size_t axis : permutation) {
    shape.push_back(cell.shape(term)[axis]);
    if (shape.back() > 1) wide.push_back(axis);
  }
  if (std::ranges::is_sorted(wide)) return reshape(cell, term, shape);
  if (const TermId small = before(cell, term, Kind::Broadcast); small != term)
    return broadcast(cell, transpose(cell, small, permutation), shape);
  const bool swapsLast = std::ranges::is_sorted(permutation.begin(), permutation.end() - 1) &&
                         permutation.back() + 2 == permutation.size();
  const Formula formula{swapsLast ? "transpose($0)" : fmt::format("transpose($0, {})", fmt::join(permutation, ", "))};
  return cell.compute(shape, formula, {term}, {Kind::Transpose, {term}, permutation});
}

TermId slice(CellWriter& cell, TermId term, size_t axis, Range range) {
  return sliceThrough(cell, term, axis, range, 0);
}

TermId concat(CellWriter& cell, const std::vector<TermId>& parts, size_t axis) {
  constexpr size_t kMostTries = 4;
  if (parts.size() == 1) return parts[0];
  Dims shape = cell.shape(parts[0]);
  const bool repeats = shape[axis] == 1 && std::ranges::count(parts, parts[0]) == std::ssize(parts);
  for (TermId part : std::span(parts).subspan(1)) shape[axis] += cell.shape(part)[axis];
  if (repeats) return broadcast(cell, parts[0], shape);

  Joint best{shape, axis};
  for (TermId part : std::span(parts).first(std::min(parts.size(), kMostTries))) {
    const Dims& plain = cell.shape(before(cell, part, Kind::Reshape));
    for (size_t at = 0; at < plain.size(); ++at) {
      const Joint joint{plain, at};
      if (countBefore(plain, at) == countBefore(shape, axis) && joint.cost(cell, parts) < best.cost(cell, parts))
        best = joint;
    }
  }
  std::vector<TermId> fitting;
  fitting.reserve(parts.size());
  for (TermId part : parts) fitting.push_back(reshape(cell, part, best.shapeFor(countOf(cell.shape(part)))));
  return reshape(cell, concatAsTheyAre(cell, fitting, best.axis), shape);
}

TermId broadcast(CellWriter& cell, TermId term, const Dims& shape) {
  if (cell.shape(term) == shape) return term;
  term = before(cell, term, Kind::Broadcast);
  const TermId plain = before(cell, term, Kind::Reshape);
  const Dims &own = cell.shape(term), &bare = cell.shape(plain);
  const bool addsFirstAxes = bare.size() <= own.size() && std::equal(bare.rbegin(), bare.rend(), own.rbegin());
  return cell.compute(shape, {fmt::format("broadcast_to($0, {})", fmt::join(shape, ", "))},
                      {addsFirstAxes ? plain : term}, {Kind::Broadcast, {term}});
}

Place originOf(const CellWriter& cell, Place place) {
  for (const Move* move; (move = &cell.move(place.term))->kind != Kind::None;) {
    const Dims& shape = cell.shape(place.term);
    place.term = move->from[0];
    if (move->kind == Kind::Reshape) continue;
    Dims at(shape.size());
    for (size_t axis = shape.size(); axis-- > 0; place.index /= shape[axis]) {
      const int64_t index = place.index % shape[axis];
      at[move->kind == Kind::Transpose ? move->axes[axis] : axis] =
          move->kind == Kind::Slice ? move->ranges[axis].begin + index * move->ranges[axis].step : index;
    }
    for (size_t i = 1; move->kind == Kind::Concat && at[move->axes[0]] >= cell.shape(place.term)[move->axes[0]]; ++i) {
      at[move->axes[0]] -= cell.shape(place.term)[move->axes[0]];
      place.term = move->from[i];
    }
    const Dims& from = cell.shape(place.term);
    for (size_t axis = 0; axis < from.size(); ++axis) place.index = place.index * from[axis] + at[axis] % from[axis];
  }
  return place;
}

std::vector<TermId> originsOf(const CellWriter& cell, TermId term) {
  std::vector<TermId> origins;
  std::ranges::copy_if(movesOf(cell, term), std::back_inserter(origins),
                       [&](TermId one) { return cell.move(one).kind == Kind::None; });
  return origins;
}

TermId withOrigins(CellWriter& cell, TermId term, const std::function<TermId(TermId)>& replace) {
  std::map<TermId, TermId> made;
  for (TermId old : movesOf(cell, term)) {
    std::vector<TermId> from = cell.move(old).from;
    for (TermId& operand : from) operand = made.at(operand);
    made[old] = from.empty() ? reshape(cell, replace(old), cell.shape(old)) : remade(cell, old, from);
  }
  return made.at(term);
}

}  // namespace rnnc::onnx
