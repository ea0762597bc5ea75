// One cell that was made from an ONNX graph, called with the graph's tensors.
#pragma once

#include "frontend/onnx/import.h"
#include "frontend/onnx/streams.h"
#include "python/native/runner.h"

namespace rnnc::python {

/// In the host's memory.
Tensors copyOf(const CallArguments& arguments);

struct GraphCall {
  /// Under the graph's names.
  CallArguments inputs;
  /// What was given as `state` and `lengths`.
  CallArguments states, lengths{0};
  bool carriesState = false;

  const ConstView* input(std::string_view name) const;
};

class GraphCell {
 public:
  /// `outputs` has the names of what a call returns.
  GraphCell(onnx::Imported imported, const Program& program, int threads, const onnx::Names& outputs,
            nb::object outputsType);
  GraphCell(const GraphCell&) = delete;
  GraphCell& operator=(const GraphCell&) = delete;

  const onnx::Imported& imported() const { return imported_; }
  const Program& program() const { return sessions_.weights().program(); }

  bool suits(const GraphCall& call) const;
  nb::tuple run(GraphCall& call, CallRecord& record);
  /// Ends a stream. The call has only the state, and the inputs that have no time.
  nb::tuple flush(GraphCall& call, SliceReport& report);

 private:
  /// A tensor of the graph with the same elements as one of the cell.
  struct Port {
    const onnx::GraphTensor* tensor;
    const TensorSpec* spec;
  };
  /// A state that the caller gets.
  struct State {
    std::string name;
    /// Null for frames that wait for the rest of their step.
    const TensorSpec* spec;
    /// Of a fed input.
    std::optional<Shape> shape;
  };

  std::vector<State> findStates() const;
  std::vector<std::string> stateNames() const;
  bool findPorts();
  void addStates(const GraphCall& call, std::vector<Argument>& arguments) const;
  /// Without copies. False if the tensors do not lie in memory as the cell's do, or if the call is wrong.
  bool runInPlace(const GraphCall& call, std::vector<nb::object>& arrays, CallRecord& record);
  onnx::CellCalls cellCalls(const GraphCall& call, SliceReport& report);
  std::vector<nb::object> runConverted(const GraphCall& call, SliceReport& report);
  std::vector<nb::object> arraysOf(onnx::Piece piece) const;

  onnx::Imported imported_;
  const onnx::Boundary& boundary_ = imported_.boundary;
  Sessions sessions_;
  const onnx::Names outputNames_;
  const std::vector<State> states_;
  std::vector<Port> inputs_, outputs_;
  const bool hasPorts_;
  CallResults returned_;
  RecycledArrays recycled_;
};

}  // namespace rnnc::python
