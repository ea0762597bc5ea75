#include "frontend/onnx/translation.h"

#include <algorithm>
#include <ranges>

#include "frontend/onnx/totals.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

bool isSameAlong(const Value& value, size_t axis) {
  if (value.isComputed()) return value.isUniform() || unrepeated(value).axes[axis].size == 1;
  return *taken(value, axis, std::vector<int64_t>(value.axes[axis].size, 0)).elements == *value.elements;
}

bool isPlainRole(const Axis& axis) { return axis == Axis::of(kTime) || axis == Axis::of(kBatch); }

Value firstElementOf(const Value& value) {
  Value first = sliced(withAxes(value, {{value.count()}}), 0, 0, 1);
  return withAxes(first, Axes(value.axes.size()));
}

Dims withoutLeadingOnes(Dims dims) {
  dims.erase(dims.begin(), std::ranges::find_if(dims, [](int64_t size) { return size > 1; }));
  return dims.empty() ? Dims{1} : dims;
}

/// The shape in which operands that need no broadcasting already are, if they agree.
std::optional<Dims> sharedShape(const Values& operands, const Dims& whole) {
  std::set<Dims> shapes;
  for (const Value& operand : operands) {
    if (operand.count() == 1) continue;
    if (operand.count() != countOf(whole)) return std::nullopt;
    if (operand.isComputed()) shapes.insert(squeezed(operand.cell->shape(operand.term)));
  }
  return shapes.size() == 1 ? *shapes.begin() : squeezed(whole);
}

}  // namespace

int64_t Translation::known(const Integer& integer) const {
  const std::optional<int64_t> value = frame().valueOf(integer);
  if (!value) fail<Fallback>("it needs a fixed number, but gets one that depends on the steps or the batch");
  return *value;
}

const Integers& Translation::integers(const Value& value) const {
  if (value.integers() && std::ranges::all_of(value.axes, &Axis::isFixed)) return *value.integers();
  if (value.isComputed() ? !value.cell->reads(value.term).input : !value.floats())
    fail<Fallback>("it needs {} before the model runs, but that depends on the steps or the batch", quote(value.name));
  fail("{} must hold integers that are known before the model runs", quote(value.name));
}

std::vector<int64_t> Translation::knownIntegers(const Value& value) const {
  std::vector<int64_t> numbers;
  for (const Integer& integer : integers(value)) numbers.push_back(known(integer));
  return numbers;
}

Axis Translation::axisOfSize(const Integer& size) const {
  const std::optional<Integer> rest = size.batch ? exactQuotientOf(size, kSequences) : size;
  if (!size.isKnown() && rest && (size.scale == 1 || (size.scale > 1 && !frame().valueOf(size)))) {
    if (rest->isKnown()) return {rest->offset, std::string(1, kBatch) + std::string(rest->offset > 1, kFixed)};
    if (rest->grows() && std::abs(rest->offset) <= kMaxGrownElements)
      return {rest->rate(), std::string(1, kTime) + std::string(size.batch, kBatch), *rest};
  }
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

Value Translation::fitted(Value value, const Axes& axes) {
  const auto misfit = [&, shape = value.axes] {
    return fmt::format("{} has shape {}, which does not fit {}", quote(value.name), toString(shape), toString(axes));
  };
  if (value.axes.size() > axes.size()) throw Error(misfit());
  if (value.axes.size() < axes.size()) value.head = nullptr;
  value.axes.insert(value.axes.begin(), axes.size() - value.axes.size(), Axis());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Axis own = value.axes[i];
    if (own == axes[i] || own == Axis()) continue;
    if (own.isFixed() && axes[i].isFixed()) throw Error(misfit());
    // A constant is the same all along merged axes, so their order does not matter.
    const bool isAsLong = own.isFixed() ? frame().sizeOf(axes[i]) == own.size
                                        : !value.isComputed() && own.wholeSize() == axes[i].wholeSize();
    if (isAsLong && isSameAlong(value, i)) {
      value = sliced(value, i, 0, 1);
      value.axes[i] = {};
    } else if (!isAsLong || value.isComputed() || !isPlainRole(axes[i]) || order != Order()) {
      throw Fallback(misfit());
    } else {
      return fitted(promote(value, axes), axes);
    }
  }
  return value;
}

Value Translation::promote(const Value& constant, const Axes& axes) {
  Source source{{constant.name, {}, constant.type}};
  const Dims sizes = dimsOf(constant.axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool varies = sizes[i] > 1 && isPlainRole(axes[i]) && frame().sizeOf(axes[i]) == sizes[i];
    source.axes.push_back(varies ? axes[i] : Axis{sizes[i]});
  }
  source.constant = constant.floats() ? Tensor::ofFloats(sizes, *constant.floats())
                                      : Tensor::ofIntegers(sizes, knownIntegers(withAxes(constant, fixedAxes(sizes))));
  return addSource(std::move(source));
}

TermId Translation::constantTerm(const Value& constant, const Dims& shape) {
  if (constant.count() == 0) fail("{} has no elements", quote(constant.name));
  if (constant.rowIndex != RowIndex::None) fail<Fallback>("it numbers the sequences of the batch");
  const auto everywhere = [&](TermId term) {
    return broadcast(cell, reshape(cell, term, Dims(shape.size(), 1)), shape);
  };
  if (const std::optional<TermId> counted = countedFor(*this, constant)) {
    time.readsAllSteps = true;
    return everywhere(*counted);
  }
  Value numbers = constant;
  if (constant.integers()) {
    Floats floats;
    for (const Integer& integer : *constant.integers()) floats.push_back(static_cast<float>(known(integer)));
    numbers.elements = std::make_shared<const Elements>(std::move(floats));
  }
  if (numbers.isUniform() && isLiteral(numbers.floats()->front())) return everywhere(number(numbers.floats()->front()));
  // Exporters name what they have computed "onnx::Add_12", or "/fc/Constant_output_0".
  const std::string& name = constant.name;
  const bool isNamed = !name.empty() && name.find("::") == std::string::npos && name[0] != '/';
  const Dims own = shape.size() > kMaxDeclaredAxes ? Dims{constant.count()} : shape;
  const TermId param = declareFor({numbers}, isNamed ? name : hint + "_constant", own,
                                  {"param", ": " + literal(own), {}, {{"", withAxes(numbers, fixedAxes(own)), name}}});
  return reshape(cell, param, shape);
}

Value Translation::inCell(const Value& value) {
  if (value.isComputed()) return value;
  Value result = valueOf(termOf(value), value.axes, value.type);
  result.name = value.name;
  result.format = value.format;
  return result;
}

TermId Translation::termOf(const Value& value, const Dims& shape) {
  if (countOf(shape) != value.count())
    fail("{} has shape {}, but needs {}", quote(value.name), toString(value.axes), literal(shape));
  return value.isComputed() ? reshape(cell, value.term, shape) : constantTerm(value, shape);
}

Value Translation::valueOf(TermId term, Axes axes, Type type) {
  Value value{.axes = Axes(axes.size()), .elements = nullptr, .type = type, .cell = &cell};
  value.term = before(cell, term, Move::Kind::Reshape);
  value.order = order.within(axes);
  return countOf(cell.shape(term)) == 1 ? repeated(value, axes) : withAxes(value, std::move(axes));
}

TermId Translation::compute(Dims shape, const Formula& formula, std::vector<TermId> operands) {
  checkGrowth(fixedAxes(shape));
  return cell.compute(std::move(shape), formula, std::move(operands));
}

Value Translation::elementwise(const Formula& formula, Values operands, Type type) {
  // What is computed at run time comes first, since it has the say on the order of merged axes.
  std::vector<Axes> shapes;
  for (const Value& operand : operands)
    shapes.insert(operand.isComputed() ? shapes.begin() : shapes.end(), operand.axes);
  const Axes axes = commonAxes(shapes);
  Dims small(axes.size(), 1);
  for (Value& operand : operands) {
    operand = fitted(operand, axes);
    operand = operand.isUniform() ? firstElementOf(operand) : unrepeated(operand);
    for (size_t at = 0; at < axes.size(); ++at) small[at] = std::max(small[at], operand.axes[at].size);
  }
  if (countOf(axes) == 0) return Value::of(axes, type == Type::Float ? Elements(Floats()) : Integers(), type);

  const std::optional<Dims> shared = sharedShape(operands, small);
  std::vector<TermId> terms;
  for (const Value& operand : operands) {
    Dims own;
    for (size_t at = 0; at < axes.size(); ++at) {
      if (small[at] > 1) own.push_back(operand.axes[at].size);
    }
    terms.push_back(termOf(operand, shared && operand.count() > 1 ? *shared : withoutLeadingOnes(own)));
  }
  const TermId term = compute(shared.value_or(squeezed(small)), formula, terms);
  Axes smallAxes = axes;
  for (size_t at = 0; at < axes.size(); ++at) smallAxes[at].size = small[at];
  return repeated(valueOf(term, smallAxes, type), axes);
}

TermId Translation::number(float number) {
  return compute({1}, {literal(number), literal(number).starts_with('-') ? Binds::Negation : Binds::Atom}, {});
}

TermId Translation::declareFor(const Values& constants, std::string_view name, Dims shape, Declaration declaration) {
  decltype(declared_)::key_type key{declaration.keyword + declaration.rest, {}};
  for (const Weight& weight : declaration.weights) key.first += weight.change;
  for (const Value& constant : constants) key.second.push_back(constant.elements);
  const auto [found, isNew] = declared_.try_emplace(std::move(key));
  if (isNew) found->second = cell.declare(name, std::move(shape), std::move(declaration));
  return found->second;
}

Value Translation::converted(const Value& value, const Formula& formula, std::function<double(double)> convert,
                             Values others) {
  others.insert(others.begin(), value);
  Value result = elementwise(formula, std::move(others), value.type);
  if (!result.isComputed()) return value;
  const TermId term = originOf(cell, {result.term, 0}).term, from = cell.operands(term)[0];
  if (countOf(cell.shape(from)) == countOf(cell.shape(term)))
    conversions_.try_emplace(term, Conversion{from, std::move(convert)});
  result.name = value.name;
  result.format = value.format;
  result.squeezedBy = value.squeezedBy;
  if (value.isComputed()) result.order = value.order;
  return result;
}

Value Translation::beforeConversion(const Value& value) {
  if (!value.isComputed()) return value;
  const TermId term = withOrigins(cell, value.term, [&](TermId origin) {
    const auto conversion = conversions_.find(origin);
    return conversion == conversions_.end() ? origin : conversion->second.from;
  });
  Value result = value;
  result.term = before(cell, term, Move::Kind::Reshape);
  return result;
}

Value Translation::checked(const Value& value, const Value& fails, const Node& node, std::string_view why) {
  if (!fails.isComputed()) {
    if (fails.count() > 0 && fails.uniformNumber() != 0) fail("{}", why);
    return value;
  }
  const Formula formula{"nan_where($1, $0)",
                        Binds::Atom,
                        {"# Stands for a number that the graph's type would hold, and f32 does not.\n"
                         "fn nan_where(fails, v) = where(fails, 0 / 0, v)"}};
  Value result = converted(value, formula, std::identity(), {fails});
  const TermId term = originOf(cell, {result.term, 0}).term;
  // No output can come from a loop's body, and steps before or after a tensor's own may hold anything.
  if (cell.depth(term) == 0 && order.lag <= 0 && !forms.flushes && forms.period == 1)
    ports.checks.push_back({term, cell.operands(term)[1], fmt::format("{}: {}", node.describe(), why)});
  return result;
}

Dims Translation::portShape(const Axes& axes) const {
  const Dims own = frame().mode == Mode::Streaming ? Dims() : dimsOf(axes);
  if (frame().hasBatch && !own.empty()) return squeezed(own);
  return own.empty() || own.size() > kMaxDeclaredAxes ? Dims{countOf(axes)} : own;
}

Value Translation::addSource(Source source) {
  std::ranges::replace(source.axes, Axis::of(kTime), Axis::along(paces().steps()));
  checkGrowth(source.axes);
  Value value = Value::of(source.axes, source.type == Type::Float ? Elements(Floats()) : Integers(), source.type);
  if (value.count() > 0) {
    Feed feed{Feed::Kind::Floats, "", boundary.sources.size(), {}, portShape(source.axes)};
    feed.perStep = hasRole(source.axes, kTime) || !frame().hasTime;
    const TermId term =
        cell.declare(source.name, feed.shape, {feed.perStep ? "input" : "static", ": " + literal(feed.shape)});
    sources_[term] = feed.source;
    addFeed(term, std::move(feed));
    value = valueOf(term, source.axes, source.type);
  }
  value.name = source.name;
  value.format = source.format;
  boundary.sources.push_back(std::move(source));
  return value;
}

Value Translation::addFedInput(const GraphTensor& input, const std::string& output) {
  checkGrowth(input.axes);
  if (countOf(input.axes) == 0) fail("input {} has no elements, so it cannot be a state", quote(input.name));
  const Dims shape = portShape(input.axes);
  const TermId state = ports.fedStates.emplace_back(cell.declareState(input.name, shape));
  cell.reads(state).input = true;
  addFeed(state, {Feed::Kind::State, "", boundary.sources.size(), {}, shape});
  boundary.sources.push_back({input});
  boundary.fedStates.push_back({input, output, "", shape});
  Value value = valueOf(state, input.axes, input.type);
  value.name = input.name;
  value.format = input.format;
  return value;
}

std::optional<size_t> Translation::sourceOf(TermId term) const {
  const auto found = sources_.find(term);
  return found == sources_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<FunctionOfInput> Translation::functionOf(const Value& value, int64_t element) const {
  constexpr size_t kMaxConversions = 8;
  std::vector<const Conversion*> chain;
  Place place = originOf(cell, {value.term, element});
  while (chain.size() < kMaxConversions && conversions_.contains(place.term))
    place = originOf(cell, {chain.emplace_back(&conversions_.at(place.term))->from, place.index});
  if (!sourceOf(place.term) && !functions_.contains(place.term)) return std::nullopt;
  FunctionOfInput function = sourceOf(place.term) ? FunctionOfInput{place, std::identity()} : functions_.at(place.term);
  for (const Conversion* conversion : std::views::reverse(chain)) {
    function.apply = [inner = function.apply, outer = conversion->apply](double number) {
      return outer(inner(number));
    };
    function.operations = std::max(function.operations, 1);
  }
  return function;
}

TermId Translation::inputFrom(Place place, Feed::Kind kind) {
  const auto [found, isNew] = inputs_.try_emplace({place, kind});
  if (!isNew) return found->second;
  const size_t index = *sourceOf(place.term);
  const Source& source = boundary.sources[index];
  const bool isMask = kind == Feed::Kind::Mask, perStep = isMask || hasRole(source.axes, kTime) || !frame().hasTime;
  found->second =
      cell.declare(isMask ? "mask" : source.name, {1}, {perStep ? "input" : "static", isMask ? ": [1]" : ": int"});
  addFeed(found->second, {kind, "", index, {place.index}, isMask ? Dims{1} : Dims(), perStep});
  return found->second;
}

const Value& Call::operator[](size_t index) const {
  if (!has(index)) fail("it lacks its input number {}", index + 1);
  return *operands[index];
}

std::optional<std::vector<int64_t>> Call::list(std::string_view attribute, size_t input) const {
  if (has(input) && !node.has(attribute)) return translation.knownIntegers((*this)[input]);
  return node.has(attribute) ? std::optional(node.attribute(attribute).integers) : std::nullopt;
}

std::string scopeOf(const Node& node, std::string_view fallback) {
  const size_t slash = node.name.rfind('/');
  if (slash != std::string::npos && slash > 0) return node.name.substr(0, slash);
  return lowered(fallback);
}

}  // namespace rnnc::onnx
