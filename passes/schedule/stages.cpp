#include "passes/schedule/stages.h"

#include <numeric>

#include "ir/rnn/contraction.h"
#include "llvm/ADT/IntEqClasses.h"
#include "passes/schedule/tiled_contraction.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using Kind = Node::Kind;
using Sinks = SmallVector<const Sink*>;

rnn::MatrixType typeOf(Value matrix) { return cast<rnn::MatrixType>(matrix.getType()); }

/// Follows views of a matrix back to params, and appends `rows` rows in the form of kernel.pack's pieces.
void appendPieces(const JobPlan& plan, Value matrix, int64_t row, int64_t column, int64_t rows,
                  SmallVectorImpl<int64_t>& pieces) {
  if (auto part = matrix.getDefiningOp<rnn::PartOp>()) matrix = part.getInput();
  if (auto columns = matrix.getDefiningOp<rnn::ColumnsOp>()) {
    return appendPieces(plan, columns.getMatrix(), row, column + columns.getOffset(), rows, pieces);
  }
  if (auto transpose = matrix.getDefiningOp<rnn::TransposeOp>()) {
    auto columns = transpose.getMatrix().getDefiningOp<rnn::ColumnsOp>();
    if (!columns) return appendPieces(plan, transpose.getMatrix(), row, column, rows, pieces);
    return appendPieces(plan, columns.getMatrix(), row + columns.getOffset(), column, rows, pieces);
  }
  if (auto stack = matrix.getDefiningOp<rnn::StackOp>()) {
    int64_t start = 0;
    for (Value part : stack.getMatrices()) {
      const int64_t begin = std::max(row, start), end = std::min(row + rows, start + typeOf(part).getRows());
      if (begin < end) appendPieces(plan, part, begin - start, column, end - begin, pieces);
      start += typeOf(part).getRows();
    }
    return;
  }
  const int64_t slot = plan.slotOf(matrix.getDefiningOp());
  if (!pieces.empty()) {
    int64_t* last = pieces.end() - 5;
    if (last[0] == slot && last[1] + last[3] == row && last[2] == column) {
      last[3] += rows;
      return;
    }
  }
  pieces.append({slot, row, column, rows, typeOf(matrix).getColumns()});
}

/// The rows of each block of a product's matrix, or 0 if it has one block.
int64_t blockRowsOf(const Node& product) {
  return typeOf(product.matrix).getBlocks() * product.parts > 1 ? typeOf(product.matrix).getRows() : 0;
}

/// Among how many groups a product's matrix is divided.
int64_t setsOf(const Node& product) {
  auto part = product.matrix.getDefiningOp<rnn::PartOp>();
  return part ? part.getParts() : 1;
}

class StageWriter {
 public:
  StageWriter(const JobPlan& plan, UnitGraph& graph, kernel::JobOp job)
      : plan_(plan), graph_(graph), job_(job), builder_(job.getContext()) {}

  void write(const Job& job) {
    for (const Buffer& buffer : graph_.buffers) buffers_[&buffer] = declare(buffer);
    writeStages(nullptr, *job_.getBody());
    builder_.setInsertionPointToEnd(job_.getBody());
    for (const Addition& addition : job.additions) writeAddition(addition, job);
    for (Shift shift : job.shifts) {
      auto op = kernel::ShiftOp::create(builder_, shift.line.getLoc(), shift.input, shift.line);
      if (shift.layout) shift.layout->attachTo(op);
    }
  }

 private:
  void writeStages(Operation* within, Block& block) {
    // The sinks of one width share their tasks, but a tiled contraction has its own.
    std::map<int, llvm::MapVector<std::pair<int64_t, const Sink*>, SmallVector<const Sink*>>> stages;
    for (const Sink& sink : graph_.sinks) {
      if (sink.within != within) continue;
      stages[sink.node->stage][{sink.node->width, isTiled(*sink.node) ? &sink : nullptr}].push_back(&sink);
    }
    const auto loops = llvm::filter_to_vector(graph_.loops, [&](const Loop& loop) { return loop.within == within; });
    for (const Loop& loop : loops) stages.try_emplace(loop.after);
    for (const auto& [number, groups] : stages) {
      builder_.setInsertionPointToEnd(&block);
      Block* stage =
          groups.empty() ? nullptr : &kernel::StageOp::create(builder_, job_.getLoc()).getRegion().emplaceBlock();
      for (const auto& [key, sinks] : groups) {
        for (const Sinks& alike : bySegment(key.first, sinks)) {
          builder_.setInsertionPointToEnd(stage);
          writeTasks(key.first, alike);
        }
      }
      for (Loop loop : loops) {
        if (loop.after != number) continue;
        builder_.setInsertionPointToEnd(&block);
        auto op = kernel::LoopOp::create(builder_, loop.scan.getLoc(), loop.scan.getGroups());
        writeStages(loop.scan, op.getRegion().emplaceBlock());
      }
    }
  }

  bool isTiled(const Node& node) const {
    return node.kind == Kind::Contract && !kernel::targetOf(job_).isGpu() && TiledContraction::of(node.contraction);
  }

  void writeAddition(Addition addition, const Job& job) {
    const Location at = addition.op->getLoc();
    const Value gradient = plan_.arrayOf(addition.op->getOperand(0), job);
    if (auto outer = dyn_cast<rnn::AddOuterOp>(addition.op)) {
      const auto [left, right] = graph_.outers.at(outer);
      kernel::AddOuterOp::create(builder_, at, gradient, buffers_.at(left), buffers_.at(right), outer.getOffset(),
                                 outer.parts());
    } else if (addition.tokens) {
      kernel::AddRowsOp::create(builder_, at, gradient, addition.rows, addition.tokens, 0);
    } else {
      kernel::AddRowsOp::create(builder_, at, gradient, addition.rows, nullptr,
                                cast<rnn::AddVectorOp>(addition.op).getOffset());
    }
  }

  Value declare(const Buffer& buffer) {
    OpBuilder builder = OpBuilder::atBlockEnd(job_.getBody());
    if (auto stages = job_.getOps<kernel::StageOp>(); !stages.empty()) builder.setInsertionPoint(*stages.begin());
    kernel::ArrayOp state = buffer.state;
    auto op = kernel::BufferOp::create(builder, job_.getLoc(), buffer.label, buffer.width,
                                       state ? state.getResult() : Value(), buffer.owned,
                                       buffer.depth ? builder.getI64IntegerAttr(buffer.depth) : nullptr, nullptr);
    op.setReduction(buffer.reduction);
    return op;
  }

  bool isKept(const Node* node) { return first_.contains(node) && !isRepeatable(*node); }

  /// The nodes that the tasks of these sinks compute.
  SetVector<const Node*> nodesFor(ArrayRef<const Sink*> sinks) {
    SetVector<const Node*> nodes;
    const auto add = [&](const Node* node) { return !isKept(node) && nodes.insert(node); };
    for (const Sink* sink : sinks) add(sink->node);
    for (size_t i = 0; i < nodes.size(); ++i) llvm::for_each(nodes[i]->operands, add);
    return nodes;
  }

  /// On a CPU, sinks that share no work and want different segments get tasks of their own. Those that replace what
  /// others may read stay together.
  SmallVector<Sinks> bySegment(int64_t width, const Sinks& sinks) {
    const auto replaces = [](const Sink* sink) { return sink->old || sink->within; };
    if (kernel::targetOf(job_).isGpu() || sinks.size() == 1 || llvm::any_of(sinks, replaces)) return {sinks};
    if (llvm::none_of(nodesFor(sinks), [](const Node* node) { return node->kind == Kind::Contract || node->layout; }))
      return {sinks};
    llvm::IntEqClasses classes(sinks.size());
    DenseMap<const Node*, unsigned> users;
    for (unsigned i = 0; i < sinks.size(); ++i) {
      for (SmallVector<const Node*> pending = {sinks[i]->node}; !pending.empty();) {
        const Node* node = pending.pop_back_val();
        if (isKept(node) || llvm::is_contained({Kind::Constant, Kind::Active, Kind::Read}, node->kind)) continue;
        const auto [user, isNew] = users.try_emplace(node, i);
        isNew ? llvm::append_range(pending, node->operands) : void(classes.join(user->second, i));
      }
    }
    llvm::MapVector<int64_t, Sinks> sharing, alike;
    for (unsigned i = 0; i < sinks.size(); ++i) sharing[classes.findLeader(i)].push_back(sinks[i]);
    for (const auto& [leader, some] : sharing) alike[segmentOf(width, some)].append(some);
    return llvm::to_vector(llvm::make_second_range(alike));
  }

  // On a GPU all tasks of one width share their segments, so that a unit has the same owner in every stage.
  int64_t segmentOf(int64_t width, ArrayRef<const Sink*> sinks) {
    int64_t segment = width;
    for (const Node& node : graph_.nodes) {
      const int64_t rows = node.kind == Kind::Product && node.width == width ? blockRowsOf(node) : 0;
      if (rows && node.offset / rows != (node.offset + width - 1) / rows) {
        segment = std::gcd(segment, std::gcd(rows, node.offset));
      }
    }
    if (kernel::targetOf(job_).isGpu()) return segment;
    for (const Sink& sink : graph_.sinks) {
      if (sink.count && sink.node->width == width)
        segment = std::gcd(segment, sink.inner > 1 ? sink.inner : sink.count);
    }
    const SetVector<const Node*> nodes = nodesFor(sinks);
    for (const Node* node : nodes) {
      if (node->layout && node->layout->pitch && !node->uniform)
        segment = std::gcd(segment, std::gcd(node->layout->run, node->offset));
      if (node->kind != Kind::Regrouped || node->uniform) continue;
      if (node->start.stride > 0 || node->offset % node->entry + width > node->entry)
        segment = std::gcd(segment, std::gcd(node->entry, std::gcd(node->offset, node->start.stride)));
    }
    // A CPU's vector of units finds a contraction's terms without divisions if it stays within the last axis.
    // Or it takes several short lines whole.
    constexpr int64_t kShortestVector = 4, kLongestLines = 32;
    for (const Node* node : nodes) {
      if (node->kind != Kind::Contract || node->uniform) continue;
      const auto contraction = rnn::Contraction::of(node->contraction);
      if (contraction.kept < 2 || isTiled(*node)) continue;
      const int64_t shortest = (contraction.runsAlong(contraction.kept - 1) ? 1 : 2) * kShortestVector;
      int64_t lines = contraction.axes[contraction.kept - 1];
      for (size_t axis = contraction.kept - 1; axis-- > 0;) {
        const int64_t more = lines * contraction.axes[axis];
        if ((more > kLongestLines && lines >= shortest) || segment % more != 0 || node->offset % more != 0) break;
        lines = more;
      }
      const int64_t shorter = std::gcd(segment, std::gcd(lines, node->offset));
      if (shorter >= shortest) segment = shorter;
    }
    return segment;
  }

  void writeTasks(int64_t width, ArrayRef<const Sink*> sinks) {
    auto tasks = kernel::TasksOp::create(builder_, job_.getLoc(), width, segmentOf(width, sinks),
                                         kernel::TileAttr::get(job_.getContext(), width, 1, 1));
    builder_.setInsertionPointToEnd(&tasks.getRegion().emplaceBlock());
    values_.clear();
    writeProducts(tasks, sinks);
    // Every read comes before every write, since an owned state is updated in place. A later stage may still want its
    // old value, which is then kept from this one.
    for (const Sink* sink : sinks) {
      writeValue(sink->node);
      if (sink->old && sink->buffer->owned) writeValue(sink->old);
    }
    for (const Sink* sink : sinks) writeSink(*sink);
  }

  // Products of one operand become one op, whose gates share each load of that operand.
  void writeProducts(kernel::TasksOp tasks, ArrayRef<const Sink*> sinks) {
    llvm::MapVector<std::tuple<Buffer*, int64_t, int64_t, int, int64_t, int64_t>, SmallVector<Node*>> products;
    DenseMap<Node*, size_t> order;
    auto pending = llvm::map_to_vector(llvm::reverse(sinks), [](const Sink* sink) { return sink->node; });
    while (!pending.empty()) {
      Node* node = pending.pop_back_val();
      if (first_.contains(node) || !order.try_emplace(node, order.size()).second) continue;
      llvm::append_range(pending, llvm::reverse(node->operands));
      if (node->kind != Kind::Product) continue;
      const int64_t blockRows = blockRowsOf(*node);
      products[{node->buffer, blockRows, blockRows ? node->offset : 0, rnn::isTransposed(node->matrix), node->parts,
                setsOf(*node)}]
          .push_back(node);
    }

    for (auto& [key, gates] : products) {
      const auto [buffer, blockRows, firstRow, transposed, parts, sets] = key;
      llvm::sort(gates,
                 [&](Node* a, Node* b) { return std::pair(a->offset, order[a]) < std::pair(b->offset, order[b]); });
      SmallVector<int64_t> pieces, strides;
      for (const Node* gate : gates) {
        appendPieces(plan_, gate->matrix, gate->offset, 0, gate->width / parts, pieces);
        const rnn::MatrixType set = typeOf(gate->matrix);
        if (sets > 1) strides.resize(pieces.size() / 5, set.getBlocks() * set.getRows() * set.getColumns());
      }
      // Jobs stay next to each other, so that twins can be.
      OpBuilder before(*job_->getParentOfType<kernel::ProgramOp>().getOps<kernel::JobOp>().begin());
      const Location at = gates.front()->location;
      const Value weights = kernel::PackOp::create(
          before, at, job_.getLabel(), pieces, std::ssize(gates), tasks.getWidth() / parts, tasks.getSegment(),
          buffer->depth, transposed != 0, blockRows != 0 && parts == 1, nullptr, sets, strides);
      auto product = kernel::ProductOp::create(
          builder_, at, SmallVector<Type>(gates.size(), builder_.getF32Type()), weights, buffers_.at(buffer),
          blockRows ? builder_.getI64IntegerAttr(blockRows) : nullptr, firstRow, nullptr);
      for (auto [gate, result] : llvm::zip(gates, product.getGates())) values_[gate] = first_[gate] = result;
    }
  }

  void writeSink(const Sink& sink) {
    const Value value = asFloat(values_.at(sink.node));
    const Location location = builder_.getUnknownLoc();
    if (sink.buffer && sink.buffer->reduction) {
      kernel::AccumulateOp::create(builder_, location, value, buffers_.at(sink.buffer));
      return;
    }
    if (sink.count) {
      kernel::FoldOp::create(builder_, location, value, buffers_.at(sink.buffer), sink.count, sink.inner);
      return;
    }
    kernel::ArrayOp array = sink.array;
    const Value memory = sink.buffer ? buffers_.at(sink.buffer) : array.getResult();
    kernel::WriteOp::create(builder_, location, value, memory, buffers_.lookup(sink.turn), sink.offset, nullptr, false,
                            sink.stride)
        .setOnly(sink.only);
    overwritten_.insert(sink.buffer);
  }

  void writeValue(Node* root) {
    for (SmallVector<Node*> pending{root}; !values_.contains(root);) {
      Node* node = pending.back();
      const bool isCarried = isKept(node);
      Node** missing = llvm::find_if(node->operands, [&](Node* operand) { return !values_.contains(operand); });
      if (!isCarried && missing != node->operands.end()) {
        pending.push_back(*missing);
        continue;
      }
      first_.try_emplace(node, values_[pending.pop_back_val()] = isCarried ? carried(node) : compute(*node));
    }
  }

  /// Whether a later stage should get a node again for itself, not keep it from the stage that first had it.
  bool isRepeatable(const Node& node) {
    if (node.kind == Kind::Read) return !node.buffer || !node.buffer->owned || !overwritten_.contains(node.buffer);
    // A broadcast is only a load.
    if (node.kind == Kind::Contract && node.contraction.getOver().empty() && job_.getGroups()) return true;
    return node.uniform ||
           llvm::is_contained({Kind::Delayed, Kind::Regrouped, Kind::Lookup, Kind::Iota, Kind::Total}, node.kind);
  }

  Value carried(Node* node) {
    Value& buffer = carries_[node];
    if (!buffer) {
      Value source = first_.at(node);
      buffer = declare({.label = labelOf(source, "value") + "_kept", .width = node->width, .owned = true});
      OpBuilder builder = OpBuilder::atBlockEnd(source.getParentBlock());
      kernel::WriteOp::create(builder, builder.getUnknownLoc(), source, buffer, 0, nullptr);
    }
    return kernel::ReadOp::create(builder_, node->location, buffer, 0, false);
  }

  SmallVector<Value> wholesOf(const Node& node) const {
    return llvm::map_to_vector(
        node.wholes, [&](Whole whole) -> Value { return whole.buffer ? buffers_.at(whole.buffer) : whole.array; });
  }

  static SmallVector<int64_t> startsOf(const Node& node) {
    SmallVector<int64_t> starts;
    for (const Whole& whole : node.wholes) starts.append({whole.start.offset, whole.start.stride, whole.start.share});
    if (llvm::all_of(node.wholes, [](const Whole& whole) { return whole.start == kernel::Start(); })) starts.clear();
    return starts;
  }

  Value number(Location at, double value) {
    return arith::ConstantOp::create(builder_, at, builder_.getF32FloatAttr(static_cast<float>(value)));
  }

  Value asFloat(Value value) {
    if (value.getType().isF32()) return value;
    const Value one = number(value.getLoc(), 1), zero = number(value.getLoc(), 0);
    return arith::SelectOp::create(builder_, value.getLoc(), value, one, zero);
  }

  Value compute(Node& node) {
    const Location at = node.location;
    switch (node.kind) {
      case Kind::Constant: return number(at, node.number);
      case Kind::Apply: {
        auto operands = llvm::map_to_vector(node.operands, [&](Node* operand) { return values_.at(operand); });
        const bool selects = node.function == rnn::Function::Where && operands[0].getType().isInteger(1);
        for (Value& operand : llvm::drop_begin(operands, selects ? 1 : 0)) operand = asFloat(operand);
        if (selects) return arith::SelectOp::create(builder_, at, operands[0], operands[1], operands[2]);
        return kernel::ApplyOp::create(builder_, at, node.function, operands);
      }
      case Kind::Round:
        return kernel::RoundOp::create(builder_, at, builder_.getF32Type(), kernel::targetOf(job_).getPrecision(),
                                       asFloat(values_.at(node.operands.front())));
      case Kind::Read:
        return kernel::ReadOp::create(builder_, at, node.buffer ? buffers_.at(node.buffer) : node.array.getResult(),
                                      node.start.offset + node.offset, node.uniform, node.start.stride,
                                      node.start.share);
      case Kind::Delayed: {
        auto op =
            kernel::DelayedOp::create(builder_, at, node.array, wholesOf(node).front(), node.offset, node.uniform);
        if (node.layout) node.layout->attachTo(op);
        return op;
      }
      case Kind::Regrouped:
        return kernel::RegroupedOp::create(builder_, at, node.array, node.slots, node.entry, APFloat(node.number),
                                           node.offset, node.uniform, node.start.stride, node.start.share);
      case Kind::Lookup:
        return kernel::LookupOp::create(builder_, at, wholesOf(node)[0], wholesOf(node)[1], node.offset, node.uniform,
                                        node.entry);
      case Kind::Contract:
        return kernel::ContractOp::create(builder_, at, wholesOf(node), node.contraction, node.offset, node.uniform,
                                          startsOf(node));
      case Kind::Iota: return kernel::IotaOp::create(builder_, at, node.offset);
      case Kind::Total: return kernel::TotalOp::create(builder_, at, buffers_.at(node.buffer));
      case Kind::Active:
        return kernel::ActiveOp::create(builder_, at,
                                        node.only ? rnn::EndAttr::get(at.getContext(), *node.only) : nullptr);
      case Kind::Product: break;
    }
    llvm_unreachable("products are written first");
  }

  const JobPlan& plan_;
  UnitGraph& graph_;
  kernel::JobOp job_;
  OpBuilder builder_;
  DenseMap<const Buffer*, Value> buffers_;
  DenseSet<const Buffer*> overwritten_;
  /// A node's value in the tasks being written, its value where it was first computed, and the buffer that keeps it.
  DenseMap<Node*, Value> values_, first_, carries_;
};

}  // namespace

void emitStages(const JobPlan& plan, const Job& job, UnitGraph& graph, kernel::JobOp op) {
  StageWriter(plan, graph, op).write(job);
}

}  // namespace rnnc::schedule
