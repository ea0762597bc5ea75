// Which jobs must stay behind some others.
#pragma once

#include "ir/kernel/kernel.h"

namespace rnnc::lower {

class Sequel {
 public:
  void add(kernel::JobOp job) {
    read_.insert_range(arraysReadBy(job));
    written_.insert_range(arraysWrittenBy(job));
  }

  /// Whether a job shares an array with one that was added, and either writes it.
  bool includes(kernel::JobOp job) const {
    const auto isWritten = [&](mlir::Operation* array) { return written_.contains(array); };
    const auto isUsed = [&](mlir::Operation* array) { return isWritten(array) || read_.contains(array); };
    return llvm::any_of(arraysReadBy(job), isWritten) || llvm::any_of(arraysWrittenBy(job), isUsed);
  }

 private:
  llvm::DenseSet<mlir::Operation*> read_, written_;
};

}  // namespace rnnc::lower
