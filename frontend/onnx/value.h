// A tensor of the graph, as the importer knows it.
//
// Time and batch are axes of unknown size along which a tensor is the same formula. So a Value stores the elements of
// one step of one sequence, and moving data about is the same work whether they are numbers or results of the cell.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "rnnc/tensor.h"

namespace rnnc::onnx {

inline constexpr char kTime = 'T', kBatch = 'B';

/// The most elements of a tensor that the graph makes from smaller ones.
inline constexpr int64_t kMaxGrownElements = 1 << 20;

struct Axis {
  /// How many elements are stored along it: 1 if it has roles.
  int64_t size = 1;
  /// Empty for an axis of fixed size. Else "T" or "B", or "TB" or "BT" where a Reshape merged them.
  std::string roles = {};

  static Axis of(char role) { return {1, std::string(1, role)}; }
  bool isFixed() const { return roles.empty(); }
  bool is(char role) const { return *this == of(role); }
  bool operator==(const Axis&) const = default;
};

using Axes = std::vector<Axis>;

Axes fixedAxes(std::span<const int64_t> sizes);
/// Of the stored elements.
int64_t countOf(const Axes& axes);
bool hasRole(const Axes& axes, char role);
/// "[T, B, 5]".
std::string toString(const Axes& axes);

/// An element of an integer constant or of a shape: `offset + scale * P`, where P is T, B or their product.
struct Integer {
  int64_t offset = 0, scale = 0;
  bool steps = false, batch = false;

  static Integer sizeOf(const Axis& axis);
  bool isKnown() const { return scale == 0; }
  bool operator==(const Integer&) const = default;
};

using VectorId = int32_t;

/// An element that is known only at run time: one of a vector in the cell.
struct Lane {
  VectorId vector;
  int32_t index;

  auto operator<=>(const Lane&) const = default;
};

using Floats = std::vector<float>;
using Integers = std::vector<Integer>;
using Lanes = std::vector<Lane>;
using Elements = std::variant<Floats, Integers, Lanes>;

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

/// How the graph has permuted a tensor. The cell never does so: it only keeps track, until the graph undoes it.
struct Order {
  /// 0, or a number for the key by which the sequences are sorted.
  int64_t sortedBy = 0;
  bool timeIsFlipped = false;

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

struct Value {
  Axes axes;
  std::shared_ptr<const Elements> elements;
  Type type = Type::Float;
  /// In the graph.
  std::string name = {};
  Order order = {};
  RowIndex rowIndex = RowIndex::None;
  /// Sure to be right only for the operands and results of a node.
  Format format = {};
  /// Of a float that the graph has made from its fixed T: the vector that stands for it in a cell, which takes any T.
  std::optional<VectorId> counted = {};
  /// A Squeeze after which the graph's tensor lacks time or batch, in a call where that is 1.
  const Node* squeezedBy = nullptr;

  static Value of(Axes axes, Elements elements, Type type);
  static Value of(const Tensor& tensor, Type type);
  static Value scalar(float number) { return of({}, Floats{number}, Type::Float); }
  static Value list(Integers integers);

  int64_t rank() const { return std::ssize(axes); }
  int64_t count() const { return countOf(axes); }
  /// Each is null unless the elements are of that kind.
  const Floats* floats() const { return std::get_if<Floats>(elements.get()); }
  const Integers* integers() const { return std::get_if<Integers>(elements.get()); }
  const Lanes* lanes() const { return std::get_if<Lanes>(elements.get()); }

  /// Whether it has elements, and all are the same.
  bool isUniform() const;
  /// That element, if it is a number.
  std::optional<double> uniformNumber() const;
  /// Checks an axis that an op names, which may count from the end.
  size_t axisAt(int64_t axis) const;
};

using Values = std::vector<Value>;

/// Throws if `axes` hold more than kMaxGrownElements and more than `from`.
void checkGrowth(const Axes& axes, int64_t from = 0);

/// The same elements.
Value withAxes(Value value, Axes axes);
Value transposed(const Value& value, std::span<const size_t> permutation);
/// Picks along a fixed axis. The indices are in range.
Value taken(const Value& value, size_t axis, std::span<const int64_t> indices);
/// Repeats the axes that store one element. The rank is the same.
Value repeated(const Value& value, const Axes& axes);
/// The parts have one kind of element, and differ in no other axis.
Value joined(const Values& parts, size_t axis);

}  // namespace rnnc::onnx
