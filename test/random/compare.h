// When two sets of results agree.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rnnc/signature.h"
#include "rnnc/tensor.h"

namespace rnnc::random {

/// How the name of a gradient begins among the results, as in the files that `rnnc run` writes.
inline constexpr std::string_view kGradientPrefix = "grad.";

double toleranceOf(Precision precision);

/// The largest, over the tensors, of |got - expected| / |expected| in the 2-norm. Infinite for a NaN or another int.
double largestError(const Tensors& got, const Tensors& expected);

/// A line for each tensor that is off by more than `tolerance`, or whose padding is not exactly zero.
/// `arguments` may hold the lengths. Without a signature, the results of three dimensions are those with steps.
std::vector<std::string> faultsOf(const Tensors& got, const Tensors& expected, const Tensors& arguments,
                                  double tolerance, const Signature* signature = nullptr);

}  // namespace rnnc::random
