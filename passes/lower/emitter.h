// A builder with which loops and address arithmetic read as they would in C++.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::lower {

class Emitter;

/// An index: a number that is known now, or a value of the code being written. Division is for what is not negative.
class Int {
 public:
  Int(int64_t number = 0) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Int(Emitter& emitter, mlir::Value value) : emitter_(&emitter), value_(value) {}

  bool isKnown() const { return !value_; }
  bool is(int64_t number) const { return isKnown() && number_ == number; }
  int64_t number() const { return number_; }

  friend Int operator+(Int a, Int b);
  friend Int operator-(Int a, Int b);
  friend Int operator*(Int a, Int b);
  friend Int operator/(Int a, Int b);
  friend Int operator%(Int a, Int b);
  friend Int min(Int a, Int b);
  friend Int max(Int a, Int b);

 private:
  friend class Emitter;

  template <typename Op>
  static Int combine(Int a, Int b);

  Emitter* emitter_ = nullptr;
  mlir::Value value_;
  int64_t number_ = 0;
};

class Emitter : public mlir::ImplicitLocOpBuilder {
 public:
  explicit Emitter(mlir::MLIRContext* context) : ImplicitLocOpBuilder(mlir::UnknownLoc::get(context), context) {}
  Emitter(const Emitter&) = delete;

  Int wrap(mlir::Value value) { return {*this, value}; }
  mlir::Value valueOf(Int index);

  /// Gives a value the name that generated source will use, unless it has one.
  mlir::Value named(mlir::Value value, llvm::StringRef name);
  Int named(Int index, llvm::StringRef name);

  /// A null condition is true.
  mlir::Value less(Int a, Int b);
  mlir::Value equal(Int a, Int b);
  mlir::Value both(mlir::Value a, mlir::Value b);
  mlir::Value select(mlir::Value condition, mlir::Value yes, mlir::Value no);
  Int select(mlir::Value condition, Int yes, Int no);

  /// A float, or a vector of equal floats.
  mlir::Value number(double value, mlir::Type type = {});

  mlir::MemRefType flat(mlir::Type element) { return mlir::MemRefType::get({mlir::ShapedType::kDynamic}, element); }
  /// The CPU memory at an address.
  mlir::Value view(Int address, mlir::Type element);
  /// A thread's own small array.
  mlir::Value local(llvm::StringRef name, mlir::Type element, int64_t size);
  mlir::Value load(mlir::Value memory, Int index);
  Int loadInt(mlir::Value memory, Int index);
  void store(mlir::Value value, mlir::Value memory, Int index);

  /// An element or a vector of an array's, as tasks see it; and the other way, for `memory`. Only tokens change.
  mlir::Value asFloat(mlir::Value stored);
  mlir::Value asElementOf(mlir::Value memory, mlir::Value value);
  /// A token, however it is stored.
  Int asIndex(mlir::Value stored);

  using Body = llvm::function_ref<void(Int)>;
  /// Writes no loop where the count is known to be 0 or 1, and then returns null.
  mlir::scf::ForOp loop(llvm::StringRef counter, Int begin, Int end, Int step, Body body);
  /// A loop that hands a value from each turn to the next. Only a CPU has these.
  mlir::Value fold(Int begin, Int end, Int step, mlir::Value start,
                   llvm::function_ref<mlir::Value(Int, mlir::Value)> body);
  void unrolled(llvm::StringRef counter, Int begin, Int end, Body body);
  void when(mlir::Value condition, llvm::function_ref<void()> yes, llvm::function_ref<void()> no = {});
  mlir::Value choose(mlir::Value condition, llvm::function_ref<mlir::Value()> yes, mlir::Value no);

  /// Adds a function of indices to `module`, named `name` or that with a number, and moves into it.
  mlir::func::FuncOp beginFunction(mlir::ModuleOp module, llvm::StringRef name, unsigned arguments,
                                   unsigned results = 0);
};

/// Removes what emitters wrote twice, or wrote and did not use.
void tidy(mlir::ModuleOp module);

}  // namespace rnnc::lower
