// Walks a member's tiles.
#include "passes/lower/cpu/contraction_tiles.h"
#include "passes/lower/cpu/direct_tiles.h"
#include "passes/lower/cpu/fetches.h"
#include "passes/lower/cpu/job_view.h"
#include "passes/lower/cpu/products.h"
#include "passes/lower/cpu/row_products.h"
#include "passes/lower/cpu/shares.h"
#include "passes/lower/cpu/transposes.h"
#include "passes/lower/cpu/unit_code.h"
#include "passes/lower/packing.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

// Narrower tiles than this leave a core too few independent chains to hide the latency of an activation.
constexpr int64_t kVectorsInFlight = 4;
constexpr size_t kMostOpsRepeated = 64;

int64_t productWorkOf(TasksOp tasks) {
  int64_t perUnit = 0;
  for (ProductOp product : tasks.getOps<ProductOp>()) perUnit += product.gateCount() * product.depth();
  return perUnit * tasks.getWidth();
}

/// A reduction keeps its order, and tiles without weights gain nothing from another.
bool takesTilesInAnyOrder(TasksOp tasks) {
  return tasks.tiles() > 1 && hasProducts(tasks) && tasks.getOps<AccumulateOp>().empty() &&
         tasks.getOps<FoldOp>().empty();
}

/// At most one of a stage's tasks, since the claims of a second would find the count used up.
bool mayClaimTiles(TasksOp tasks) {
  const auto workOf = [](TasksOp each) {
    return takesTilesInAnyOrder(each) && sharedPartsOf(each) == 1 ? productWorkOf(each) : 0;
  };
  return tasks == *llvm::max_element(tasks->getBlock()->getOps<TasksOp>(),
                                     [&](TasksOp a, TasksOp b) { return workOf(a) < workOf(b); });
}

/// Whether they have activations, whose long chains bind them, in code that is short enough to repeat.
bool hasShortGates(TasksOp tasks) {
  const auto isGate = [](ApplyOp op) {
    return op.getFunction() == rnn::Function::Sigmoid || op.getFunction() == rnn::Function::Tanh;
  };
  return tasks.getBody()->getOperations().size() <= kMostOpsRepeated && llvm::any_of(tasks.getOps<ApplyOp>(), isGate);
}

/// The rows whose element-wise work is written side by side.
int64_t interleavedRowsOf(TasksOp tasks, int64_t vectors) {
  const int64_t rows = kVectorsInFlight / vectors;
  return hasShortGates(tasks) && tasks.tilesPerSegment() == 1 && rows <= sumRowsOf(tasks) ? rows : 1;
}

class TileWriter {
 public:
  explicit TileWriter(JobView& view)
      : view_(view), emit_(view.emitter()), target_(view.target()), job_(view.job()), team_(view.team()) {}

  void writeTasks(TasksOp tasks) {
    if (hasProducts(tasks)) {
      narrowOperands(tasks);
      return withAmxFor(emit_, tasks, view_.rows(),
                        [&] { forEachBand(tasks, [&](const Band& band) { writeProductTile(tasks, band); }); });
    }
    if (emitCpuTransposes(view_, tasks)) return;
    // With no weights to reuse, a row at a time reads memory in order.
    auto writeRow = [&](Int row) {
      // LLVM cannot tell that no store changes the table of rows.
      Span span = view_.spanOf(row, 0, 1);
      forEachTile(tasks, [&](Int segment, Int tile) {
        forEachSize(tasks, tile, [&](int64_t count) {
          span.unit = unitOf(tasks, segment, tile);
          span.type = VectorType::get({count}, emit_.getF32Type());
          emitCpuUnits(view_, tasks, span);
        });
      });
    };
    const auto tiled = schedule::TiledContraction::in(tasks);
    if (tiled && hasDirectTiles(*tiled, target_)) return emitCpuDirectTiles(view_, tasks, *tiled);
    tiled ? emitCpuContractionTiles(view_, tasks, *tiled, writeRow) : view_.forEachRow(writeRow);
  }

 private:
  /// A tile of the first part's units, for `rows` of the products' rows from `first` on.
  struct Band {
    Int segment, tile, first, rows;
    int64_t parts, segmentsPerPart;

    Int rowInHand(Int row) const { return (first + row) / parts; }
    Int segmentOf(Int row) const { return segment + (first + row) % parts * segmentsPerPart; }
  };

  struct Operand {
    Value memory;
    std::function<Int(Int row)> startOfRow;
  };

  Operand operandOf(BufferOp buffer) {
    ReadOp source = buffer.source();
    const Value memory = source ? source.getMemory() : Value(buffer);
    const Int offset = source ? offsetOf(source, view_.group()) : 0;
    return {view_.viewOf(memory),
            [=, this](Int row) { return view_.indexIn(memory, view_.spanOf(row, 0, 1), false) + offset; }};
  }

  Int narrowAddress(BufferOp buffer) const { return view_.ownAddress(buffer, team_.member); }

  void narrowOperands(TasksOp tasks) {
    llvm::SmallDenseSet<Operation*> done;
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      BufferOp buffer = product.buffer();
      if (!NarrowOperand::isReadBy(product) || !done.insert(buffer).second) continue;
      const NarrowOperand operand(buffer);
      const Operand source = operandOf(buffer);
      view_.forEachRow([&](Int row) {
        operand.emitRow(emit_, source.memory, source.startOfRow(row),
                        narrowAddress(buffer) + row * (4 * operand.rowWords()));
      });
    }
  }

  CpuProduct::Memory memoryOf(ProductOp product, const Band& band) {
    const BufferOp buffer = product.buffer();
    Operand operand = operandOf(buffer);
    int64_t blockPitch = product.depth();
    if (NarrowOperand::isReadBy(product)) {
      const NarrowOperand copy(buffer);
      operand = {emit_.view(narrowAddress(buffer), emit_.getI32Type()),
                 [copy](Int row) { return row * copy.rowWords(); }};
      blockPitch = copy.blockWords();
    }
    auto startOfRow = [=](Int row) {
      return operand.startOfRow(band.rowInHand(row)) + blockOf(product, band.segmentOf(row)) * blockPitch;
    };
    return {view_.weightsOf(product), operand.memory, startOfRow, view_.sumsOf(product)};
  }

  static Int unitOf(TasksOp tasks, Int segment, Int tile) {
    return segment * tasks.getSegment() + tile * tasks.getTile().getUnits();
  }

  void forEachTile(TasksOp tasks, function_ref<void(Int segment, Int tile)> body) {
    auto writeTile = [&](Int tile) {
      if (tasks.segments() == 1) return body(0, tasks.tiles() == 1 ? 0 : tile);
      body(tile / tasks.tilesPerSegment(), tile % tasks.tilesPerSegment());
    };
    if (!takesTilesInAnyOrder(tasks)) return forEachOwnPiece(emit_, team_, tasks.tiles(), 0, writeTile);
    // Every other step or call runs backwards, and so starts with the weights that are still in the cache.
    const Int sweep = job_.isScan() ? (view_.parity() + team_.sweep * view_.frame().steps) % 2 : team_.sweep;
    const int64_t leastRows = ceilDiv(kWorkPerClaim * tasks.tiles(), productWorkOf(tasks));
    if (leastRows > job_.getRows() || !mayClaimTiles(tasks))
      return forEachOwnPiece(emit_, team_, tasks.tiles(), sweep, writeTile);
    forEachClaimedPiece(emit_, team_, tasks.tiles(), sweep, emit_.less(leastRows - 1, view_.rows()), writeTile);
  }

  void forEachBand(TasksOp tasks, function_ref<void(const Band&)> body) {
    const int64_t parts = sharedPartsOf(tasks), segments = tasks.segments() / parts;
    if (parts == 1) {
      return forEachTile(tasks, [&](Int segment, Int tile) { body({segment, tile, 0, view_.rows(), 1, segments}); });
    }
    // The weights may be a single tile, so the members divide the groups of rows too.
    const int64_t group = tasks.getTile().getRows(), tiles = tasks.tilesPerSegment();
    const Int total = view_.rows() * parts;
    emit_.loop("band", 0, total, sumRowsOf(tasks), [&](Int first) {
      const Int rows = min(total - first, sumRowsOf(tasks));
      forEachShare(emit_, team_, segments * tiles, (rows + (group - 1)) / group, [&](Int tile, Int begin, Int end) {
        body({segments == 1 ? 0 : tile / tiles, tile % tiles, first + begin * group,
              min(end * group, rows) - begin * group, parts, segments});
      });
    });
  }

  static int64_t lastTileUnits(TasksOp tasks) {
    return tasks.getSegment() - (tasks.tilesPerSegment() - 1) * tasks.getTile().getUnits();
  }

  /// The last tile of a segment may be short, and then has its own code.
  void forEachSize(TasksOp tasks, Int tile, function_ref<void(int64_t count)> body) {
    const int64_t units = tasks.getTile().getUnits(), last = lastTileUnits(tasks);
    if (tasks.tilesPerSegment() == 1 || last == units) return body(last);
    emit_.when(emit_.less(tile, tasks.tilesPerSegment() - 1), [&] { body(units); }, [&] { body(last); });
  }

  void writeProductTile(TasksOp tasks, const Band& band) {
    const int64_t lanes = target_.getLanes(), most = tasks.getTile().getUnits();
    const Int units = min(Int(tasks.getSegment()) - band.tile * most, most);
    auto spanOf = [&](Int row, int64_t count) {
      Span span = view_.spanOf(band.rowInHand(row), unitOf(tasks, band.segmentOf(row), band.tile), count);
      span.sumRow = row;
      return span;
    };
    auto fetch = [&](Int row) {
      const Span span = spanOf(row, most);
      fetchArrays(view_, tasks, span);
      if (band.parts == 1) fetchNextRows(view_, tasks, span, band.segment * tasks.tilesPerSegment() + band.tile);
    };
    std::vector<CpuProduct> products;
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      if (product.pack().getUnpacked()) {
        emitRowProduct(view_, product, memoryOf(product, band), band.segment, band.tile, units, band.rows);
        continue;
      }
      products.emplace_back(emit_, product, target_, memoryOf(product, band), band.segment, band.tile);
      products.back().emitRowGroups(band.rows, (units + (lanes - 1)) / lanes,
                                    products.size() == 1 ? Emitter::Body(fetch) : nullptr);
    }
    forEachSize(tasks, band.tile, [&](int64_t count) {
      emit_.when(emit_.equal(band.rows % tasks.getTile().getRows(), 1), [&] {
        fetchArrays(view_, tasks, spanOf(band.rows - 1, most));
        for (CpuProduct& product : products) product.emitRow(band.rows - 1, ceilDiv(count, lanes));
      });
      writeUnitsOfRows(tasks, band.rows, ceilDiv(count, lanes), [&](Int row) { return spanOf(row, count); });
    });
  }

  /// Selections for the padding would hold every result, and every old state, in a register until the last is known.
  void writeUnits(TasksOp tasks, const Span& span) {
    if (tasks.getOps<ActiveOp>().empty() || !hasShortGates(tasks)) return emitCpuUnits(view_, tasks, span);
    emit_.when(
        isAt(emit_, {}, span.time, span.length), [&] { emitCpuUnits(view_, tasks, span, {true}); },
        [&] { emitCpuUnits(view_, tasks, span, {false}); });
  }

  void writeUnitsOfRows(TasksOp tasks, Int rows, int64_t vectors, function_ref<Span(Int row)> spanOf) {
    auto oneByOne = [&](Int begin, Int end) {
      emit_.loop("row", begin, end, 1, [&](Int row) { writeUnits(tasks, spanOf(row)); });
    };
    const int64_t together = interleavedRowsOf(tasks, vectors);
    if (together <= 1) return oneByOne(0, rows);
    emit_.loop("rows", 0, rows, together, [&](Int first) {
      // LLVM would branch on each row's padding, and so part the rows again.
      Value isFull = emit_.less(first + (together - 1), rows);
      SmallVector<Span> spans;
      for (int64_t row = 0; row < together; ++row) {
        const Span& span = spans.emplace_back(spanOf(min(first + row, rows - 1)));
        if (!tasks.getOps<ActiveOp>().empty()) isFull = emit_.both(isFull, isAt(emit_, {}, span.time, span.length));
      }
      emit_.when(
          isFull, [&] { emitCpuUnitsOfRows(view_, tasks, spans, {true}); },
          [&] { oneByOne(first, min(first + together, rows)); });
    });
  }

  JobView& view_;
  Emitter& emit_;
  TargetAttr target_;
  JobOp job_;
  const CpuTeam& team_;
};

}  // namespace

void emitCpuTasks(JobView& view, TasksOp tasks) { TileWriter(view).writeTasks(tasks); }

}  // namespace rnnc::lower
