// The form-scans pass, which writes the loops that one would write by hand.
#include <array>

#include "ir/rnn/dependences.h"
#include "passes/passes.h"
#include "passes/rnn/along.h"
#include "passes/rnn/scans.h"

namespace rnnc {
#define GEN_PASS_DEF_FORMSCANSPASS
#include "passes/Passes.h.inc"
}  // namespace rnnc

using namespace mlir;

namespace rnnc::rnn {
namespace {

/// Where a component of the dependence graph can run.
enum class Place { ForwardScan, ReverseScan, AnyScan, Outside };

Place placeOf(const Dependences::Component& component) {
  if (const auto way = directionOf(component))
    return way == Direction::Forward ? Place::ForwardScan : Place::ReverseScan;
  Operation* op = component.front();
  const bool isStepWork =
      !isa<InputOp, ScanOp, DelayOp>(op) && op->getNumResults() == 1 && rateOf(op->getResult(0)) == Rate::Step;
  return isStepWork ? Place::AnyScan : Place::Outside;
}

Place opposite(Place scan) { return scan == Place::ForwardScan ? Place::ReverseScan : Place::ForwardScan; }

/// A list scheduler. It fills one scan at a time with all that is ready, and turns round whenever it can.
class Scheduler {
 public:
  Scheduler(const Dependences& dependences, Place firstScan)
      : dependences_(dependences),
        places_(llvm::map_to_vector(dependences.components(), placeOf)),
        unmet_(places_.size()) {
    for (size_t component = 0; component < places_.size(); ++component) {
      dependences_.forEachUse(component, [&](Operation*, size_t user) { ++unmet_[user]; });
    }
    for (size_t component = 0; component < places_.size(); ++component) {
      if (unmet_[component] == 0) ready(places_[component]).push_back(component);
    }
    runOutside();
    for (Place preferred = firstScan; !llvm::all_of(ready_, [](const auto& list) { return list.empty(); });) {
      preferred = opposite(fillScan(preferred));
      runOutside();
    }
    delayStatelessWork();
  }

  size_t scanCount() const { return scanCount_; }
  const ScanPlan& plan() const { return plan_; }

 private:
  SmallVector<size_t>& ready(Place place) { return ready_[static_cast<size_t>(place)]; }

  void meetDependence(size_t component) {
    if (--unmet_[component] == 0) ready(places_[component]).push_back(component);
  }

  /// Ends the open scan, and does all that can be done before the next one.
  void runOutside() {
    for (const size_t component : std::exchange(afterScan_, {})) meetDependence(component);
    while (!ready(Place::Outside).empty()) {
      dependences_.forEachUse(ready(Place::Outside).pop_back_val(),
                              [&](Operation*, size_t user) { meetDependence(user); });
    }
  }

  void addToScan(Place place) {
    while (!ready(place).empty()) {
      const size_t component = ready(place).pop_back_val();
      for (Operation* op : dependences_.components()[component]) plan_[op] = scanCount_;
      dependences_.forEachUse(component, [&](Operation* source, size_t user) {
        if (places_[user] == Place::Outside || isa<NextOp>(source)) {
          afterScan_.push_back(user);
        } else {
          meetDependence(user);
        }
      });
    }
  }

  /// Returns the direction that the scan took.
  Place fillScan(Place preferred) {
    addToScan(Place::AnyScan);
    const Place direction = ready(preferred).empty() ? opposite(preferred) : preferred;
    while (!ready(direction).empty()) {
      addToScan(direction);
      addToScan(Place::AnyScan);
    }
    ++scanCount_;
    return direction;
  }

  /// Moves an op that only later scans read into the first of them, which saves storing its value for every step.
  void delayStatelessWork() {
    for (auto [component, place] : llvm::reverse(llvm::zip(dependences_.components(), places_))) {
      if (place != Place::AnyScan) continue;
      Operation* op = component.front();
      size_t firstReader = scanCount_;
      for (Operation* user : op->getUsers()) firstReader = std::min(firstReader, plan_.lookup_or(user, plan_.at(op)));
      plan_[op] = firstReader;
    }
  }

  const Dependences& dependences_;
  SmallVector<Place> places_;
  SmallVector<size_t> unmet_;  // For each component, how many of its dependences are not yet computed.
  std::array<SmallVector<size_t>, static_cast<size_t>(Place::Outside) + 1> ready_;
  SmallVector<size_t> afterScan_;  // Components that wait for the open scan to end, once for each dependence.
  size_t scanCount_ = 0;
  ScanPlan plan_;
};

struct FormScansPass : impl::FormScansPassBase<FormScansPass> {
  void runOnOperation() override {
    for (ModelOp model : getOperation().getOps<ModelOp>()) {
      if (model.getOps<StateOp>().empty()) {
        eraseDeadOps(model);
        continue;
      }
      if (failed(prepareEquations(model))) return signalPassFailure();
      formAlongScans(*model.getBody());
      const Dependences dependences(model);
      const Scheduler forwardFirst(dependences, Place::ForwardScan);
      const Scheduler reverseFirst(dependences, Place::ReverseScan);
      buildScans(model, (reverseFirst.scanCount() < forwardFirst.scanCount() ? reverseFirst : forwardFirst).plan());
    }
  }
};

}  // namespace
}  // namespace rnnc::rnn
