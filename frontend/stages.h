// The stages of a translation, in their order. Each throws SourceError.
#pragma once

#include <map>

#include "frontend/ast.h"

namespace rnnc::frontend {

struct Instance;

/// Builds the syntax tree, which refers to `file`. It looks up no names.
Definitions parse(const SourceFile& file);

/// The cells that every file can use as layers. They are parsed and resolved on first use.
const Definitions& library();

/// Binds names, and checks all that does not depend on sizes, in used and unused cells alike. It fills in the tree's
/// resolved fields. `library` is visible wherever a name does not hide it.
void resolve(Definitions& definitions, const Definitions& library);

/// The terms of each cell once it is inlined, with one copy of each stack.
using CellTerms = std::map<const Cell*, int64_t>;

/// Refuses definitions that would pass a limit once inlined. Later stages then count only the copies that sizes ask
/// for.
CellTerms checkInlinedSize(const Definitions& definitions, const Definitions& library);
/// Its error, for the copies that only sizes reveal.
[[noreturn]] void refuseManyTerms(Span span);

/// Follows size_solver.h and instance.h. Inlines layers and functions into one rnn.model, and checks lengths and rates
/// on the way. The model holds its inputs, params and initial states first, and its outputs and final states last.
mlir::OwningOpRef<mlir::ModuleOp> emitModel(mlir::MLIRContext& context, const Instance& entry);

}  // namespace rnnc::frontend
