// Collects the terms of the entry cell, and writes those that the outputs need as source that a person can edit.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string_view>

#include "frontend/onnx/graph.h"

namespace rnnc::onnx {

/// Of a tensor that a cell declares.
inline constexpr size_t kMaxDeclaredAxes = 6;

/// How tightly an expression binds, loosest first.
enum class Binds { Comparison, Sum, Product, Negation, Matrix, Power, Atom };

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
/// "[3, 4]".
std::string literal(const Dims& dims);
/// ", axis = 0", or nothing for the last axis.
std::string axisArgument(size_t axis, size_t rank);

struct Weight {
  /// What follows the name of its layer, such as ".bias". Empty for a param.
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

/// What a term is computed from.
struct Reads {
  bool input = false;
  /// An input that has steps, and one that has none.
  bool stepInput = false, staticInput = false;
  /// What only the whole call gives: a sum or a maximum over the steps, or the last step. And the call's first step.
  bool total = false, first = false;
  /// The number of a step.
  bool number = false;
  /// That number, where it has met a length or an index of this call. It then counts from the start of the call.
  bool numberInCall = false;
  /// The row of a table at a step that is padding.
  bool paddedToken = false;
  /// One round of a loop over time, in the loop's body.
  bool round = false;

  Reads& operator|=(const Reads& other);
};

struct Range {
  int64_t begin, count, step = 1;

  bool operator==(const Range&) const = default;
};

/// How a term comes from others, if it only moves their elements.
struct Move {
  enum class Kind { None, Reshape, Transpose, Slice, Concat, Broadcast };

  Kind kind = Kind::None;
  std::vector<TermId> from = {};
  /// The permutation, or the axis of a concat.
  std::vector<size_t> axes = {};
  /// One for each axis.
  std::vector<Range> ranges = {};
};

/// The inside of an `along` layer. Its terms are those that depend on its inputs and states.
struct Body {
  std::string name = {};
  int depth = 0;
  /// The inputs, each with its argument.
  std::vector<std::pair<TermId, TermId>> inputs = {};
  std::vector<TermId> outputs = {};
  /// The terms from outside that it reads.
  std::vector<TermId> statics = {};
};

/// A hint for a name may be any text: only its ASCII letters and digits reach the source.
class CellWriter {
 public:
  /// What to name the terms that are being made.
  std::string hint;

  /// An input, static, state, param or layer. A layer has no shape.
  TermId declare(std::string_view name, Dims shape, Declaration declaration);
  /// In the entry, or in the body at this depth.
  TermId declareState(std::string_view name, const Dims& shape, float start = 0, int depth = 0);
  /// `next` has the state's shape, or one element. Returns the state's new value.
  TermId setNext(TermId state, TermId next);
  /// The same formula of the same operands is the same term.
  TermId compute(Dims shape, const Formula& formula, std::vector<TermId> operands, Move move = {});
  /// The one call of a layer. Its results are named after the layer, with these suffixes.
  std::vector<TermId> callOnce(TermId layer, std::vector<TermId> arguments, const std::vector<Dims>& shapes,
                               const Names& suffixes);
  /// A built-in function with several results, which are named after the hint, with these suffixes.
  std::vector<TermId> computeAll(const Formula& formula, std::vector<TermId> operands, const std::vector<Dims>& shapes,
                                 const Names& suffixes);
  /// The same value as a term of its own, which can be told from `term`.
  TermId alias(TermId term) { return compute(shape(term), {"#0"}, {term}); }
  TermId output(std::string_view name, TermId term);
  /// Writes it although no output reads it.
  void keep(TermId term);

  /// Returns the depth of the new body.
  int beginBody();
  /// Along an axis, the argument has that axis before this shape.
  TermId addInput(int depth, std::string_view name, const Dims& shape, TermId argument);
  /// Declares the body as a layer, such as "along(5)", and calls it. The results have these shapes.
  std::vector<TermId> endBody(std::string_view name, std::string_view modifier, const std::vector<TermId>& outputs,
                              const std::vector<Dims>& shapes);
  void abandonBody() { openBodies_.pop_back(); }
  /// How many bodies it lies in.
  int depth(TermId term) const { return terms_[term].depth; }

  const Dims& shape(TermId term) const { return terms_[term].shape; }
  const Move& move(TermId term) const { return terms_[term].move; }
  const std::vector<TermId>& operands(TermId term) const { return terms_[term].operands; }
  /// A new term has those of its operands.
  Reads& reads(TermId term) { return terms_[term].reads; }

  /// By an output that has been made, or a term that is kept.
  bool isNeeded(TermId term) const { return terms_[term].isNeeded; }
  Reads neededReads() const;

  /// Ends the collecting. What follows needs it.
  void finish();
  /// Of a declaration or an output that is needed.
  const std::string& name(TermId term) const { return terms_[term].name; }
  const std::string& source() const { return source_; }
  /// The weights that are needed, with their whole names in place of the suffixes.
  const std::vector<Weight>& weights() const { return weights_; }

 private:
  friend class CellPrinter;

  enum class Kind { Declaration, Expression, Call, FurtherResult, Next, Output };

  struct Term {
    Kind kind;
    std::string hint;
    Dims shape;
    Formula formula = {};
    std::vector<TermId> operands = {};
    Move move = {};
    Declaration declaration = {};
    /// Of a state.
    std::optional<TermId> next = {};
    /// Of a layer whose cell is made of terms.
    std::shared_ptr<const Body> body = {};
    int depth = 0;
    Reads reads = {};
    bool isNeeded = false;
    std::string name = {};

    /// A param, a layer or a number, which each cell that reads it has for itself.
    bool isShared() const;
    bool isLayer() const { return declaration.keyword == "layer"; }
  };

  TermId add(Term term);
  /// What the roots need at this depth, in order. The terms from further out are listed, but not followed.
  std::vector<TermId> termsOf(std::vector<TermId> roots, int depth) const;

  std::deque<Term> terms_;
  std::map<std::pair<std::string, std::vector<TermId>>, TermId> known_;
  std::vector<TermId> roots_;
  std::vector<Body> openBodies_;
  int bodies_ = 0;
  std::string source_;
  std::vector<Weight> weights_;
};

}  // namespace rnnc::onnx
