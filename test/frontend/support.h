// What the front end's tests share.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

#include "frontend/frontend.h"
#include "ir/rnn/rnn.h"
#include "mlir/IR/Verifier.h"

namespace rnnc::testing {

inline mlir::MLIRContext& sharedContext() {
  static mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<rnn::RnnDialect>();
  return context;
}

/// Whatever it accepts must also pass the dialect's verifier.
inline frontend::Result translate(std::string_view text, const frontend::Options& options = {}) {
  frontend::Result result = frontend::translate(sharedContext(), "model.rnn", text, options);
  EXPECT_NE(static_cast<bool>(result.module), !result.errors.empty());
  if (result.module) {
    EXPECT_TRUE(mlir::succeeded(mlir::verify(*result.module))) << text;
  }
  return result;
}

inline rnn::ModelOp modelOf(mlir::ModuleOp module) { return *module.getOps<rnn::ModelOp>().begin(); }

/// The IR without locations, or the errors.
inline std::string printed(std::string_view text, const frontend::Options& options = {}) {
  frontend::Result result = translate(text, options);
  if (!result.module) return result.errors;
  std::string ir;
  llvm::raw_string_ostream stream(ir);
  result.module->print(stream);
  return ir;
}

inline ::testing::AssertionResult contains(const std::string& text, std::string_view part) {
  if (text.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "no \"" << part << "\" in:\n" << text.substr(0, 2000);
}

}  // namespace rnnc::testing
