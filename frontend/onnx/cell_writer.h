// Collects the vectors of the entry cell, and writes those that the outputs need as source that a person can edit.
#pragma once

#include <map>
#include <set>
#include <string_view>

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

/// How tightly an expression binds, loosest first.
enum class Binds { Comparison, Sum, Product, Negation, Matrix, Atom };

/// In a pattern, $N is operand N as it stands. #N is put in brackets if it binds less tightly than the pattern, and
/// %N unless it binds more tightly.
struct Formula {
  std::string pattern;
  Binds binds = Binds::Atom;
  /// The functions and cells that it needs, each after those that it uses.
  Names definitions = {};
};

struct Text {
  std::string text;
  Binds binds = Binds::Atom;
};

std::string fill(const Formula& formula, std::span<const Text> operands);

/// Whether the language can spell the number, and how.
bool isLiteral(float number);
std::string literal(float number);

struct Weight {
  /// What follows the name of its layer, such as ".bias". Empty for a param of the entry.
  std::string suffix;
  Value value;
  /// Its name in the graph, and what was done to it.
  std::string origin, change = {};
};

struct Declaration {
  /// "param NAME: [3]" is {"param", ": [3]"}.
  std::string keyword, rest;
  Names definitions = {};
  std::vector<Weight> weights = {};
};

/// What a vector is computed from.
struct Reads {
  bool input = false;
  /// A sum or a maximum over the steps.
  bool total = false;
  /// What only has a meaning within one call: the number of a step, or a state that follows a total.
  bool wholeCall = false;
  /// The row of a table at a step that is padding.
  bool paddedToken = false;

  Reads& operator|=(const Reads& other);
};

/// A hint for a name may be any text: only its ASCII letters and digits reach the source.
class CellWriter {
 public:
  /// An input, static, param or layer. What is not a vector has no width.
  VectorId declare(std::string_view hint, int64_t width, Declaration declaration);
  /// The same formula of the same operands is the same vector.
  VectorId compute(std::string_view hint, int64_t width, const Formula& formula, std::vector<VectorId> operands);
  /// The one call of a layer that holds state. Its results have the same width, and are named after the layer.
  std::vector<VectorId> callOnce(VectorId layer, std::vector<VectorId> arguments, int64_t width, const Names& suffixes);
  VectorId output(std::string_view hint, VectorId vector);
  /// Writes it although no output reads it.
  void keep(VectorId vector);

  int64_t width(VectorId vector) const { return vectors_[vector].width; }

  /// A new vector has those of its operands.
  Reads& reads(VectorId vector) { return vectors_[vector].reads; }
  /// By an output that has been made, or a vector that is kept.
  bool isNeeded(VectorId vector) const { return vectors_[vector].uses > 0; }
  Reads neededReads() const;

  /// Ends the collecting. What follows needs it.
  void finish();
  /// Of a declaration or an output that is needed.
  const std::string& name(VectorId vector) const { return vectors_[vector].name; }
  const std::string& source() const { return source_; }
  /// The weights that are needed, with their whole names in place of the suffixes.
  std::vector<Weight> weights() const;

 private:
  enum class Kind { Declaration, Expression, Call, FurtherResult, Output };

  struct Vector {
    Kind kind;
    std::string hint;
    int64_t width;
    Formula formula = {};
    std::vector<VectorId> operands = {};
    Declaration declaration = {};
    Reads reads = {};
    int uses = 0;
    std::string name = {};
  };

  VectorId add(Vector vector);
  void giveName(Vector& vector, const std::string& stem);
  std::string declarations();
  std::string statements();

  std::vector<Vector> vectors_;
  std::map<std::pair<std::string, std::vector<VectorId>>, VectorId> known_;
  std::vector<VectorId> roots_;
  std::map<std::string, int> taken_;
  std::string source_;
};

}  // namespace rnnc::onnx
