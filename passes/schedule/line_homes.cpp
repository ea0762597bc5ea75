#include "passes/schedule/line_homes.h"

#include "passes/rnn/movement.h"

using namespace mlir;

namespace rnnc::schedule {
namespace {

using rnn::Element;
using rnn::widthOf;

constexpr StringLiteral kLayoutAttribute = "kernel.line";
/// Shorter runs would be read an element at a time, at every step.
constexpr int64_t kShortestRun = 8;

Value startOf(const Line& line) { return std::get<1>(line); }
int64_t lanesOf(const Line& line) { return widthOf(std::get<2>(line)); }
int64_t stepsOf(const Line& line) { return widthOf(startOf(line)) / lanesOf(line); }
bool isForward(const Line& line) { return std::get<0>(line) == static_cast<unsigned>(rnn::Direction::Forward); }

bool isSame(const Element& a, const Element& b) { return a.value == b.value && a.index == b.index; }

}  // namespace

std::optional<LineLayout> LineLayout::of(Operation* op) {
  const auto numbers = op->getAttrOfType<DenseI64ArrayAttr>(kLayoutAttribute);
  return numbers ? std::optional(LineLayout{numbers[0], numbers[1], numbers[2], numbers[3]}) : std::nullopt;
}

void LineLayout::attachTo(Operation* op) const {
  op->setAttr(kLayoutAttribute, Builder(op).getDenseI64ArrayAttr({offset, steps, run, pitch}));
}

class LineHomes::Finder {
 public:
  Finder(LineHomes& found, rnn::ModelOp model, const Placement& placement)
      : found_(found), tracer_([](Operation* op) { return rnn::rateOf(op->getResult(0)) == rnn::Rate::Sequence; }) {
    // The lines of one input and one job, by their depth.
    llvm::MapVector<std::tuple<unsigned, Value, int>, SetVector<Line>> families;
    for (Operation& op : *model.getBody()) {
      const std::optional<Line> line = lineOf(&op);
      if (line) families[{std::get<0>(*line), std::get<2>(*line), placement.depthOf(&op)}].insert(*line);
      if (auto backlog = dyn_cast<rnn::BacklogOp>(op)) backlogs_[*line].push_back(backlog);
    }
    if (families.empty()) return;
    for (const auto& [key, lines] : families) share(lines.getArrayRef());
    DenseMap<StringRef, rnn::InitialOp> initials;
    for (rnn::InitialOp initial : model.getOps<rnn::InitialOp>()) initials[initial.getTensor()] = initial;
    for (rnn::FinalOp final : model.getOps<rnn::FinalOp>()) {
      rnn::InitialOp initial = initials.lookup(final.getTensor());
      if (initial && !initial.getToken()) leaveInTensor(initial, final);
    }
  }

 private:
  void share(ArrayRef<Line> lines) {
    const Line longest = *std::ranges::max_element(lines, {}, stepsOf);
    for (const Line& line : lines) {
      if (line == longest || backlogs_.contains(line)) continue;
      const ArrayRef<Element> own = tracer_.sourcesOf(startOf(line)), all = tracer_.sourcesOf(startOf(longest));
      const size_t first = isForward(line) ? all.size() - own.size() : 0;
      if (!std::ranges::equal(own, all.slice(first, own.size()), isSame)) continue;
      found_.homes_[line] = {longest, nullptr, {static_cast<int64_t>(first), stepsOf(line), lanesOf(line), 0}};
    }
  }

  /// Nothing unless all of its start lies in the tensor, in runs.
  std::optional<LineLayout> layoutIn(Value tensor, const Line& line) {
    const ArrayRef<Element> start = tracer_.sourcesOf(startOf(line));
    const int64_t lanes = lanesOf(line);
    LineLayout layout{start.front().index, stepsOf(line), 1, 0};
    while (layout.run < lanes && start[layout.run].index == layout.offset + layout.run) ++layout.run;
    if (layout.run < lanes) layout.pitch = start[layout.run].index - layout.offset;
    if (lanes % layout.run != 0 || layout.run < std::min(lanes, kShortestRun)) return std::nullopt;
    for (int64_t i = 0; i < std::ssize(start); ++i) {
      const int64_t lane = i % lanes;
      const int64_t index =
          layout.offset + lane / layout.run * layout.pitch + i / lanes * layout.run + lane % layout.run;
      if (!isSame(start[i], {tensor, index})) return std::nullopt;
    }
    return layout;
  }

  /// Adds the moves that follow a value. They must all end in ops that `mayRead`.
  static bool addMoves(Value value, SetVector<Operation*>& moves, function_ref<bool(OpOperand&)> mayRead) {
    for (SmallVector<Value> pending = {value}; !pending.empty();) {
      for (OpOperand& use : pending.pop_back_val().getUses()) {
        if (!rnn::onlyMoves(use.getOwner()) && !mayRead(use)) return false;
        if (rnn::onlyMoves(use.getOwner()) && moves.insert(use.getOwner()))
          pending.push_back(use.getOwner()->getResult(0));
      }
    }
    return true;
  }

  // Each element must end in the place from which it started.
  void leaveInTensor(rnn::InitialOp initial, rnn::FinalOp final) {
    SetVector<Operation*> moves;
    SetVector<Line> readers;
    const auto startsLine = [&](OpOperand& use) {
      const std::optional<Line> line = lineOf(use.getOwner());
      if (line) readers.insert(*line);
      return line && use.getOperandNumber() == 0;
    };
    if (!addMoves(initial, moves, startsLine) || readers.empty()) return;
    DenseMap<Line, LineLayout> layouts;
    int64_t held = 0;
    for (const Line& line : readers) {
      if (found_.homes_.contains(line)) continue;
      const std::optional<LineLayout> layout = layoutIn(initial, line);
      const auto isReturned = [&](Value backlog) {
        return addMoves(backlog, moves, [&](OpOperand& use) { return use.getOwner() == final; });
      };
      if (!layout || !backlogs_.contains(line) || !llvm::all_of(backlogs_.at(line), isReturned)) return;
      layouts[line] = *layout;
      held += widthOf(startOf(line));
    }
    if (held != widthOf(initial) || widthOf(final.getValue()) != held) return;
    for (const auto [index, element] : llvm::enumerate(tracer_.sourcesOf(final.getValue()))) {
      auto backlog = element.value ? element.value.getDefiningOp<rnn::BacklogOp>() : nullptr;
      if (!backlog || !layouts.contains(*lineOf(backlog)) ||
          !isSame(tracer_.sourcesOf(backlog.getStart()) [element.index], { initial, static_cast<int64_t>(index) })) {
        return;
      }
    }
    const auto ownerOf = [&](const Line& line) { return layouts.contains(line) ? line : found_.homes_.at(line).owner; };
    if (!llvm::all_of(readers, [&](const Line& line) { return layouts.contains(ownerOf(line)); })) return;
    for (const auto& [line, layout] : layouts) found_.homes_[line] = {line, initial, layout};
    for (auto& [line, home] : found_.homes_) {
      if (!layouts.contains(home.owner)) continue;
      home = {home.owner, initial, layouts.at(home.owner)};
      if (isForward(line)) home.layout.offset += (home.layout.steps - stepsOf(line)) * home.layout.run;
      home.layout.steps = stepsOf(line);
    }
    found_.needless_.insert_range(moves);
    found_.needless_.insert(final);
  }

  LineHomes& found_;
  rnn::Tracer tracer_;
  DenseMap<Line, SmallVector<Value, 1>> backlogs_;
};

LineHomes::LineHomes(rnn::ModelOp model, const Placement& placement) { const Finder finder(*this, model, placement); }

std::optional<LineHomes::Home> LineHomes::homeOf(const Line& line) const {
  const auto found = homes_.find(line);
  return found == homes_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace rnnc::schedule
