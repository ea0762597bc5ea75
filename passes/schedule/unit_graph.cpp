#include "passes/schedule/unit_graph.h"

#include "passes/schedule/running_sums.h"
#include "passes/schedule/tiled_contraction.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using Kind = Node::Kind;
using rnn::widthOf;

/// The elements of a value that `width` units want: one each from `offset` on, or all the same one.
struct Span {
  Value value;
  int64_t offset;
  int64_t width;
  bool uniform = false;

  int64_t end() const { return offset + (uniform ? 1 : width); }
  bool isWhole() const { return offset == 0 && !uniform && width == widthOf(value); }
  auto key() const { return std::tuple(value, offset, width, int{uniform}); }
  Span from(int64_t unit) const { return {value, offset + unit, width - unit, uniform}; }
  Span of(Value other, int64_t shift = 0) const { return {other, offset + shift, width, uniform}; }
};

Span broadcast(Value value, int64_t width) { return {value, 0, width, widthOf(value) == 1 && width > 1}; }

/// These two only steer gradients.
bool passesValueOn(rnn::ApplyOp call) {
  return call.getFunction() == rnn::Function::StopGrad || call.getFunction() == rnn::Function::Surrogate;
}

bool isCostly(Value value) {
  auto contraction = value.getDefiningOp<rnn::ContractOp>();
  return value.getDefiningOp<rnn::MatmulOp>() || (contraction && contraction.folds());
}

/// A span up to the first place where a concat joins, as a span of the value that holds it.
Span firstPart(Span span) {
  while (true) {
    auto concat = span.value.getDefiningOp<rnn::ConcatOp>();
    if (auto slice = span.value.getDefiningOp<rnn::SliceOp>()) {
      span = span.of(slice.getInput(), slice.getOffset());
    } else if (concat && !span.uniform) {
      auto input = concat.getInputs().begin();
      for (; span.offset >= widthOf(*input); ++input) span.offset -= widthOf(*input);
      span = {*input, span.offset, std::min(span.width, widthOf(*input) - span.offset)};
    } else {
      return span;
    }
  }
}

bool isNestedScan(Operation* op) { return isa_and_present<rnn::ScanOp>(op) && isa<rnn::ScanOp>(op->getParentOp()); }

/// The nested scan that has a value, or null.
Operation* loopOf(Value value) {
  Operation* parent = value.getParentBlock()->getParentOp();
  return isNestedScan(parent) ? parent : nullptr;
}

/// The value from outside that this stands for in a nested scan, or null.
Value sourceOf(Value value) {
  auto part = value.getDefiningOp<rnn::PartOp>();
  return part && loopOf(value) ? part.getInput() : Value();
}

/// The first stage that can read a buffer in computing a value. A loop starts once what it takes in is ready.
int readyFor(Value value, const Buffer* buffer) {
  return buffer && buffer->within == loopOf(value) ? buffer->ready : 0;
}

struct TooLarge {};

class GraphBuilder {
 public:
  GraphBuilder(const JobPlan& plan, const Job& job, kernel::TargetAttr target, bool fuse,
               const DenseSet<Value>& exchanged)
      : plan_(plan), job_(job), scan_(job.scan), target_(target), fuse_(fuse), exchanged_(exchanged) {}

  UnitGraph build() {
    addStates();
    for (const Store& store : job_.stores) addStore(store);
    for (const Addition& addition : job_.additions) {
      if (auto outer = dyn_cast<rnn::AddOuterOp>(addition.op)) addOuter(outer);
    }
    addStateSinks();
    for (const Loop& loop : graph_.loops) addLoopSinks(loop);
    return std::move(graph_);
  }

  /// Values that were computed several times over, because units wanted overlapping parts of them.
  SmallVector<Value> repeatedValues() const {
    SmallVector<Value> values;
    for (auto [value, elements] : computed_) {
      const int64_t allowed = (isCostly(value) ? 1 : 2) * widthOf(value);
      if (elements > allowed && !exchanged_.contains(value)) values.push_back(value);
    }
    return values;
  }

 private:
  void checkSize() const {
    if (graph_.nodes.size() + graph_.sinks.size() > kMaxGraphSize) throw TooLarge();
  }

  Node* add(const Node& node) { return &graph_.nodes.emplace_back(node); }
  Buffer* add(const Buffer& buffer) { return &graph_.buffers.emplace_back(buffer); }

  void addStates() {
    if (!scan_) return;
    for (BlockArgument old : scan_.getBody()->getArguments()) {
      kernel::ArrayOp array = job_.states[old.getArgNumber()];
      const std::string label = scan_.getAlong() ? labelOf(old, "carried") : array.getLabel().str();
      buffers_[{old, 0}] = add(Buffer{.label = label, .width = widthOf(old), .state = array});
      olds_[buffers_[{old, 0}]] = old.getArgNumber();
    }
  }

  void addStore(const Store& store) {
    kernel::ArrayOp array = store.array;
    const int64_t stride = scan_ && scan_.getGroups() > 1 ? widthOf(store.value) : 0;
    const Span whole = broadcast(store.value, store.column || stride ? widthOf(store.value) : array.getWidth());
    for (int64_t at = 0; at < whole.width;) {
      const Span part = firstPart(whole.from(at));
      Node* node = nodeOf(part);
      if (plan_.hasZeroPadding(array)) node = zeroPadded(node);
      graph_.sinks.push_back({.node = node,
                              .array = array,
                              .offset = store.column.value_or(0) + at,
                              .only = store.only,
                              .stride = stride});
      at += part.width;
    }
  }

  void addOuter(rnn::AddOuterOp outer) {
    const int64_t blocks = rnn::matrixOf(outer.getGradient()).getBlocks() * outer.parts();
    auto operandOf = [&](Value value) { return settle([&] { return bufferOf(value, widthOf(value) / blocks); }); };
    graph_.outers[outer] = {operandOf(outer.getLeft()), operandOf(outer.getRight())};
  }

  /// Whether a value's rows are summed in an outer product, which a NaN in the padding would poison.
  bool isSummedOverSteps(Value value) const {
    return job_.rate == rnn::Rate::Step && llvm::any_of(job_.additions, [&](const Addition& addition) {
             return isa<rnn::AddOuterOp>(addition.op) && llvm::is_contained(addition.op->getOperands(), value);
           });
  }

  // A state holds its value through the padding. Its operand copies are only known once all its readers are.
  void addStateSinks() {
    if (!scan_) return;
    SmallVector<Node*> olds, nexts;
    for (auto [old, next] : llvm::zip(scan_.getBody()->getArguments(), scan_.getYield().getStates())) {
      Node* node = nodeOf(broadcast(next, widthOf(old)));
      olds.push_back(nodeOf({old, 0, widthOf(old)}));
      nexts.push_back(scan_.getAlong() ? node : unlessPadding(node, olds.back()));
    }
    for (Buffer& buffer : graph_.buffers) {
      if (!buffer.state) continue;
      graph_.sinks.push_back({.node = nexts[olds_.at(&buffer)], .buffer = &buffer, .old = olds[olds_.at(&buffer)]});
      buffer.owned = buffer.depth == 0 && !readInLoops_.contains(&buffer);
    }
    for (Node& node : graph_.nodes) {
      if (node.kind == Kind::Read && node.buffer && (node.uniform || node.width != node.buffer->width)) {
        node.buffer->owned = false;
      }
      for (const Whole& whole : node.wholes) {
        if (whole.buffer) whole.buffer->owned = false;
      }
    }
  }

  Node* constant(double number, int64_t width, Location location) {
    return add({.kind = Kind::Constant, .location = location, .width = width, .uniform = true, .number = number});
  }

  Node* apply(rnn::Function function, ArrayRef<Node*> operands, Location location) {
    Node node{.kind = Kind::Apply, .location = location, .width = operands[0]->width, .uniform = true};
    node.function = function;
    node.operands.assign(operands);
    for (const Node* operand : operands) {
      node.stage = std::max(node.stage, operand->stage);
      node.uniform &= operand->uniform;
    }
    return add(node);
  }

  Node* unlessPadding(Node* inside, Node* padding) {
    const Location nowhere = UnknownLoc::get(inside->location.getContext());
    Node*& active = active_[inside->width];
    if (!active) active = add({.kind = Kind::Active, .location = nowhere, .width = inside->width, .uniform = true});
    return apply(rnn::Function::Where, {active, inside, padding}, nowhere);
  }

  Node* zeroPadded(Node* node) {
    if (node->kind == Kind::Read && node->array && plan_.hasZeroPadding(node->array)) return node;
    return unlessPadding(node, constant(0, node->width, node->location));
  }

  Node* leaf(Kind kind, const Span& span, Buffer* buffer) {
    return add({.kind = kind,
                .location = span.value.getLoc(),
                .width = span.width,
                .stage = readyFor(span.value, buffer),
                .uniform = span.uniform,
                .offset = span.offset,
                .buffer = buffer});
  }

  void fill(Buffer* buffer, Node* node, int64_t at) {
    graph_.sinks.push_back({.node = node, .buffer = buffer, .offset = at, .within = buffer->within});
    buffer->ready = std::max(buffer->ready, node->stage + 1);
  }

  // A chain of ops can be longer than any stack, so nothing below recurses along one. What lacks a node asks for it and
  // gives null, and is tried again once that node is made.

  Node* ask(const Span& span) {
    checkSize();
    Node* known = nodes_.lookup(span.key());
    if (!known) asked_.push_back(span);
    return known;
  }

  template <class Attempt>
  std::invoke_result_t<Attempt> settle(Attempt attempt) {
    while (true) {
      if (auto* result = attempt()) return result;
      while (!asked_.empty()) {
        if (Node* node = makeNode(Span(asked_.back()))) nodes_[asked_.pop_back_val().key()] = node;
      }
    }
  }

  Node* nodeOf(const Span& span) {
    return settle([&] { return ask(span); });
  }

  /// A buffer that holds all of a value: as it is, or with a `depth` as an operand of products.
  Buffer* bufferOf(Value value, int64_t depth = 0) {
    if (const Value source = depth == 0 ? sourceOf(value) : Value()) {
      Buffer* outside = bufferOf(source);
      readInLoops_.insert(outside);
      return outside;
    }
    Buffer* buffer = buffers_.lookup({value, depth});
    if (!buffer) {
      buffer = buffers_[{value, depth}] = add(Buffer{
          .label = labelOf(value, "value") + (depth ? "_operand" : "_whole"), .width = widthOf(value), .depth = depth});
      buffer->within = loopOf(value);
      if (auto old = dyn_cast<BlockArgument>(value); old && buffer->within) {
        carried_[buffer->within].emplace_back(old, buffer);
      } else if (old) {
        buffer->state = buffers_.at({value, 0})->state;
        buffer->label = buffers_.at({value, 0})->label + "_operand";
        olds_[buffer] = old.getArgNumber();
      }
    }
    if (buffer->within && isa<BlockArgument>(value)) return buffer;
    if (depth == 0 && isNestedScan(value.getDefiningOp())) return collect(cast<OpResult>(value), buffer);
    if (const std::optional<RunningSum> sum = depth == 0 ? runningSumOf(value) : std::nullopt) {
      return filled_.contains(buffer) || fillWithSum(buffer, *sum) ? buffer : nullptr;
    }
    const bool isOneOp = (!fuse_ || isTiled(value)) && depth == 0 && !buffer->state && isWork(value.getDefiningOp());
    for (int64_t at = filled_.lookup(buffer); !buffer->state && at < buffer->width; filled_[buffer] = at) {
      const Span rest{value, at, buffer->width - at}, part = isOneOp ? rest : firstPart(rest);
      Node* node = isOneOp ? compute(part) : ask(part);
      if (!node) return nullptr;
      fill(buffer, depth > 0 && isSummedOverSteps(value) ? zeroPadded(node) : node, at);
      at += part.width;
    }
    return buffer;
  }

  /// Fills a buffer with an output of a nested scan.
  Buffer* collect(OpResult output, Buffer* buffer) {
    if (filled_.contains(buffer)) return buffer;
    auto scan = cast<rnn::ScanOp>(output.getOwner());
    const Loop* loop = loopFor(scan);
    if (!loop || !bufferOf(scan.getYield().getOperand(output.getResultNumber()))) return nullptr;
    collected_[scan].emplace_back(output, buffer);
    buffer->ready = loop->after + 1;
    filled_[buffer] = buffer->width;
    return buffer;
  }

  const Loop* loopFor(rnn::ScanOp scan) {
    const auto known = llvm::find_if(graph_.loops, [&](const Loop& loop) { return loop.scan == scan; });
    if (known != graph_.loops.end()) return &*known;
    int after = 0;
    for (const Value initial : scan.getInitials()) {
      const Node* node = ask(broadcast(initial, widthOf(initial)));
      if (!node) return nullptr;
      after = std::max(after, node->stage);
    }
    for (rnn::PartOp part : scan.getOps<rnn::PartOp>()) {
      if (arrayOf(part)) continue;
      const Buffer* buffer = bufferOf(part);
      if (!buffer) return nullptr;
      after = std::max(after, readyFor(part.getInput(), buffer) - 1);
    }
    rnn::YieldOp yield = scan.getYield();
    const auto isFilled = [&](Value value) { return bufferOf(value); };
    if (!llvm::all_of(yield.getStates(), isFilled) || !isFilled(yield.getOutputs().back())) return nullptr;
    return &graph_.loops.emplace_back(scan, loopOf(scan.getResult(0)), after);
  }

  // A turn's last stage only copies, so it overwrites nothing that the turn still reads.
  void addLoopSinks(Loop loop) {
    int last = 0;
    for (const Sink& sink : graph_.sinks) last = std::max(last, sink.within == loop.scan ? sink.node->stage + 1 : 0);
    for (Loop inner : graph_.loops) last = std::max(last, inner.within == loop.scan ? inner.after + 1 : 0);
    rnn::YieldOp yield = loop.scan.getYield();
    const auto copyOf = [&](Value value, int64_t width) {
      Node* node = leaf(Kind::Read, broadcast(value, width), bufferOf(value));
      node->stage = last;
      return node;
    };
    for (auto [old, buffer] : carried_.lookup(loop.scan)) {
      Node* initial = nodeOf(broadcast(loop.scan.getInitials()[old.getArgNumber()], buffer->width));
      graph_.sinks.push_back({.node = initial, .buffer = buffer, .within = loop.within});
      Node* next = copyOf(yield.getStates()[old.getArgNumber()], buffer->width);
      graph_.sinks.push_back({.node = next, .buffer = buffer, .within = loop.scan});
    }
    for (auto [output, buffer] : collected_.lookup(loop.scan)) {
      const Value part = yield.getOperand(output.getResultNumber());
      graph_.sinks.push_back({.node = copyOf(part, widthOf(part)),
                              .buffer = buffer,
                              .stride = widthOf(part),
                              .within = loop.scan,
                              .turn = bufferOf(yield.getOutputs().back())});
    }
  }

  std::optional<RunningSum> runningSumOf(Value value) {
    const bool canFold = fuse_ && scan_ && (target_.isGpu() || scan_.getGroups()) && !scan_.getAlong();
    auto op = value.getDefiningOp<rnn::ContractOp>();
    // The schedule `chunk` keeps no terms in registers.
    if (target_.isGpu() && rnn::periodOf(value) > 1) return std::nullopt;
    return canFold && op && op->getParentOp() == scan_ ? RunningSum::of(op, target_) : std::nullopt;
  }

  bool fillWithSum(Buffer* buffer, const RunningSum& sum) {
    const Span all{sum.terms, 0, widthOf(sum.terms)};
    const auto rounded = [&](Node* node) {
      if (!node || !sum.rounds) return node;
      return add({.kind = Kind::Round,
                  .location = UnknownLoc::get(target_.getContext()),
                  .width = node->width,
                  .stage = node->stage,
                  .operands = {node}});
    };
    Node* term = rounded(ask(all));
    if (term && sum.factor) {
      Node* factor = sum.spread ? readerOfWholes(Kind::Contract, all, sum.factor) : ask(all.of(sum.factor));
      if (factor && sum.spread) factor->contraction = sum.spread;
      term =
          factor ? apply(rnn::Function::Mul, {term, rounded(factor)}, UnknownLoc::get(target_.getContext())) : nullptr;
    }
    if (!term) return false;
    fill(buffer, term, 0);
    graph_.sinks.back().count = sum.count;
    graph_.sinks.back().inner = sum.inner;
    filled_[buffer] = buffer->width;
    return true;
  }

  std::optional<Whole> arrayOf(Value value) const {
    if (const Value source = sourceOf(value)) {
      const std::optional<Whole> whole = arrayOf(source);
      const bool isFixed = whole && whole->start == kernel::Start() && rnn::rateOf(source) != rnn::Rate::Step;
      return isFixed ? whole : std::nullopt;
    }
    if (auto part = value.getDefiningOp<rnn::PartOp>()) {
      if (regroups(part.getInput().getDefiningOp())) return std::nullopt;
      const auto [array, start] = plan_.arrayOf(part);
      return Whole{nullptr, array, start};
    }
    const kernel::ArrayOp array = value.getDefiningOp() ? plan_.arrayOf(value, job_) : nullptr;
    return array ? std::optional(Whole{nullptr, array}) : std::nullopt;
  }

  Node* readerOf(Kind kind, const Span& span, Buffer* buffer) { return buffer ? leaf(kind, span, buffer) : nullptr; }

  Node* regrouped(Operation* op, const Span& span) {
    Node* node = leaf(Kind::Regrouped, span, nullptr);
    node->array = plan_.sourceOf(op);
    TypeSwitch<Operation*>(op).Case<rnn::ChunkOp, rnn::UnchunkOp>([&](auto regroup) {
      node->slots = regroup.getSlots();
      node->entry = regroup.getInner();
    });
    if (auto chunk = dyn_cast<rnn::ChunkOp>(op)) node->number = chunk.getFill().convertToDouble();
    return node;
  }

  Node* makeNode(const Span& span) {
    Operation* op = span.value.getDefiningOp();
    if (const std::optional<Whole> whole = arrayOf(span.value)) {
      Node* node = leaf(Kind::Read, span, nullptr);
      node->array = whole->array;
      node->start = whole->start;
      return node;
    }
    if (auto delay = dyn_cast_or_null<rnn::DelayOp>(op)) {
      Node* node = leaf(Kind::Delayed, span, nullptr);
      node->array = plan_.shiftOf(delay).input;
      node->wholes = {{nullptr, plan_.shiftOf(delay).line}};
      node->layout = plan_.shiftOf(delay).layout;
      return node;
    }
    if (regroups(op)) return regrouped(op, span);
    if (auto part = dyn_cast_or_null<rnn::PartOp>(op);
        part && regroups(part.getInput().getDefiningOp()) && !loopOf(part)) {
      Node* node = regrouped(part.getInput().getDefiningOp(), span);
      node->start = {0, widthOf(part), scan_.getGroups() / part.getParts()};
      return node;
    }
    if (auto number = dyn_cast_or_null<rnn::ConstantOp>(op)) {
      return constant(number.getValue().convertToDouble(), span.width, op->getLoc());
    }
    if (auto at = dyn_cast_or_null<rnn::AtOp>(op)) {
      return add(
          {.kind = Kind::Active, .location = op->getLoc(), .width = span.width, .uniform = true, .only = at.getEnd()});
    }
    if (isa_and_nonnull<rnn::IotaOp>(op)) {
      return span.uniform ? constant(static_cast<double>(span.offset), span.width, op->getLoc())
                          : leaf(Kind::Iota, span, nullptr);
    }
    if (auto number = dyn_cast_or_null<rnn::NumberOp>(op)) return ask(span.of(number.getToken()));
    if (auto repeat = dyn_cast_or_null<rnn::RepeatOp>(op)) return ask(broadcast(repeat.getInput(), span.width));
    if (auto slice = dyn_cast_or_null<rnn::SliceOp>(op)) {
      Node* node = ask(span.of(slice.getInput(), slice.getOffset()));
      if (node && !rnn::nameOf(op->getLoc()).empty()) node->location = op->getLoc();
      return node;
    }
    if (auto concat = dyn_cast_or_null<rnn::ConcatOp>(op)) {
      int64_t start = 0;
      for (Value input : concat.getInputs()) {
        if (span.offset >= start && span.end() <= start + widthOf(input)) return ask(span.of(input, -start));
        start += widthOf(input);
      }
    } else if (op && !isa<rnn::ScanOp, rnn::PartOp>(op) && fuse_ && !runningSumOf(span.value) && !isTiled(span.value) &&
               (span.isWhole() || !needsExchange(span))) {
      return compute(span);
    }
    return readerOf(Kind::Read, span, bufferOf(span.value));
  }

  bool isTiled(Value value) const {
    auto op = value.getDefiningOp<rnn::ContractOp>();
    return op && !target_.isGpu() && !arrayOf(value) && TiledContraction::of(op.getContraction());
  }

  bool needsExchange(const Span& span) const {
    auto product = span.value.getDefiningOp<rnn::MatmulOp>();
    return exchanged_.contains(span.value) || (product && product.parts() > 1) ||
           (span.uniform && isCostly(span.value));
  }

  Node* compute(const Span& span) {
    Operation* op = span.value.getDefiningOp();
    if (auto reduce = dyn_cast<rnn::ReduceOp>(op)) return readerOf(Kind::Total, span, totalOf(reduce));
    if (isa<rnn::LookupOp, rnn::GatherOp>(op)) {
      const Value index = op->getOperand(1);
      auto number = index.getDefiningOp<rnn::NumberOp>();
      Node* node = readerOfWholes(Kind::Lookup, span, {op->getOperand(0), number ? number.getToken() : index});
      if (node) node->entry = widthOf(span.value) / (isa<rnn::GatherOp>(op) ? widthOf(index) : 1);
      return node;
    }
    Node* node = nullptr;
    if (auto contraction = dyn_cast<rnn::ContractOp>(op)) {
      node = readerOfWholes(Kind::Contract, span, contraction.getInputs());
      if (node) node->contraction = contraction.getContraction();
    } else {
      node = isa<rnn::MatmulOp>(op) ? multiply(cast<rnn::MatmulOp>(op), span) : call(cast<rnn::ApplyOp>(op), span);
    }
    if (node && !span.uniform) computed_[span.value] += span.width;
    return node;
  }

  Node* readerOfWholes(Kind kind, const Span& span, ValueRange values) {
    decltype(Node::wholes) wholes;
    int stage = 0;
    for (const Value value : values) {
      const auto [source, offset] = kind == Kind::Contract ? beforeSlices(value) : std::pair(value, int64_t{0});
      if (std::optional<Whole> whole = arrayOf(source); whole && !whole->array.getToken()) {
        whole->start.offset += offset;
        wholes.push_back(*whole);
        continue;
      }
      if (const std::optional<Whole> whole = arrayOf(value)) {
        wholes.push_back(*whole);
        continue;
      }
      Buffer* buffer = bufferOf(value);
      if (!buffer) return nullptr;
      wholes.push_back({buffer});
      stage = std::max(stage, readyFor(span.value, buffer));
    }
    Node* node = leaf(kind, span, nullptr);
    node->wholes = wholes;
    node->stage = stage;
    return node;
  }

  Node* multiply(rnn::MatmulOp matmul, const Span& span) {
    Node* node = readerOf(Kind::Product, span, bufferOf(matmul.getVector(), matmul.getMatrix().getType().getColumns()));
    if (!node) return nullptr;
    node->matrix = matmul.getMatrix();
    node->parts = matmul.parts();
    return node;
  }

  Node* call(rnn::ApplyOp op, const Span& span) {
    SmallVector<Node*, 3> operands;
    for (Value input : op.getInputs()) {
      operands.push_back(ask(widthOf(input) == 1 ? broadcast(input, span.width) : span.of(input)));
      if (!operands.back() || passesValueOn(op)) return operands.back();
    }
    return apply(op.getFunction(), operands, op.getLoc());
  }

  Buffer* totalOf(rnn::ReduceOp reduce) {
    if (Buffer* known = totals_.lookup(reduce)) return known;
    Node* input = ask({reduce.getInput(), 0, widthOf(reduce.getInput())});
    if (!input) return nullptr;
    Buffer* buffer = add(Buffer{.label = labelOf(reduce, stringifyReduction(reduce.getKind())), .width = 1});
    buffer->reduction = reduce.getKind();
    buffer->within = loopOf(reduce);
    fill(buffer, input, 0);
    return totals_[reduce] = buffer;
  }

  const JobPlan& plan_;
  const Job& job_;
  rnn::ScanOp scan_;
  kernel::TargetAttr target_;
  const bool fuse_;
  const DenseSet<Value>& exchanged_;
  UnitGraph graph_;
  SmallVector<Span> asked_;
  /// The elements of each buffer that have their sinks.
  DenseMap<Buffer*, int64_t> filled_;
  DenseMap<std::tuple<Value, int64_t, int64_t, int>, Node*> nodes_;
  DenseMap<std::pair<Value, int64_t>, Buffer*> buffers_;
  DenseMap<Operation*, Buffer*> totals_;
  /// Which of the scan's states a buffer holds.
  DenseMap<const Buffer*, unsigned> olds_;
  /// For each nested scan, the buffers of its old states and of its outputs.
  DenseMap<Operation*, SmallVector<std::pair<BlockArgument, Buffer*>>> carried_;
  DenseMap<Operation*, SmallVector<std::pair<OpResult, Buffer*>>> collected_;
  DenseSet<const Buffer*> readInLoops_;
  DenseMap<int64_t, Node*> active_;
  llvm::MapVector<Value, int64_t> computed_;
};

}  // namespace

std::optional<UnitGraph> buildUnitGraph(const JobPlan& plan, const Job& job, kernel::TargetAttr target, bool fuse) try {
  DenseSet<Value> exchanged;
  while (true) {
    GraphBuilder builder(plan, job, target, fuse, exchanged);
    UnitGraph graph = builder.build();
    const SmallVector<Value> repeated = builder.repeatedValues();
    if (repeated.empty()) return graph;
    exchanged.insert_range(repeated);
  }
} catch (const TooLarge&) {
  return std::nullopt;
}

}  // namespace rnnc::schedule
