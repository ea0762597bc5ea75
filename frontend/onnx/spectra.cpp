#include <cmath>
#include <numbers>

#include "frontend/onnx/arrays.h"
#include "support/text.h"

namespace rnnc::onnx {
namespace {

/// The real part and, if there is one, the imaginary part. ONNX keeps them along the last axis.
Values partsOf(const Value& signal) {
  const size_t last = signal.axisAt(-1);
  const int64_t count = fixedSize("takes real and imaginary parts along", signal, last);
  if (signal.rank() < 2 || (count != 1 && count != 2) || signal.type != Type::Float || signal.count() == 0) {
    fail("{} has shape {}, but must be a signal of floats whose last axis has 1 or 2", quote(signal.name),
         toString(signal.axes));
  }
  Values parts;
  for (int64_t i = 0; i < count; ++i) parts.push_back(partAt(signal, last, i));
  return parts;
}

/// The transform over `length` samples, with the parts of its result along a last axis.
Value transformed(Translation& translation, const Values& parts, size_t axis, int64_t length, bool isInverse,
                  bool isOneSided) {
  const int64_t size = parts[0].axes[axis].size, bins = length / 2 + 1;
  const bool fromReal = !isInverse && parts.size() == 1, toReal = isInverse && isOneSided;
  Axes axes = parts[0].axes;
  axes[axis].size = fromReal ? bins : length;
  checkGrowth(axes, parts[0].count());
  Dims from, to;
  size_t at = 0;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (i == axis) at = to.size();
    if (i != axis && axes[i].size == 1) continue;
    from.push_back(parts[0].axes[i].size);
    to.push_back(axes[i].size);
  }
  std::vector<TermId> operands;
  for (const Value& part : parts) operands.push_back(translation.termOf(part, from));
  const std::string_view function = fromReal ? "rfft" : toReal ? "irfft" : isInverse ? "ifft" : "fft";
  const Formula formula{fmt::format("{}($0{}{}{})", function,
                                    fromReal            ? ""
                                    : parts.size() == 2 ? ", $1"
                                                        : ", 0",
                                    length == (toReal ? 2 * (size - 1) : size) ? "" : fmt::format(", n = {}", length),
                                    axisArgument(at, to.size()))};
  axes.emplace_back();
  if (toReal) return translation.valueOf(translation.compute(to, formula, operands), axes);

  Values results;
  for (TermId term : translation.cell.computeAll(formula, operands, {to, to}, {"_re", "_im"})) {
    Value part = translation.valueOf(term, axes);
    if (const int64_t mirrored = length - bins; fromReal && !isOneSided && mirrored > 0) {
      // The other bins of a real signal are the conjugates of these.
      const Value others = sliced(part, axis, mirrored, mirrored, -1);
      part = concatenated(translation, {part, results.empty() ? others : apply(translation, "Neg", {others})}, axis);
    }
    results.push_back(isOneSided ? sliced(part, axis, 0, bins) : part);
  }
  return concatenated(translation, results, axes.size() - 1);
}

Values dft(const Call& call) {
  const Values parts = partsOf(call[0]);
  const size_t axis = call[0].axisAt(call.has(2)                    ? integerInput(call, 2)
                                     : call.translation.opset >= 20 ? -2
                                                                    : call.node.integer("axis", 1));
  if (axis == parts[0].axes.size()) fail("it transforms the axis of the real and imaginary parts");
  const int64_t size = fixedSize("transforms", call[0], axis);
  const bool isInverse = call.node.integer("inverse", 0) != 0, isOneSided = call.node.integer("onesided", 0) != 0;
  const int64_t length = call.has(1) ? integerInput(call, 1) : isInverse && isOneSided ? 2 * (size - 1) : size;
  return {transformed(call.translation, parts, axis, bounded(length, 1, "dft_length"), isInverse, isOneSided)};
}

/// [batch, samples] as [batch, frames, length].
Value framed(Translation& translation, const Value& signal, int64_t length, int64_t hop) {
  const int64_t samples = signal.axes[1].size, frames = (samples - length) / hop + 1, hops = (length + hop - 1) / hop;
  checkGrowth({signal.axes[0], {frames}, {length}}, signal.count());
  Values pieces;
  if (frames <= hops) {
    for (int64_t frame = 0; frame < frames; ++frame) pieces.push_back(sliced(signal, 1, frame * hop, length));
    return withAxes(concatenated(translation, pieces, 1), {signal.axes[0], {frames}, {length}});
  }
  // A frame is a few hops in a row, so the cell's text does not grow with the signal.
  const int64_t rows = frames + hops - 1;
  const Value whole = padded(translation, signal, 1, 0, rows * hop - samples, Value::scalar(0));
  const Value table = withAxes(whole, {signal.axes[0], {rows}, {hop}});
  for (int64_t i = 0; i < hops; ++i) pieces.push_back(sliced(table, 1, i, frames));
  return sliced(concatenated(translation, pieces, 2), 2, 0, length);
}

Value spectraOf(const Call& call, const Value& signal, int64_t length, int64_t hop) {
  Translation& translation = call.translation;
  // PyTorch leaves out the last axis of a real signal.
  Values parts = signal.rank() == 2 && signal.count() > 0 ? Values{signal} : partsOf(signal);
  if (parts[0].rank() != 2) fail("{} has shape {}, but needs three axes", quote(call[0].name), toString(call[0].axes));
  const int64_t samples = fixedSize("cuts frames from", signal, 1);
  if (length > samples) fail("its frames have {} samples, but the signal has {}", length, samples);
  for (Value& part : parts) {
    part = framed(translation, part, length, hop);
    if (call.has(2)) part = apply(translation, "Mul", {part, call[2]});
  }
  return transformed(translation, parts, 2, length, false, call.node.integer("onesided", 1) != 0);
}

Values stft(const Call& call) {
  const size_t axis = call[0].axisAt(1);
  const int64_t hop = bounded(integerInput(call, 1), 1, "frame_step");
  const int64_t length = call.has(3)   ? integerInput(call, 3)
                         : call.has(2) ? call[2].count()
                                       : fixedSize("cuts frames from", call[0], axis);
  bounded(length, 1, "frame_length");
  if (call.has(2) && call[2].axes != Axes{{length}}) {
    fail("its window has shape {}, but its frames have {} samples", toString(call[2].axes), length);
  }
  const auto spectra = [&](const Value& signal) { return spectraOf(call, signal, length, hop); };
  return {call[0].axes[axis].is(kTime) ? overWindows(call.translation, call[0], axis, {length, hop}, spectra)
                                       : spectra(call[0])};
}

Value constantFor(const Call& call, const Dims& shape, Floats numbers) {
  if (elementTypeOf(call.node.integer("output_datatype", 1)).type != Type::Float) fail("its result must be floats");
  return Value::of(fixedAxes(shape), std::move(numbers), Type::Float);
}

Values cosineWindow(const Call& call) {
  constexpr int64_t kOpsetOfHarrisWindow = 29;
  std::array<double, 3> terms{0.5, 0.5, 0};
  if (call.node.op == "BlackmanWindow") terms = {0.42, 0.5, 0.08};
  if (call.node.op == "HammingWindow") {
    terms = {call.node.number("alpha", 0.54F), call.node.number("beta", 0.46F), 0};
    if (call.translation.opset < kOpsetOfHarrisWindow) terms = {25.0 / 46, 21.0 / 46, 0};
  }
  const int64_t size = bounded(integerInput(call, 0), 0, "size");
  const auto period = static_cast<double>(call.node.integer("periodic", 1) != 0 ? size : size - 1);
  Floats numbers;
  for (int64_t i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * static_cast<double>(i) / period;
    numbers.push_back(static_cast<float>(terms[0] - terms[1] * std::cos(angle) + terms[2] * std::cos(2 * angle)));
  }
  return {constantFor(call, {size}, std::move(numbers))};
}

/// Triangles whose corners are whole bins, evenly spaced in mels.
Values melWeightMatrix(const Call& call) {
  constexpr double kKnee = 700;
  const int64_t bands = bounded(integerInput(call, 0), 1, "num_mel_bins");
  const int64_t length = bounded(integerInput(call, 1), 1, "dft_length"), bins = length / 2 + 1;
  const auto rate = static_cast<double>(bounded(integerInput(call, 2), 1, "sample_rate"));
  const std::optional<double> lowest = call[3].uniformNumber(), highest = call[4].uniformNumber();
  if (!lowest || !highest || !(*lowest >= 0 && *lowest <= *highest && *highest <= rate / 2)) {
    fail("its edges must be known numbers from 0 to half the sample rate");
  }
  checkGrowth({{bins}, {bands}});
  const double low = std::log1p(*lowest / kKnee);
  const double step = (std::log1p(*highest / kKnee) - low) / static_cast<double>(bands + 2);
  const auto corner = [&](int64_t i) {
    const double hertz = kKnee * std::expm1(low + step * static_cast<double>(i));
    return std::min(saturated(static_cast<double>(length + 1) * hertz / rate), bins - 1);
  };
  Floats weights(bins * bands);
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t left = corner(band), peak = corner(band + 1), right = corner(band + 2);
    for (int64_t bin = left; bin <= right; ++bin) {
      const int64_t foot = bin < peak ? left : right;
      weights[bin * bands + band] = bin == peak ? 1 : static_cast<float>(bin - foot) / static_cast<float>(peak - foot);
    }
  }
  return {constantFor(call, {bins, bands}, std::move(weights))};
}

}  // namespace

void addSpectrumOps(OpTable& table) {
  table.insert({{"DFT", dft}, {"MelWeightMatrix", melWeightMatrix}, {"STFT", stft}});
  table["BlackmanWindow"] = table["HammingWindow"] = table["HannWindow"] = cosineWindow;
}

}  // namespace rnnc::onnx
