// Walks a member's tiles.
#include "passes/lower/cpu/contraction_tiles.h"
#include "passes/lower/cpu/direct_tiles.h"
#include "passes/lower/cpu/job_view.h"
#include "passes/lower/cpu/products.h"
#include "passes/lower/cpu/row_products.h"
#include "passes/lower/cpu/shares.h"
#include "passes/lower/cpu/transposes.h"
#include "passes/lower/packing.h"
#include "passes/lower/units.h"

using namespace mlir;

namespace rnnc::lower {

using namespace kernel;

namespace {

class TileWriter {
 public:
  explicit TileWriter(JobView& view)
      : view_(view), emit_(view.emitter()), target_(view.target()), job_(view.job()), team_(view.team()) {}

  void writeTasks(TasksOp tasks) {
    if (!tasks.getOps<ProductOp>().empty()) {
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

  /// A tile touches a few lines of each row of an array, which is no pattern that the hardware foresees.
  void fetchArrays(TasksOp tasks, const Span& span) {
    const int64_t units = span.type.getNumElements();
    auto fetch = [&](Value memory, Start start, bool writing) {
      auto array = memory.getDefiningOp<ArrayOp>();
      if (!array || array.getRate() != rnn::Rate::Step) return;
      // A map that takes whole rows walks straight through memory.
      if (!job_.isScan() && units >= array.getWidth()) return;
      const Int first = view_.indexIn(array, span, writing) + span.unit + offsetOf(start, view_.group());
      const bool startsLine =
          (array.getWidth() | start.offset | start.stride | units | tasks.getSegment()) % kFloatsPerLine == 0;
      for (int64_t at = 0; at < units + (startsLine ? 0 : kFloatsPerLine / 2); at += kFloatsPerLine) {
        memref::PrefetchOp::create(emit_, view_.viewOf(array), emit_.valueOf(first + at), /*isWrite=*/false,
                                   /*localityHint=*/3, /*isDataCache=*/true);
      }
    };
    // A machine with no vectors has little cache to fill.
    if (target_.getLanes() == 1) return;
    for (ReadOp read : tasks.getOps<ReadOp>()) {
      if (!read.getUniform()) fetch(read.getMemory(), {read.getOffset(), read.getStride(), read.getShare()}, false);
    }
    for (WriteOp write : tasks.getOps<WriteOp>())
      fetch(write.getMemory(), {write.getOffset(), write.getStride()}, true);
  }

  static Int unitOf(TasksOp tasks, Int segment, Int tile) {
    return segment * tasks.getSegment() + tile * tasks.getTile().getUnits();
  }

  void forEachTile(TasksOp tasks, function_ref<void(Int segment, Int tile)> body) {
    const Int begin = team_.member * tasks.tiles() / team_.size, end = (team_.member + 1) * tasks.tiles() / team_.size;
    // Odd steps run backwards, and so start with the weights that are still in the cache. A reduction keeps its order.
    const bool alternate = job_.isScan() && tasks.tiles() > 1 && !tasks.getOps<ProductOp>().empty() &&
                           tasks.getOps<AccumulateOp>().empty();
    emit_.loop("tile", begin, end, 1, [&](Int tile) {
      if (alternate) tile = emit_.select(emit_.equal(view_.parity(), 0), tile, begin + end - 1 - tile);
      if (tasks.segments() == 1) return body(0, tasks.tiles() == 1 ? 0 : tile);
      body(tile / tasks.tilesPerSegment(), tile % tasks.tilesPerSegment());
    });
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
    auto fetch = [&](Int row) { fetchArrays(tasks, spanOf(row, most)); };
    std::vector<CpuProduct> products;
    for (ProductOp product : tasks.getOps<ProductOp>()) {
      if (isUnpacked(product.pack())) {
        emitRowProduct(view_, product, memoryOf(product, band), band.segment, band.tile, units, band.rows);
        continue;
      }
      products.emplace_back(emit_, product, target_, memoryOf(product, band), band.segment, band.tile);
      products.back().emitRowGroups(band.rows, (units + (lanes - 1)) / lanes,
                                    products.size() == 1 ? Emitter::Body(fetch) : nullptr);
    }
    forEachSize(tasks, band.tile, [&](int64_t count) {
      emit_.when(emit_.equal(band.rows % tasks.getTile().getRows(), 1), [&] {
        fetch(band.rows - 1);
        for (CpuProduct& product : products) product.emitRow(band.rows - 1, ceilDiv(count, lanes));
      });
      emit_.loop("row", 0, band.rows, 1, [&](Int row) { emitCpuUnits(view_, tasks, spanOf(row, count)); });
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
