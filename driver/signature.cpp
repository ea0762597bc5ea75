#include "driver/signature.h"

#include "support/text.h"

namespace rnnc {
namespace {

TensorSpec specOf(mlir::Operation* tensor, Role role, mlir::Value value) {
  TensorSpec spec;
  spec.name = rnn::tensorName(tensor).str();
  spec.role = role;
  spec.perStep = rnn::rateOf(value) == rnn::Rate::Step;
  spec.isToken = rnn::holdsTokens(tensor);
  if (const auto limit = tensor->getAttrOfType<mlir::IntegerAttr>("limit")) spec.tokenLimit = limit.getInt();
  spec.period = rnn::periodOf(value);
  if (const auto period = tensor->getAttrOfType<mlir::IntegerAttr>("period")) {
    spec.period = std::max(period.getInt(), spec.period);
  }
  if (const auto shape = tensor->getAttrOfType<mlir::DenseI64ArrayAttr>("shape")) {
    spec.shape = shape.asArrayRef().vec();
  } else if (!spec.isToken) {
    spec.shape = {rnn::widthOf(value)};
  }
  return spec;
}

TensorSpec specOf(mlir::Operation* op) {
  if (auto input = mlir::dyn_cast<rnn::InputOp>(op)) {
    const Role role = rnn::rateOf(input) == rnn::Rate::Step ? Role::Input : Role::Static;
    return specOf(op, role, input);
  }
  if (auto param = mlir::dyn_cast<rnn::ParamOp>(op)) {
    TensorSpec spec = specOf(op, Role::Param, param);
    spec.initializer = kInitializerNames.find(stringifyInitializer(param.getInitializer())).value();
    spec.fill = param.getScale().convertToDouble();
    return spec;
  }
  if (auto initial = mlir::dyn_cast<rnn::InitialOp>(op)) {
    TensorSpec spec = specOf(op, Role::State, initial);
    spec.fill = initial.getFill().convertToDouble();
    return spec;
  }
  if (auto gradient = mlir::dyn_cast<rnn::GradientOp>(op)) {
    return {.name = gradient.getTensor().str(), .role = Role::Gradient, .shape = gradient.getShape().vec()};
  }
  auto output = mlir::cast<rnn::OutputOp>(op);
  return specOf(op, Role::Output, output.getValue());
}

}  // namespace

Signature signatureOf(rnn::ModelOp model) {
  Signature signature;
  signature.cell = model.getCell().str();
  if (const mlir::ArrayAttr sizes = model.getSizesAttr()) {
    for (auto pair : sizes.getAsRange<mlir::ArrayAttr>()) {
      signature.sizes.emplace_back(mlir::cast<mlir::StringAttr>(pair[0]).str(),
                                   mlir::cast<mlir::IntegerAttr>(pair[1]).getInt());
    }
  }
  for (mlir::Operation* op : rnn::tensorsOf(model)) signature.tensors.push_back(specOf(op));
  return signature;
}

}  // namespace rnnc
