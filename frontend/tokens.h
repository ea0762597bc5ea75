// Keeps every int within the tables that it indexes.
#pragma once

#include "frontend/ast.h"

namespace rnnc::frontend {

/// Where an int comes from: the caller, who is told its limit, or the model, which is checked against it here.
class TokenOrigin {
 public:
  /// An rnn.input or an rnn.initial, or null. What the model itself gives it is below `bound`.
  TokenOrigin(mlir::Operation* tensor, int64_t bound, Span span) : tensor_(tensor), bound_(bound), span_(span) {}

  /// Throws SourceError if the model can pass that.
  void keepBelow(int64_t limit, Span use);
  /// Of a state.
  void setNext(TokenOrigin& next);

 private:
  mlir::Operation* tensor_;
  int64_t bound_;
  Span span_;
  std::optional<std::pair<int64_t, Span>> limit_;
  TokenOrigin* next_ = nullptr;
};

}  // namespace rnnc::frontend
