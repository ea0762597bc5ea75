// A row is one value at one step of the current sequence. Each is computed when first needed, from the rows that its
// op's description names. The interpreter thus makes no loops and chooses no order, and shares no idea with passes/.
// On the cycle of a state with `along`, a row needs some of itself, and so is computed in pieces by the same rule.
#include "ir/interp/interpreter.h"
#include "ir/rnn/contraction.h"

#include <limits>
#include <numeric>
#include <span>
#include <stdexcept>

#include "ir/interp/rounding.h"
#include "ir/rnn/dependences.h"
#include "ir/rnn/functions.h"

namespace rnnc::interp {
namespace {

using mlir::Value;
using rnn::Direction;

struct Row {
  Value value;
  /// Ignored unless the value's rate is step.
  int64_t step = 0;
};

using Rows = llvm::SmallVector<Row, 3>;
using Numbers = std::span<const double>;

enum class Progress : char { Untouched, Waiting, Done };

struct Storage {
  Progress& progressOf(int64_t step, int64_t index) { return progress[(perStep ? step * (width / grain) : 0) + index]; }

  int64_t width = 0;
  /// The elements in one piece.
  int64_t grain = 0;
  bool perStep = false;
  /// A piece then waits only for the pieces that it reads.
  bool isOnAlongCycle = false;
  std::vector<double> numbers;
  std::vector<Progress> progress;
};

struct Piece {
  Row row;
  Storage* storage;
  int64_t index;

  Progress& progress() const { return storage->progressOf(row.step, index); }
};

/// A row as an operand, which broadcasts if it has one element.
struct Source {
  double operator[](int64_t index) const {
    if (numbers.size() == 1) index = 0;
    if (missing) {
      const Piece piece{row, storage, index / storage->grain};
      if (piece.progress() != Progress::Done) missing->push_back(piece);
    }
    return numbers[index];
  }

  Row row;
  Storage* storage;
  Numbers numbers;
  /// If not null, it gathers the pieces that are read before they are done.
  std::vector<Piece>* missing;
};

using Sources = llvm::ArrayRef<Source>;

class Interpreter {
 public:
  Interpreter(rnn::ModelOp model, Precision precision, void* const* tensors, int64_t steps, int64_t batch,
              void (*poll)())
      : model_(model), precision_(precision), steps_(steps), batch_(batch), poll_(poll) {
    for (auto [slot, op] : llvm::enumerate(rnn::tensorsOf(model))) {
      tensors_[op] = tensors[slot];
      if (auto initial = mlir::dyn_cast<rnn::InitialOp>(op)) states_[initial.getTensor()] = op;
    }
    const rnn::Dependences withinStep(model, 1);
    model.walk([&](mlir::Block* block) {
      for (const Value argument : block->getArguments()) allocate(argument, false);
      for (mlir::Operation& op : *block) {
        for (const Value result : op.getResults()) allocate(result, withinStep.isRecurrent(&op));
      }
    });
    model.walk([](rnn::ScanOp scan) {
      if (scan.getGroups()) throw std::invalid_argument("cannot interpret a scan with groups");
    });
    model.walk([&](rnn::ContractOp op) { contractions_[op] = rnn::Contraction::of(op.getContraction()); });
    model.walk([&](rnn::MatmulOp op) {
      auto [entry, isNew] = matrices_.try_emplace(op.getMatrix());
      if (isNew)
        entry->second =
            rounded(elementsOf(op.getMatrix()), mlir::cast<rnn::MatrixType>(op.getMatrix().getType()).getColumns());
    });
    for (auto next : model.getOps<rnn::NextOp>()) nextValues_[next.getState()] = next.getValue();
  }

  void runSequence(int64_t sequence, int64_t length) {
    sequence_ = sequence;
    length_ = length;
    for (auto& [value, storage] : storage_) {
      if (rnn::rateOf(value) != rnn::Rate::Constant) llvm::fill(storage.progress, Progress::Untouched);
    }
    for (auto output : model_.getOps<rnn::OutputOp>())
      output.getPeriod() ? writeCheckpoints(output) : write(output.getValue(), output);
    for (mlir::Operation& op : *model_.getBody()) {
      if (!rnn::addsToGradient(&op)) continue;
      const int64_t rows = rnn::fastestRate(op.getOperands()) == rnn::Rate::Step ? length : 1;
      for (int64_t step = 0; step < rows; ++step) addTerm(&op, step);
    }
    // A final state takes the place of its initial one, which other final states may still need.
    for (auto final : model_.getOps<rnn::FinalOp>()) demand({final.getValue()});
    for (auto final : model_.getOps<rnn::FinalOp>()) write(final.getValue(), states_.at(final.getTensor()));
  }

  void writeGradients() const {
    for (const auto& [gradient, totals] : gradients_) {
      float* tensor = floatsOf(gradient.getDefiningOp());
      for (size_t i = 0; i < totals.size(); ++i) tensor[i] = static_cast<float>(tensor[i] + totals[i]);
    }
  }

 private:
  // Storage

  void allocate(Value value, bool isOnAlongCycle) {
    if (!mlir::isa<rnn::VecType>(value.getType())) return;
    Storage& storage = storage_[value];
    storage.width = rnn::widthOf(value);
    auto product = value.getDefiningOp<rnn::MatmulOp>();
    storage.isOnAlongCycle = isOnAlongCycle && (product || rnn::isElementWise(value.getDefiningOp()) ||
                                                mlir::isa<rnn::StateOp, rnn::ContractOp>(value.getDefiningOp()));
    storage.grain = !storage.isOnAlongCycle ? storage.width : product ? product.getMatrix().getType().getRows() : 1;
    storage.perStep = rnn::rateOf(value) == rnn::Rate::Step;
    storage.numbers.resize((storage.perStep ? steps_ : 1) * storage.width);
    storage.progress.resize(storage.numbers.size() / storage.grain);
  }

  std::span<double> numbersOf(Row row) {
    Storage& storage = storage_.find(row.value)->second;
    return std::span(storage.numbers).subspan(storage.perStep ? row.step * storage.width : 0, storage.width);
  }

  // The caller's tensors

  float* floatsOf(mlir::Operation* op) const { return static_cast<float*>(tensors_.at(op)); }

  int64_t* tokensOf(mlir::Operation* op) const { return static_cast<int64_t*>(tensors_.at(op)); }

  /// Where `row` lies in a tensor of shape [T, B, ...] or [B, ...].
  int64_t placeOf(Row row) const {
    if (rnn::isCheckpoint(row.value)) row.step /= row.value.getDefiningOp<rnn::InputOp>().getPeriod();
    return rnn::rateOf(row.value) == rnn::Rate::Step ? row.step * batch_ + sequence_ : sequence_;
  }

  void write(Value value, mlir::Operation* tensor) {
    rnn::holdsTokens(tensor) ? write(value, tokensOf(tensor)) : write(value, floatsOf(tensor));
  }

  template <typename Element>
  void write(Value value, Element* tensor) {
    const bool perStep = rnn::rateOf(value) == rnn::Rate::Step;
    const int64_t width = rnn::widthOf(value);
    for (int64_t step = 0; step < (perStep ? steps_ : 1); ++step) {
      const Row row{value, step};
      Element* target = tensor + placeOf(row) * width;
      if (perStep && step >= length_) {
        std::fill_n(target, width, Element{0});
      } else {
        demand(row);
        std::ranges::transform(numbersOf(row), target, [](double number) { return static_cast<Element>(number); });
      }
    }
  }

  void writeCheckpoints(rnn::OutputOp output) {
    const int64_t period = output.getPeriod();
    for (int64_t first = 0; first < length_; first += period) {
      const int64_t step = output.getEnd() == rnn::End::First ? first : std::min(first + period, length_) - 1;
      const std::vector<double> row = evaluated({output.getValue(), step});
      std::ranges::transform(row, floatsOf(output) + (first / period * batch_ + sequence_) * row.size(),
                             [](double number) { return static_cast<float>(number); });
    }
  }

  // Matrices

  /// Row-major, one block after another.
  std::vector<double> elementsOf(Value matrix) const {
    const auto type = mlir::cast<rnn::MatrixType>(matrix.getType());
    std::vector<double> elements;
    if (auto param = matrix.getDefiningOp<rnn::ParamOp>()) {
      elements.assign(floatsOf(param), floatsOf(param) + type.getBlocks() * type.getRows() * type.getColumns());
    } else if (auto columns = matrix.getDefiningOp<rnn::ColumnsOp>()) {
      const std::vector<double> whole = elementsOf(columns.getMatrix());
      const int64_t pitch = std::ssize(whole) / type.getRows();
      for (int64_t row = 0; row < type.getRows(); ++row) {
        llvm::append_range(elements, Numbers(whole).subspan(row * pitch + columns.getOffset(), columns.getCount()));
      }
    } else if (auto transpose = matrix.getDefiningOp<rnn::TransposeOp>()) {
      const std::vector<double> source = elementsOf(transpose.getMatrix());
      const int64_t rows = type.getRows(), columns = type.getColumns();
      for (int64_t row = 0; row < type.getBlocks() * rows; ++row) {
        for (int64_t k = 0; k < columns; ++k)
          elements.push_back(source[(row / rows * columns + k) * rows + row % rows]);
      }
    } else {
      for (const Value part : matrix.getDefiningOp<rnn::StackOp>().getMatrices()) {
        llvm::append_range(elements, elementsOf(part));
      }
    }
    return elements;
  }

  std::vector<double> rounded(std::vector<double> numbers, size_t width) const {
    for (size_t i = 0; i < numbers.size(); i += width) roundRow(std::span(numbers).subspan(i, width), precision_);
    return numbers;
  }

  // What a row is made from

  int64_t stepAt(rnn::End end) const { return end == rnn::End::First ? 0 : length_ - 1; }

  Row oldState(Direction direction, Value initial, Value next, int64_t step) const {
    const int64_t before = direction == Direction::Forward ? step - 1 : step + 1;
    const int64_t period = rnn::isCheckpoint(initial) ? initial.getDefiningOp<rnn::InputOp>().getPeriod() : INT64_MAX;
    return before < 0 || before >= length_ || before / period != step / period ? Row{initial, step} : Row{next, before};
  }

  Row finalState(Direction direction, Value initial, Value next) const {
    return length_ == 0 ? Row{initial} : Row{next, direction == Direction::Forward ? length_ - 1 : 0};
  }

  /// The vectors of the stream that a delay or a backlog gives. Each is a row, and the first of its elements there.
  template <typename Op>
  llvm::SmallVector<std::pair<Row, int64_t>> cutOfStream(Op op, int64_t step) const {
    constexpr bool kIsDelay = std::is_same_v<Op, rnn::DelayOp>;
    const bool forward = op.getDirection() == Direction::Forward;
    const int64_t held = op.steps();
    // Time is counted as the input's is, so that `start` stands at the steps around the sequence.
    const int64_t first = kIsDelay ? (forward ? step - held : step + held) : (forward ? length_ - held : 0);
    llvm::SmallVector<std::pair<Row, int64_t>> vectors;
    for (int64_t time = first; time < first + (kIsDelay ? 1 : held); ++time) {
      if (time >= 0 && time < length_) {
        vectors.push_back({{op.getInput(), time}, 0});
      } else {
        vectors.push_back({{op.getStart()}, (forward ? time + held : time - length_) * rnn::widthOf(op.getInput())});
      }
    }
    return vectors;
  }

  Row sourceInScan(Row row) const {
    if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(row.value)) {
      auto scan = mlir::cast<rnn::ScanOp>(argument.getOwner()->getParentOp());
      const unsigned index = argument.getArgNumber();
      return oldState(scan.getDirection(), scan.getInitials()[index], scan.getYield().getStates()[index], row.step);
    }
    auto scan = row.value.getDefiningOp<rnn::ScanOp>();
    const unsigned index = mlir::cast<mlir::OpResult>(row.value).getResultNumber();
    const Value yielded = scan.getYield().getOperand(index);
    if (index >= scan.getInitials().size()) return {yielded, row.step};
    return finalState(scan.getDirection(), scan.getInitials()[index], yielded);
  }

  Rows sourcesOf(Row row) const {
    mlir::Operation* op = row.value.getDefiningOp();
    if (!op || mlir::isa<rnn::ScanOp>(op)) return {sourceInScan(row)};
    if (auto state = mlir::dyn_cast<rnn::StateOp>(op)) {
      if (state.getAlong()) return {{state.getInitial()}, {nextValues_.at(state), row.step}};
      return {oldState(state.getDirection(), state.getInitial(), nextValues_.at(state), row.step)};
    }
    if (auto next = mlir::dyn_cast<rnn::NextOp>(op)) {
      auto state = next.getState().getDefiningOp<rnn::StateOp>();
      return {finalState(state.getDirection(), state.getInitial(), next.getValue())};
    }
    if (auto pick = mlir::dyn_cast<rnn::PickOp>(op)) {
      if (length_ == 0) return {};
      return {{pick.getInput(), stepAt(pick.getEnd())}};
    }
    if (auto delay = mlir::dyn_cast<rnn::DelayOp>(op))
      return Rows(llvm::make_first_range(cutOfStream(delay, row.step)));
    if (auto backlog = mlir::dyn_cast<rnn::BacklogOp>(op)) return Rows(llvm::make_first_range(cutOfStream(backlog, 0)));
    Rows sources;
    for (const Value operand : op->getOperands()) {
      if (mlir::isa<rnn::VecType>(operand.getType())) sources.push_back({operand, row.step});
    }
    return sources;
  }

  void addMissingPieces(Row row, std::vector<Piece>& missing) {
    Storage& storage = storage_.find(row.value)->second;
    for (int64_t index = storage.width / storage.grain; index-- > 0;) {
      if (storage.progressOf(row.step, index) != Progress::Done) missing.push_back({row, &storage, index});
    }
  }

  // A chain of rows can be as long as the sequence, so those that wait do so on the heap.
  void demand(Row wanted) {
    constexpr int kVisitsPerPoll = 64;
    std::vector<Piece> waiting, missing;
    addMissingPieces(wanted, waiting);
    while (!waiting.empty()) {
      if (poll_ && ++visits_ % kVisitsPerPoll == 0) poll_();
      const Piece piece = waiting.back();
      if (piece.progress() == Progress::Done) {
        waiting.pop_back();
        continue;
      }
      missing.clear();
      const bool tries = piece.storage->isOnAlongCycle;
      llvm::SmallVector<Source, 3> sources;
      for (const Row row : sourcesOf(piece.row)) {
        sources.push_back({row, &storage_.find(row.value)->second, numbersOf(row), tries ? &missing : nullptr});
        if (!tries) addMissingPieces(row, missing);
      }
      if (missing.empty()) compute(piece, sources);
      piece.progress() = missing.empty() ? Progress::Done : Progress::Waiting;
      for (const Piece& source : missing) {
        if (source.progress() == Progress::Waiting) throw std::invalid_argument("a value depends on itself");
        waiting.push_back(source);
      }
    }
  }

  // The ops. Each fills `out`, which begins at element `first` of its row.

  void compute(const Piece& piece, Sources in) {
    const Row row = piece.row;
    const int64_t first = piece.index * piece.storage->grain;
    const std::span<double> out = numbersOf(row).subspan(first, piece.storage->grain);
    const auto fill = [&](auto elementAt) {
      for (int64_t i = 0; i < std::ssize(out); ++i) out[i] = elementAt(first + i);
    };
    const auto copySource = [&](mlir::Operation*) { fill([&](int64_t i) { return in.empty() ? 0 : in[0][i]; }); };
    if (!row.value.getDefiningOp()) return copySource(nullptr);
    llvm::TypeSwitch<mlir::Operation*>(row.value.getDefiningOp())
        .Case<rnn::NextOp, rnn::ScanOp, rnn::PickOp, rnn::RepeatOp>(copySource)
        .Case([&](rnn::StateOp op) {
          if (!op.getAlong()) return copySource(op);
          const int64_t part = rnn::widthOf(op.getInitial());
          fill([&](int64_t i) {
            const int64_t before = op.getDirection() == Direction::Forward ? i - part : i + part;
            return before < 0 || before >= piece.storage->width ? in[0][i % part] : in[1][before];
          });
        })
        .Case<rnn::DelayOp, rnn::BacklogOp>([&](auto op) {
          auto end = out.begin();
          for (const auto& [source, first] : cutOfStream(op, row.step))
            end = llvm::copy(numbersOf(source).subspan(first, rnn::widthOf(op.getInput())), end);
        })
        .Case([&](rnn::AtOp op) { out[0] = !op.getEnd() || row.step == stepAt(*op.getEnd()); })
        .Case<rnn::InputOp, rnn::InitialOp>([&](mlir::Operation* op) {
          const auto read = [&](auto* tensor) {
            std::copy_n(tensor + placeOf(row) * out.size(), out.size(), out.begin());
          };
          rnn::holdsTokens(op) ? read(tokensOf(op)) : read(floatsOf(op));
        })
        .Case([&](rnn::ParamOp op) { std::copy_n(floatsOf(op), out.size(), out.begin()); })
        .Case([&](rnn::ElementsOp op) { llvm::copy(elementsOf(op.getMatrix()), out.begin()); })
        .Case([&](rnn::NumberOp op) { out[0] = static_cast<double>(tokenAt({op.getToken(), row.step})); })
        .Case([&](rnn::IotaOp) { std::iota(out.begin(), out.end(), 0); })
        .Case([&](rnn::ContractOp op) { contract(contractions_.at(op), in, first, out); })
        // A number is an f32 like a state's fill or a param, so that it equals the same number given in those ways.
        .Case([&](rnn::ConstantOp op) { out[0] = static_cast<float>(op.getValue().convertToDouble()); })
        .Case([&](rnn::ApplyOp op) { apply(op.getFunction(), in, first, out); })
        .Case([&](rnn::MatmulOp op) { multiply(op.getMatrix(), in[0], first, out); })
        .Case([&](rnn::LookupOp op) { lookUp(op, row.step, out); })
        .Case([&](rnn::GatherOp op) {
          fill([&](int64_t i) {
            const double start = in[1][i / op.getWidth()] * static_cast<double>(op.getWidth());
            const bool exists = start >= 0 && start < static_cast<double>(rnn::widthOf(op.getTable()));
            return exists ? in[0][static_cast<int64_t>(start) + i % op.getWidth()] : std::nan("");
          });
        })
        .Case([&](rnn::SliceOp op) { fill([&](int64_t i) { return in[0][op.getOffset() + i]; }); })
        .Case([&](rnn::ConcatOp) {
          int64_t offset = 0;
          fill([&](int64_t i) {
            for (; i >= offset + std::ssize(in[0].numbers); in = in.drop_front()) offset += std::ssize(in[0].numbers);
            return in[0][i - offset];
          });
        })
        .Case([&](rnn::ReduceOp op) {
          const rnn::Function fold = op.getKind() == rnn::Reduction::Sum ? rnn::Function::Add : rnn::Function::Max;
          out[0] = in[0][0];
          for (const double number : in[0].numbers.subspan(1)) out[0] = rnn::definitionOf(fold).value({out[0], number});
        })
        .Default([](mlir::Operation* op) {
          throw std::invalid_argument("cannot interpret " + op->getName().getStringRef().str());
        });
  }

  static void apply(rnn::Function function, Sources in, int64_t first, std::span<double> out) {
    const auto value = rnn::definitionOf(function).value;
    llvm::SmallVector<double> operands(in.size());
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      for (size_t j = 0; j < in.size(); ++j) operands[j] = in[j][first + i];
      out[i] = value(operands);
    }
  }

  void multiply(Value matrix, const Source& vector, int64_t first, std::span<double> out) const {
    const auto type = mlir::cast<rnn::MatrixType>(matrix.getType());
    const int64_t rows = type.getRows(), columns = type.getColumns();
    const std::vector<double>& weights = matrices_.at(matrix);
    std::vector<double> operand(columns);
    for (int64_t unit = first; unit < first + std::ssize(out); ++unit) {
      if (unit % rows == 0) {
        for (int64_t k = 0; k < columns; ++k) operand[k] = vector[unit / rows * columns + k];
        roundRow(operand, precision_);
      }
      const double* row = &weights[unit % (type.getBlocks() * rows) * columns];
      out[unit - first] = std::transform_reduce(row, row + columns, operand.data(), 0.0);
    }
  }

  void contract(const rnn::Contraction& contraction, Sources in, int64_t first, std::span<double> out) const {
    const bool sums = contraction.kind == rnn::Reduction::Sum;
    const Precision precision = contraction.rounds && precision_ != Precision::Int8 ? precision_ : Precision::F32;
    const int64_t terms = llvm::product_of(llvm::ArrayRef(contraction.axes).drop_front(contraction.kept));
    // Every operand's coordinates at `place`, before their divisions; and those that each axis moves.
    rnn::Shape place(contraction.axes.size());
    llvm::SmallVector<int64_t, 12> coordinates;
    llvm::SmallVector<llvm::SmallVector<std::pair<size_t, int64_t>, 2>, 8> moved(place.size());
    for (const rnn::Access& access : contraction.accesses) {
      for (const rnn::Coordinate& coordinate : access) {
        for (const auto& [axis, step] : coordinate.steps) moved[axis].emplace_back(coordinates.size(), step);
        coordinates.push_back(coordinate.offset);
      }
    }
    const auto move = [&](size_t axis, int64_t distance) {
      place[axis] += distance;
      for (const auto& [coordinate, step] : moved[axis]) coordinates[coordinate] += step * distance;
    };
    for (size_t axis = contraction.kept; axis-- > 0; first /= contraction.axes[axis])
      move(axis, first % contraction.axes[axis]);
    const auto term = [&]() -> std::optional<double> {
      double product = 1;
      const int64_t* coordinate = coordinates.data();
      for (const auto& [access, operand] : llvm::zip(contraction.accesses, in)) {
        int64_t index = 0;
        for (const auto& [size, steps, offset, divisor] : access) {
          const int64_t whole = *coordinate++, at = divisor > 1 ? whole / divisor : whole;
          if (at < 0 || at >= size || at * divisor != whole) return std::nullopt;
          index = index * size + at;
        }
        product *= precision == Precision::F32 ? operand[index] : roundOperand(operand[index], precision);
      }
      return product;
    };
    const auto largest = rnn::definitionOf(rnn::Function::Max).value;
    for (double& result : out) {
      std::optional<double> total;
      for (int64_t i = 0; i < terms; ++i) {
        if (const std::optional<double> next = term())
          total = !total ? *next : sums ? *total + *next : largest({*total, *next});
        for (size_t axis = place.size(); axis-- > 0; move(axis, -place[axis])) {
          move(axis, 1);
          if (place[axis] < contraction.axes[axis]) break;
        }
      }
      result = total.value_or(sums ? 0 : -HUGE_VAL);
    }
  }

  int64_t tokenAt(Row row) {
    if (mlir::isa<rnn::VecType>(row.value.getType())) return static_cast<int64_t>(numbersOf(row)[0]);
    return tokensOf(row.value.getDefiningOp())[placeOf(row)];
  }

  void lookUp(rnn::LookupOp op, int64_t step, std::span<double> out) {
    const int64_t token = tokenAt({op.getToken(), step});
    if (token < 0 || token >= op.getTable().getType().getRows()) {
      return llvm::fill(out, std::numeric_limits<double>::quiet_NaN());
    }
    std::copy_n(floatsOf(op.getTable().getDefiningOp()) + token * out.size(), out.size(), out.begin());
  }

  std::vector<double> evaluated(Row row) {
    demand(row);
    const Numbers numbers = numbersOf(row);
    return {numbers.begin(), numbers.end()};
  }

  void addTerm(mlir::Operation* op, int64_t step) {
    const rnn::MatrixType type = rnn::matrixOf(op->getOperand(0));
    std::vector<double>& totals = gradients_[op->getOperand(0)];
    totals.resize(type.getBlocks() * type.getRows() * type.getColumns());
    const auto add = [&](int64_t first, Numbers term, double factor) {
      for (size_t i = 0; i < term.size(); ++i) totals[first + i] += factor * term[i];
    };
    const std::vector<double> value = evaluated({op->getOperand(1), step});
    if (auto vector = mlir::dyn_cast<rnn::AddVectorOp>(op)) return add(vector.getOffset(), value, 1);
    if (auto entry = mlir::dyn_cast<rnn::AddEntryOp>(op)) {
      if (mlir::isa<rnn::VecType>(entry.getToken().getType())) demand({entry.getToken(), step});
      const int64_t token = tokenAt({entry.getToken(), step});
      if (token >= 0 && token < type.getRows()) add(token * type.getColumns(), value, 1);
      return;
    }
    auto outer = mlir::cast<rnn::AddOuterOp>(op);
    const std::vector<double> left = rounded(value, type.getRows());
    const int64_t columns = rnn::widthOf(outer.getRight()) / type.getBlocks() / outer.parts();
    const std::vector<double> right = rounded(evaluated({outer.getRight(), step}), columns);
    for (int64_t row = 0; row < std::ssize(left); ++row) {
      add(row % (type.getBlocks() * type.getRows()) * type.getColumns() + outer.getOffset(),
          Numbers(right).subspan(row / type.getRows() * columns, columns), left[row]);
    }
  }

  rnn::ModelOp model_;
  Precision precision_;
  int64_t steps_, batch_;
  void (*poll_)();
  int64_t sequence_ = 0, length_ = 0, visits_ = 0;
  llvm::DenseMap<mlir::Operation*, void*> tensors_;
  llvm::StringMap<mlir::Operation*> states_;
  llvm::DenseMap<Value, Value> nextValues_;
  llvm::DenseMap<Value, Storage> storage_;
  llvm::DenseMap<mlir::Operation*, rnn::Contraction> contractions_;
  /// The left sides of products, rounded.
  llvm::DenseMap<Value, std::vector<double>> matrices_;
  /// Summed over the sequences so far.
  llvm::DenseMap<Value, std::vector<double>> gradients_;
};

}  // namespace

void run(rnn::ModelOp model, Precision precision, void* const* tensors, const int64_t* lengths, int64_t steps,
         int64_t batch, void (*poll)()) {
  Interpreter interpreter(model, precision, tensors, steps, batch, poll);
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    interpreter.runSequence(sequence, lengths ? lengths[sequence] : steps);
  }
  interpreter.writeGradients();
}

}  // namespace rnnc::interp
