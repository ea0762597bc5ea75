// A tensor of the graph, as the importer knows it.
//
// Time and batch are axes of unknown size along which a tensor is the same formula. So a Value stands for one step of
// one sequence: it holds those numbers if they are known, and else one term of the cell.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "frontend/onnx/integers.h"
#include "rnnc/tensor.h"

namespace rnnc::onnx {

inline constexpr char kTime = 'T', kBatch = 'B';
/// Among the roles of a merged axis, the place of its fixed factor.
inline constexpr char kFixed = '#';

/// The most elements of a tensor that the graph makes from smaller ones. The language has the same limit.
inline constexpr int64_t kMaxGrownElements = 1 << 24;

/// Of a tensor inside the graph.
inline constexpr int64_t kMaxAxes = 24;

struct Axis {
  /// Its elements in one step of one sequence.
  int64_t size = 1;
  /// Empty for an axis of fixed size. Else "T" or "B", or such as "BT" and "B#" where a Reshape merged axes.
  std::string roles = {};
  /// Of its time, if it has any. It differs from T after a Pad, a Slice or a stride.
  Integer length = {};

  /// Its time has one frame in each step.
  static Axis of(char role) { return {1, std::string(1, role), role == kTime ? kSteps : Integer()}; }
  static Axis along(const Integer& length) { return {length.rate(), std::string(1, kTime), length}; }
  /// What `size` is without the frames of one step.
  int64_t fixedFactor() const { return length.isKnown() ? size : size / length.rate(); }
  /// With all of time and batch.
  Integer wholeSize() const;
  bool isFixed() const { return roles.empty(); }
  bool is(char role) const { return roles.size() == 1 && roles[0] == role; }
  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;
/// The shape of a term of the cell.
using Dims = std::vector<int64_t>;

Axes fixedAxes(std::span<const int64_t> sizes);
/// The size of each axis in one step of one sequence.
Dims dimsOf(const Axes& axes);
/// Without the axes of size 1, or [1]. The cell uses this shape where nothing asks for another.
Dims squeezed(Dims dims);
/// Of one step of one sequence.
int64_t countOf(const Axes& axes);
int64_t countOf(std::span<const int64_t> dims);
bool hasRole(const Axes& axes, char role);
/// The axis with the role of time, if there is one.
std::optional<size_t> timeAxisOf(const Axes& axes);
/// `axes`, with `others` in place of those from `begin` to `end`.
Axes spliced(Axes axes, size_t begin, size_t end, const Axes& others);
/// "[T, B, 5]".
std::string toString(const Axes& axes);

class CellWriter;
using TermId = int32_t;

using Floats = std::vector<float>;
using Integers = std::vector<Integer>;
using Elements = std::variant<Floats, Integers>;

enum class Type { Float, Integer, Bool };

/// Below this, f32 holds every integer, and no larger one is rounded to it.
inline constexpr float kIntegerLimit = 1 << 24;

/// Tells ONNX's element types of one Type apart. The default stands for f32, int64 and bool.
struct Format {
  static constexpr int kBf16Digits = 8, kF16Digits = 11, kF64Digits = 53;

  /// The bits of a float's significand.
  int digits = 24;
  /// The numbers that an integer type holds.
  int64_t least = INT64_MIN, most = INT64_MAX;

  bool isF64() const { return digits == kF64Digits; }
  bool operator==(const Format&) const = default;
};

struct Node;

/// How the graph has permuted or shifted a tensor. The cell only keeps track, until the graph undoes it.
struct Order {
  /// 0, or a number for the key by which the sequences are sorted.
  int64_t sortedBy = 0;
  bool timeIsFlipped = false;
  /// The cell's frame n is the tensor's frame n - lag. delays.h says more.
  int64_t lag = 0;
  /// With a period above 1: the frames that read no padding at the end of time, unless all are such.
  std::optional<Integer> unpadded = {};

  /// What applies to a tensor with these axes.
  Order within(const Axes& axes) const;
  bool operator==(const Order&) const = default;
};

/// Integers that tell one sequence of the batch from another, which no cell can compute. For sequence b:
enum class RowIndex {
  None,
  Row,          ///< b
  RowStart,     ///< b * T
  StepStart,    ///< t * B, where t is the element
  InRowMajor,   ///< b * T + t
  InStepMajor,  ///< t * B + b
  Sorting,      ///< the sequence that comes b-th when sorted
  Unsorting,    ///< the place of b when sorted
};

struct Value;
using Values = std::vector<Value>;

struct Value {
  Axes axes;
  /// Null unless they are known before the model runs. A tensor with no elements is always known.
  std::shared_ptr<const Elements> elements;
  Type type = Type::Float;
  /// In the graph.
  std::string name = {};
  /// Null unless it is computed when the model runs. The term has the same elements in the same order, in any shape.
  CellWriter* cell = nullptr;
  TermId term = 0;
  /// Null unless it is one of ONNX's sequences. Then only `name` and `type` count beside it.
  std::shared_ptr<const Values> items = {};
  Order order = {};
  /// With a negative lag, the steps before the cell's first, along a fixed axis in the place of time.
  std::shared_ptr<const Value> head = {};
  RowIndex rowIndex = RowIndex::None;
  /// Sure to be right only for the operands and results of a node.
  Format format = {};
  /// Of a float that the graph has made from its fixed T: the term that stands for it in a cell, which takes any T.
  std::optional<TermId> counted = {};
  /// A Squeeze after which the graph's tensor lacks time or batch, in a call where that is 1.
  const Node* squeezedBy = nullptr;

  static Value of(Axes axes, Elements elements, Type type);
  static Value of(const Tensor& tensor, Type type);
  static Value scalar(float number) { return of({}, Floats{number}, Type::Float); }
  static Value list(Integers integers);
  static Value sequence(Values items);

  int64_t rank() const { return std::ssize(axes); }
  int64_t count() const { return countOf(axes); }
  bool isComputed() const { return cell != nullptr; }
  /// Each is null unless the elements are known, and of that kind.
  const Floats* floats() const { return std::get_if<Floats>(elements.get()); }
  const Integers* integers() const { return std::get_if<Integers>(elements.get()); }

  /// Whether it has elements, and all are known to be the same.
  bool isUniform() const;
  /// That element, if it is a number.
  std::optional<double> uniformNumber() const;
  /// Checks an axis that an op names, which may count from the end.
  size_t axisAt(int64_t axis) const;
};

/// Throws if `axes` hold more than kMaxGrownElements and more than `from`.
void checkGrowth(const Axes& axes, int64_t from = 0);

// These move the elements of a constant, or write the move into the cell. They leave time and batch alone.

/// The same elements.
Value withAxes(Value value, Axes axes);
Value transposed(const Value& value, std::span<const size_t> permutation);
/// `count` parts of a fixed axis, all in range. The step may be negative.
Value sliced(const Value& value, size_t axis, int64_t begin, int64_t count, int64_t step = 1);
/// Picks along a fixed axis. The indices are in range. The cell gets a range for each run of them.
Value taken(const Value& value, size_t axis, std::span<const int64_t> indices);
/// Repeats the axes that have one element. The rank is the same.
Value repeated(const Value& value, const Axes& axes);
/// With one element along each fixed axis on which a computed value is known to repeat.
Value unrepeated(const Value& value);
/// The parts are all computed, or have one kind of element, and differ in no other axis. See also `concatenated`.
Value joined(const Values& parts, size_t axis);

}  // namespace rnnc::onnx
