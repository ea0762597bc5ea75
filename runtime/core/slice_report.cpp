#include <fmt/format.h>

#include "rnnc/session.h"

std::string rnnc::toString(const SliceReport& report) {
  std::string text = "ran without time slices";
  if (report.slices > 1) {
    text = fmt::format("ran {} {} time slices in {} round{}", report.slices, report.exact ? "exact" : "guessed",
                       report.rounds, report.rounds == 1 ? "" : "s");
    if (report.serialSteps > 0) text += fmt::format(", and {} of the steps serially", report.serialSteps);
  }
  return report.whySerial.empty() ? text : fmt::format("{}: {}", text, report.whySerial);
}
