#include "frontend/onnx/translation.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// Of one concat. A graph that shuffles more finely would give a cell that takes minutes to compile.
constexpr size_t kMaxRuns = 512;

constexpr std::string_view kRunningSum = R"(cell RunningSum(N) {
  input v: [N]
  state total: [N]
  state lost: [N]

  # Kahan's sum: what one addition rounds away goes into the next.
  term = v + lost
  total' = total + term
  lost' = stop_grad(where(abs(total') < 3e38, term - (total' - total), 0))
  output y = total'
})";

constexpr std::string_view kRunningMax = R"(cell RunningMax(N) {
  input v: [N]
  state peak: [N]
  state begun: [1]

  peak' = where(begun, max(peak, v), v)
  begun' = 1
  output y = peak'
})";

bool isSameAlong(const Value& value, size_t axis) {
  return *taken(value, axis, std::vector<int64_t>(value.axes[axis].size, 0)).elements == *value.elements;
}

/// How many lanes at the front are neighbours in one vector, or copies of one element.
size_t runLength(std::span<const Lane> lanes) {
  const int32_t step = lanes.size() > 1 && lanes[1] == lanes[0] ? 0 : 1;
  size_t length = 1;
  while (length < lanes.size() && lanes[length] == Lane{lanes[0].vector, lanes[length - 1].index + step}) ++length;
  return length;
}

}  // namespace

int64_t Translation::known(const Integer& integer) const {
  const std::optional<int64_t> value = frame().valueOf(integer);
  if (!value) fail("it needs a fixed number, but gets one that depends on the steps or the batch");
  return *value;
}

const Integers& Translation::integers(const Value& value) const {
  if (!value.integers() || !std::ranges::all_of(value.axes, &Axis::isFixed)) {
    fail("{} must hold integers that are known before the model runs", quote(value.name));
  }
  return *value.integers();
}

std::vector<int64_t> Translation::knownIntegers(const Value& value) const {
  std::vector<int64_t> numbers;
  for (const Integer& integer : integers(value)) numbers.push_back(known(integer));
  return numbers;
}

Axis Translation::axisOfSize(const Integer& size) const {
  if (size.scale == 1 && size.offset == 0) return {1, std::string(size.steps, kTime) + std::string(size.batch, kBatch)};
  const int64_t fixed = known(size);
  if (fixed < 0) fail("it makes an axis of size {}", fixed);
  return {fixed};
}

Axes Translation::commonAxes(std::span<const Axes> shapes) {
  Axes common;
  for (const Axes& axes : shapes) {
    if (axes.size() > common.size()) common.insert(common.begin(), axes.size() - common.size(), Axis());
    auto into = common.end() - std::ssize(axes);
    for (const Axis& axis : axes) {
      if (*into == Axis() || (into->isFixed() && !axis.isFixed())) *into = axis;
      ++into;
    }
  }
  return common;
}

Value Translation::conform(Value value, const Axes& axes) {
  const auto refuse = [&, shape = value.axes] {
    fail("{} has shape {}, which does not fit {}{}", quote(value.name), toString(shape), toString(axes),
         frame().steps || frame().batch ? "; an export that leaves the steps and the batch open may import" : "");
  };
  if (value.axes.size() > axes.size()) refuse();
  value.axes.insert(value.axes.begin(), axes.size() - value.axes.size(), Axis());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis& own = value.axes[i];
    if (own == axes[i] || own == Axis()) continue;
    // A constant is the same all along merged axes, so their order does not matter.
    if (!own.isFixed() && !value.lanes() && Integer::sizeOf(own) == Integer::sizeOf(axes[i])) continue;
    if (!own.isFixed() || axes[i].isFixed() || frame().sizeOf(axes[i]) != own.size) refuse();
    if (isSameAlong(value, i)) {
      value = taken(value, i, std::vector<int64_t>{0});
    } else if (value.lanes() || axes[i].roles.size() > 1 || order != Order()) {
      refuse();
    } else {
      return conform(promote(value, axes), axes);
    }
  }
  return repeated(value, axes);
}

Value Translation::promote(const Value& constant, const Axes& axes) {
  Source source{{constant.name, {}, constant.type}};
  std::vector<int64_t> sizes;
  for (size_t i = 0; i < axes.size(); ++i) {
    sizes.push_back(constant.axes[i].size);
    const bool varies = sizes[i] > 1 && axes[i].roles.size() == 1 && frame().sizeOf(axes[i]) == sizes[i];
    source.axes.push_back(varies ? axes[i] : Axis{sizes[i]});
  }
  source.constant = constant.floats() ? Tensor::ofFloats(sizes, *constant.floats())
                                      : Tensor::ofIntegers(sizes, knownIntegers(withAxes(constant, fixedAxes(sizes))));
  return addSource(std::move(source));
}

Value Translation::inCell(const Value& value) {
  if (value.lanes()) return value;
  if (value.count() == 0) fail("{} has no elements", quote(value.name));
  Value numbers = value;
  if (const std::optional<VectorId> counted = countedFor(value)) {
    readsAllSteps = true;
    return valueOf(*counted, value.axes, value.type);
  }
  if (value.integers()) {
    Floats floats;
    for (const Integer& integer : *value.integers()) floats.push_back(static_cast<float>(known(integer)));
    numbers.elements = std::make_shared<const Elements>(std::move(floats));
  }
  if (numbers.isUniform() && isLiteral(numbers.floats()->front())) {
    return valueOf(number(numbers.floats()->front()), value.axes, value.type);
  }
  const int64_t width = value.count();
  // Exporters name what they have computed "onnx::Add_12", or "/fc/Constant_output_0".
  const bool isNamed = !value.name.empty() && value.name.find("::") == std::string::npos && value.name[0] != '/';
  const VectorId param =
      declareFor({numbers}, isNamed ? value.name : hint + "_constant", width,
                 {"param", fmt::format(": [{}]", width), {}, {{"", withAxes(numbers, {{width}}), value.name}}});
  return valueOf(param, value.axes, value.type);
}

VectorId Translation::runOf(std::span<const Lane> lanes) {
  const int64_t width = std::ssize(lanes);
  const auto [vector, begin] = lanes.front();
  if (width > 1 && lanes[1] == lanes[0]) {
    const Value ones = Value::of({{width}}, Floats(width, 1), Type::Float);
    const VectorId param =
        declareFor({}, "ones", width, {"param", fmt::format(": [{}] = 1", width), {}, {{"", ones, ""}}});
    return elementwise({"#0 * %1", Binds::Product}, {runOf(lanes.first(1)), param});
  }
  if (width == cell.width(vector)) return vector;
  return compute(width, {fmt::format("#0[{}:{}]", begin, begin + width)}, {vector});
}

VectorId Translation::vectorOf(const Value& value) {
  if (value.count() == 0) fail("{} has no elements", quote(value.name));
  const Value dynamic = inCell(value);
  std::vector<VectorId> runs;
  std::string pattern;
  for (std::span<const Lane> rest = *dynamic.lanes(); !rest.empty();) {
    if (runs.size() == kMaxRuns) fail("it would put a vector together from more than {} pieces", kMaxRuns);
    const size_t length = runLength(rest);
    pattern += fmt::format("{}${}", runs.empty() ? "concat(" : ", ", runs.size());
    runs.push_back(runOf(rest.first(length)));
    rest = rest.subspan(length);
  }
  return runs.size() == 1 ? runs[0] : compute(value.count(), {pattern + ")"}, runs);
}

VectorId Translation::operandOf(const Value& value) {
  const Value dynamic = inCell(value);
  return dynamic.isUniform() ? runOf(std::span(*dynamic.lanes()).first(1)) : vectorOf(dynamic);
}

Value Translation::valueOf(VectorId vector, Axes axes, Type type) const {
  Lanes lanes(countOf(axes), {vector, 0});
  if (cell.width(vector) > 1) {
    for (int32_t i = 0; i < std::ssize(lanes); ++i) lanes[i].index = i;
  }
  return Value::of(std::move(axes), std::move(lanes), type);
}

VectorId Translation::compute(int64_t width, const Formula& formula, std::vector<VectorId> operands) {
  return cell.compute(hint, width, formula, std::move(operands));
}

VectorId Translation::elementwise(const Formula& formula, std::vector<VectorId> operands) {
  int64_t width = 1;
  for (VectorId operand : operands) width = std::max(width, cell.width(operand));
  return compute(width, formula, std::move(operands));
}

VectorId Translation::number(float number) {
  return compute(1, {literal(number), literal(number).starts_with('-') ? Binds::Negation : Binds::Atom}, {});
}

VectorId Translation::declareFor(const Values& constants, std::string_view name, int64_t width,
                                 Declaration declaration) {
  decltype(declared_)::key_type key{declaration.keyword + declaration.rest, {}};
  for (const Weight& weight : declaration.weights) key.first += weight.change;
  for (const Value& constant : constants) key.second.push_back(constant.elements);
  const auto [found, isNew] = declared_.try_emplace(std::move(key));
  if (isNew) found->second = cell.declare(name, width, std::move(declaration));
  return found->second;
}

Value Translation::converted(const Value& value, const Formula& formula, std::function<double(double)> convert,
                             std::vector<VectorId> others) {
  const Value dynamic = inCell(value);
  others.insert(others.begin(), operandOf(dynamic));
  const VectorId vector = elementwise(formula, std::move(others));
  conversions_.try_emplace(vector, Conversion{dynamic, std::move(convert)});
  Value result = value;
  result.elements = valueOf(vector, value.axes).elements;
  result.counted.reset();
  return result;
}

Value Translation::beforeConversion(const Value& value) const {
  if (!value.lanes()) return value;
  Lanes lanes = *value.lanes();
  for (Lane& lane : lanes) {
    const auto conversion = conversions_.find(lane.vector);
    if (conversion != conversions_.end()) lane = (*conversion->second.from.lanes())[lane.index];
  }
  Value result = value;
  result.elements = std::make_shared<const Elements>(std::move(lanes));
  return result;
}

Value Translation::checked(const Value& value, const Value& fails, const Node& node, std::string_view why) {
  if (!fails.lanes()) {
    if (fails.uniformNumber() != 0) fail("{}", why);
    return value;
  }
  const VectorId condition = operandOf(fails);
  const Formula formula{"nan_where($1, $0)",
                        Binds::Atom,
                        {"# Stands for a number that the graph's type would hold, and f32 does not.\n"
                         "fn nan_where(fails, v) = where(fails, 0 / 0, v)"}};
  Value result = converted(value, formula, std::identity(), {condition});
  checks.push_back({result.lanes()->front().vector, condition, fmt::format("{}: {}", node.describe(), why)});
  return result;
}

VectorId Translation::running(OverTime kind, VectorId vector) {
  const auto [found, isNew] = running_.try_emplace({kind, vector});
  if (!isNew) return found->second;
  const bool sums = kind == OverTime::Sum;
  const int64_t width = cell.width(vector);
  const VectorId layer = cell.declare(vector == number(1) ? "counter"
                                      : sums              ? "running_sum"
                                                          : "running_max",
                                      0,
                                      {"layer",
                                       fmt::format(" = Running{}({})", sums ? "Sum" : "Max", width),
                                       {std::string(sums ? kRunningSum : kRunningMax)}});
  runningLayers[layer] = sums ? Names{".total", ".lost"} : Names{".peak", ".begun"};
  return found->second = cell.callOnce(layer, {vector}, width, {"_y"})[0];
}

VectorId Translation::overTime(OverTime kind, VectorId vector) {
  readsAllSteps = true;
  if (kind == OverTime::Sum || kind == OverTime::Max) {
    const VectorId total = elementwise({"last($0)"}, {running(kind, vector)});
    cell.reads(total).total = true;
    return total;
  }
  return elementwise({(kind == OverTime::First) != order.timeIsFlipped ? "first($0)" : "last($0)"}, {vector});
}

VectorId Translation::stepNumber() {
  const VectorId step = elementwise({"#0 - 1", Binds::Sum}, {running(OverTime::Sum, number(1))});
  cell.reads(step).wholeCall = true;
  return step;
}

VectorId Translation::stepCount() { return overTime(OverTime::Sum, number(1)); }

std::optional<VectorId> Translation::countedFor(const Value& value) {
  if (!value.integers() || !value.isUniform()) return value.counted;
  const Integer integer = value.integers()->front();
  if (!integer.steps || integer.batch) return std::nullopt;
  const bool didRead = readsAllSteps;
  VectorId counted = stepCount();
  readsAllSteps = didRead;
  if (integer.scale != 1)
    counted = elementwise({"#0 * %1", Binds::Product}, {counted, number(static_cast<float>(integer.scale))});
  return integer.offset == 0
             ? counted
             : elementwise({"#0 + %1", Binds::Sum}, {counted, number(static_cast<float>(integer.offset))});
}

Value Translation::addSource(Source source) {
  checkGrowth(source.axes);
  const int64_t width = countOf(source.axes);
  if (width == 0) fail("input {} has no elements", quote(source.name));
  Feed feed{Feed::Kind::Floats, "", boundary.sources.size(), std::vector<int64_t>(width)};
  std::iota(feed.elements.begin(), feed.elements.end(), 0);
  feed.perStep = hasRole(source.axes, kTime) || !frame().hasTime;
  const VectorId vector =
      cell.declare(source.name, width, {feed.perStep ? "input" : "static", fmt::format(": [{}]", width)});
  sources_[vector] = feed.source;
  addFeed(vector, std::move(feed));
  Value value = valueOf(vector, source.axes, source.type);
  value.name = source.name;
  boundary.sources.push_back(std::move(source));
  return value;
}

std::optional<size_t> Translation::sourceOf(VectorId vector) const {
  const auto found = sources_.find(vector);
  return found == sources_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<FunctionOfInput> Translation::functionOf(Lane lane) const {
  constexpr size_t kMaxConversions = 8;
  std::vector<const Conversion*> chain;
  while (chain.size() < kMaxConversions && conversions_.contains(lane.vector)) {
    lane = (*chain.emplace_back(&conversions_.at(lane.vector))->from.lanes())[lane.index];
  }
  if (!sourceOf(lane.vector) && !functions.contains(lane.vector)) return std::nullopt;
  FunctionOfInput function = sourceOf(lane.vector) ? FunctionOfInput{lane, std::identity()} : functions.at(lane.vector);
  for (const Conversion* conversion : std::views::reverse(chain)) {
    function.apply = [inner = function.apply, outer = conversion->apply](double number) {
      return outer(inner(number));
    };
    function.operations = std::max(function.operations, 1);
  }
  return function;
}

VectorId Translation::inputFrom(Lane lane, Feed::Kind kind) {
  const auto [found, isNew] = inputs_.try_emplace({lane, kind});
  if (!isNew) return found->second;
  const size_t index = *sourceOf(lane.vector);
  const Source& source = boundary.sources[index];
  const bool isMask = kind == Feed::Kind::Mask, perStep = isMask || hasRole(source.axes, kTime) || !frame().hasTime;
  found->second =
      cell.declare(isMask ? "mask" : source.name, 1, {perStep ? "input" : "static", isMask ? ": [1]" : ": int"});
  addFeed(found->second, {kind, "", index, {lane.index}, perStep});
  return found->second;
}

const Value& Call::operator[](size_t index) const {
  if (!has(index)) fail("it lacks its input number {}", index + 1);
  return *operands[index];
}

std::optional<std::vector<int64_t>> Call::list(std::string_view attribute, size_t input) const {
  if (has(input)) return translation.knownIntegers((*this)[input]);
  return node.has(attribute) ? std::optional(node.attribute(attribute).integers) : std::nullopt;
}

std::string scopeOf(const Node& node, std::string_view fallback) {
  const size_t slash = node.name.rfind('/');
  if (slash != std::string::npos && slash > 0) return node.name.substr(0, slash);
  return lowered(fallback);
}

}  // namespace rnnc::onnx
