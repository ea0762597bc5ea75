#include "test/random/motifs.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace rnnc::random {
namespace {

/// Even the smallest profile affords this much.
constexpr int64_t kLeastWork = 600;

Axes operator+(Axes left, const Axes& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

double meanOver(int64_t terms) { return 1 / std::sqrt(static_cast<double>(terms)); }

}  // namespace

void Motif::addAny() {
  if (file_.profile.wideState > 0) return random_.chance(0.85) ? addMatrixMemory() : addImageRecurrence();
  (this->*random_.oneOf({&Motif::addDelayChain, &Motif::addShiftRegister, &Motif::addShiftRegister,
                         &Motif::addShiftRegister, &Motif::addHeadedGates, &Motif::addHeadedGates,
                         &Motif::addMatrixMemory, &Motif::addMatrixMemory, &Motif::addRowsProduct,
                         &Motif::addRowsProduct, &Motif::addAttention, &Motif::addImageRecurrence,
                         &Motif::addLargeChain, &Motif::addSweep, &Motif::addSweep}))();
}

std::string Motif::operand(const Axes& axes, Rate limit) {
  const Term term = drawShaped(cell_, axes, limit, /*paramChance=*/0.1).term;
  reads_.dependOn(term);
  return cell_.name(term.text);
}

std::string Motif::weight(const Axes& axes) {
  std::string name = file_.freshName("W");
  cell_.line("param {}: {}", name, axes);
  return name;
}

std::string Motif::state(const Axes& axes) {
  std::string name = file_.freshName("S");
  cell_.line("state {}: {}{}", name, axes, random_.oneOf({"", "", " = 0.5"}));
  reads_.rate = Rate::Step;
  return name;
}

bool Motif::affords(int64_t work) {
  if (work > std::max((file_.profile.work - file_.work) / 2, kLeastWork)) return false;
  file_.work += work;
  return true;
}

bool Motif::affordsState(int64_t elements, int64_t work) {
  int64_t& wanted = file_.profile.wideState;
  if (wanted == 0) return affords(work);
  if (elements < wanted || elements > wanted * 3 / 2) return false;
  wanted = 0;
  file_.work += work;
  file_.coverage.note("wide state");
  return true;
}

void Motif::offer(const std::string& name, const Axes& axes) {
  Shaped result{{name, elementsOf(axes)}, axes};
  result.term.dependOn(reads_);
  random_.chance(0.2) && result.term.width <= mostElements(file_) ? addChain(cell_, result)
                                                                  : offerShaped(cell_, result);
}

void Motif::offerHeads(const std::string& name, Axes axes) {
  if (axes.back() >= 4 && random_.chance(0.3)) {
    return offer(let("0.5 * {}({} + {})", random_.oneOf({"rms_norm", "layer_norm"}), name, weight({axes.back()})),
                 axes);
  }
  if (random_.chance(0.75)) return offer(name, axes);
  axes.front() = 1;
  offer(let("mean({}, axis = 0)", name), axes);
}

// Delays

void Motif::addDelayChain() {
  const Axes axes = random_.chance(0.7) ? Axes{random_.oneOf({1, 3, 8, 17})} : drawAxes(file_);
  std::vector<std::string> taps(random_.between(2, 5), operand(axes));
  for (size_t i = taps.size() - 1; i > 0; --i) taps[i] = state(axes);
  if (random_.chance(0.15)) taps[0] = let("tanh({} + 0.5 * {})", taps[0], taps.back());
  std::string sum = let("0.5 * {}", random_.oneOf(taps));
  for (size_t i = 1; i < taps.size(); ++i) {
    cell_.line("{}' = {}{}", taps[i], taps[i - 1], i > 1 && random_.chance(0.1) ? "'" : "");
    if (random_.chance(0.6)) sum += fmt::format(" + 0.5 * {} * {}", weight(axes), taps[i]);
  }
  file_.coverage.note("chain of delays");
  offer(cell_.name(sum), axes);
}

void Motif::addShiftRegister() {
  Axes axes;
  size_t axis = 0;
  do {
    axes = Axes(random_.oneOf({1, 2, 2, 2, 3}));
    for (int64_t& length : axes) length = random_.oneOf({1, 2, 3, 4, 8, 16, 17});
    axis = random_.between(0, std::ssize(axes) - 1);
  } while (elementsOf(axes) > kSmallElements || !affords(8 * elementsOf(axes)));
  const int64_t length = axes[axis], pushed = random_.chance(0.7) ? 1 : random_.between(1, length),
                kept = length - pushed;
  const auto with = [&](int64_t count) {
    Axes result = axes;
    result[axis] = count;
    return result;
  };
  const auto range = [&](const std::string& name, int64_t begin, int64_t end, int64_t step = 1) {
    return fmt::format("{}[{}{}:{}:{}]", name, std::string_view(":, :, ").substr(0, 3 * axis), begin, end, step);
  };
  const bool isFlat = random_.chance(0.2), newestFirst = random_.chance(0.3);
  const auto join = [&](const std::string& older, const std::string& newer) {
    return let("concat({}, {}, axis = {})", newestFirst ? newer : older, newestFirst ? older : newer, axis);
  };
  std::string fresh = operand(with(pushed), random_.chance(0.1) ? Rate::Sequence : Rate::Step);
  const std::string stored = state(isFlat ? Axes{elementsOf(axes)} : axes);
  const std::string past = isFlat ? let("reshape({}, {})", stored, fmt::join(axes, ", ")) : stored;
  if (random_.chance(0.12)) fresh = let("tanh({} + 0.5 * {})", fresh, range(past, 0, pushed));
  const std::string window = join(past, fresh);
  const int64_t first = newestFirst ? 0 : pushed, spelling = kept == 0 ? 0 : random_.between(0, 3);
  std::string next = range(window, first, first + length);
  if (spelling > 1) {
    const std::string older = (random_.chance(0.15) ? "0.9 * " : "") + range(past, first, first + kept);
    next = spelling == 2 ? join(older, fresh)
                         : fmt::format("pad({0}, {2}, {3}, axis = {6}) + pad({1}, {4}, {5}, axis = {6})", older, fresh,
                                       pushed - first, first, newestFirst ? 0 : kept, newestFirst ? kept : 0, axis);
  }
  cell_.line("{}' = {}", stored, isFlat ? fmt::format("reshape({}, -1)", next) : next);
  file_.coverage.note("shift register");
  const int64_t span = length + pushed, tap = random_.between(0, span - 1), step = random_.between(1, 4);
  switch (random_.between(0, 5)) {
    case 0: return offer(past, axes);
    case 1: return offer(let("reshape({}', {})", stored, fmt::join(axes, ", ")), axes);
    case 2: return offer(cell_.name(range(window, tap, span, step)), with((span - tap + step - 1) / step));
    case 3: return offer(let("{}({}, axis = {})", random_.oneOf({"mean", "amax"}), window, axis), with(1));
    case 4: return offer(let("{} @ reshape({}, -1)", weight({5, elementsOf(with(span))}), window), {5});
    default:
      return offer(let("{:.3} * sum({} * {}, axis = {})", meanOver(span), weight(with(span)), window, axis), with(1));
  }
}

// Heads

void Motif::addHeadedGates() {
  int64_t heads = 0, units = 0;
  do {
    heads = random_.oneOf({2, 3, 4, 8, 12, 18});
    units = random_.oneOf({3, 4, 8, 8, 9, 16, 16, 32});
  } while (!affords(2 * heads * units * units));
  const Axes axes = {heads, units};
  const std::string drive = operand({heads, 2 * units});
  const bool isFlat = random_.chance(0.5);
  const std::string stored = state(isFlat ? Axes{heads * units} : axes);
  const std::string h = let("reshape({}, {}, -1)", stored, heads), flat = let("reshape({}, -1)", stored);
  const auto blocks = [&](int64_t gates) { return weight({heads, gates * units, units}); };
  const auto byHead = [&](const std::string& matrix) { return let("reshape({} @ {}, {}, -1)", matrix, flat, heads); };
  std::string product;
  switch (random_.between(0, 7)) {
    case 0:
    case 1: product = let("{} @ {}", blocks(2), h); break;
    case 2: product = byHead(blocks(2)); break;
    case 3: product = let("matmul({}, transpose({}))", h, weight({2 * units, units})); break;
    // Here a gate reads other heads than its own.
    case 4:
      product = let("reshape(transpose(reshape({}, 2, {}, -1), 1, 0, 2), {}, -1)", byHead(blocks(2)), heads, heads);
      break;
    default: product = byHead(blocks(1)); product = let("concat({}, {})", product, byHead(blocks(1)));
  }
  if (random_.chance(0.2)) product = let("0.5 * rms_norm({} + {})", product, weight({2 * units}));
  if (random_.chance(0.1)) product = let("{} + 0.5 * mean({}, axis = 0)[:, :1]", product, h);
  if (random_.chance(0.3)) product = let("{} + {}", product, weight({random_.oneOf<int64_t>({1, heads}), 2 * units}));
  const std::string keep = file_.freshName("g"), write = file_.freshName("g");
  cell_.line("{}, {} = split({} + {}, 2)", keep, write, drive, product);
  std::string next = let("mix(sigmoid({}), {}, tanh({}))", keep, h, write);
  if (random_.chance(0.5)) {
    const bool isOneNumber = random_.chance(0.4);
    const std::string memory = state({heads, isOneNumber ? 1 : units});
    cell_.line("{0}' = 0.6 * {0} + {1}({2})", memory, isOneNumber ? "mean" : "tanh", next);
    next = let("tanh(0.5 * {} + 0.4 * {}')", next, memory);
  }
  cell_.line("{}' = {}", stored, isFlat ? fmt::format("reshape({}, -1)", next) : next);
  file_.coverage.note("gates in heads");
  offerHeads(next, axes);
}

void Motif::addMatrixMemory() {
  Axes heads;
  int64_t rows = 0, columns = 0, elements = 0;
  do {
    heads = random_.chance(0.3) ? Axes() : Axes{random_.oneOf({2, 3, 4, 6, 8})};
    rows = heads.empty() ? random_.oneOf({5, 24, 64, 130, 256, 384}) : random_.oneOf({2, 3, 8, 16, 17, 32, 64});
    columns = random_.oneOf({2, 4, 5, 8, 16, 16, 24, 33, 64});
    elements = elementsOf(heads) * rows * columns;
  } while (!affordsState(elements, 40 * elements));
  // Heads may share a vector.
  const auto vector = [&](int64_t length, double sharing) {
    return let("tanh({})", operand((random_.chance(sharing) ? Axes(heads.size(), 1) : heads) + Axes{length}));
  };
  const std::string key = vector(rows, 0.2), value = vector(columns, 0.2);
  const Axes decays = heads + random_.oneOf({Axes{1, 1}, Axes{rows, 1}, Axes{rows, 1}, Axes{1, columns}});
  std::string decay = let("0.9 * sigmoid(1 + {})", operand(decays));
  if (random_.chance(0.3)) decay = let("exp(-exp({}) * (1.1 - {}))", weight({rows, columns}), decay);
  const bool readsRows = random_.chance(0.5);
  const std::string query = vector(readsRows ? columns : rows, 0.2), old = state(heads + Axes{rows, columns});
  std::string written = fmt::format("outer({}, {})", key, value);
  switch (random_.between(0, 5)) {
    case 0: written = fmt::format("outer({0}, {1} - transpose({2}) @ {0} / {3})", key, value, old, 2 * rows); break;
    case 1: written = fmt::format("outer({0} - {2} @ {1} / {3}, {1})", key, value, old, 2 * columns); break;
    default: break;
  }
  cell_.line("{0}' = {1}({2} * {0} + {3})", old, random_.chance(0.15) ? "tanh" : "", decay, written);
  const std::string memory = old + (random_.chance(0.8) ? "'" : "");
  std::string read = readsRows             ? let("{} @ {}", memory, query)
                     : random_.chance(0.7) ? let("transpose({}) @ {}", memory, query)
                                           : let("sum({} * {}[..., None], axis = -2)[..., 0, :]", memory, query);
  read = let("{:.3} * {}", meanOver(readsRows ? columns : rows), read);
  if (random_.chance(0.3)) {
    const std::string total = state(heads + Axes{readsRows ? columns : rows});
    cell_.line("{0}' = 0.7 * {0} + {1}", total, readsRows ? value : key);
    read = let("{} / (1 + mean({}' * {}) ** 2)", read, total, query);
  }
  file_.coverage.note(readsRows ? "matrix state read by rows" : "matrix state read by columns");
  offerHeads(read, heads + Axes{readsRows ? rows : columns});
}

// Loops within a step

void Motif::addSweep() {
  int64_t parts = 0, units = 0;
  do {
    parts = random_.oneOf({2, 3, 5, 9, 17});
    units = random_.oneOf({1, 3, 4, 8, 17});
  } while (!affords(4 * parts * units * units));
  const std::string cell = file_.freshName("Sweep"), layer = file_.freshName("sweep");
  // Each state reads the other, through its old value or its new one.
  file_.text += fmt::format(
      "cell {}(U) {{\n  input x: [U]\n  param A: [U, U]\n  param B: [U, U]\n  state a: [U]\n  state b: [U]{}\n"
      "  a' = tanh(x + 0.5 * {})\n  b' = mix(sigmoid(x), b, tanh(B @ a{}))\n  output y = {}\n}}\n\n",
      cell, random_.oneOf({"", " = 0.5"}), random_.oneOf({"A @ b", "A @ (a + b)", "b", "flip(b)"}),
      random_.oneOf({"", "'"}), random_.oneOf({"b'", "a' - 0.5 * b", "0.7 * a + 0.5 * b'"}));
  cell_.line("layer {} = along({}) {}{}({})", layer, parts, random_.oneOf({"", "reverse "}), cell, units);
  file_.coverage.note("along with coupled states");
  const Axes axes = {parts, units};
  const std::string drive = operand(axes);
  if (random_.chance(0.3)) return offer(let("{}({})", layer, drive), axes);
  const std::string outer = state(axes);
  const std::string swept =
      let("{}({} + 0.5 * {})", layer, drive, random_.chance(0.5) ? outer : let("flip({}, axis = 0)", outer));
  cell_.line("{0}' = 0.4 * {0} + 0.6 * tanh({1})", outer, swept);
  file_.coverage.note("along on a cycle");
  offer(random_.chance(0.5) ? swept : outer + "'", axes);
}

// Products that fill register tiles

void Motif::addRowsProduct() {
  Axes rows;
  int64_t depth = 0, width = 0;
  do {
    rows = Axes(random_.oneOf({1, 1, 2}));
    for (int64_t& length : rows) length = random_.oneOf({2, 3, 5, 7, 12, 13, 33});
    depth = random_.oneOf({1, 4, 8, 16, 17, 31, 64});
    width = random_.oneOf({1, 4, 8, 16, 17, 40, 48});
  } while (!affords(2 * elementsOf(rows) * depth * width));
  const std::string v = operand(rows + Axes{depth}, random_.chance(0.15) ? Rate::Sequence : Rate::Step);
  const bool isTransposed = random_.chance(0.3);
  std::string matrix = isTransposed ? let("transpose({})", weight({depth, width})) : weight({width, depth});
  if (random_.chance(0.2)) matrix = let("{1} * {0} * rsqrt(1 + sum({0} * {0}))", matrix, weight({width, 1}));
  std::string result =
      let("tanh({})", fmt::format(fmt::runtime(random_.oneOf({"{0} @ {1}", "{0} @ {1}", "matmul({1}, transpose({0}))",
                                                              "transpose(matmul({0}, transpose({1})))"})),
                                  matrix, v));
  file_.coverage.note("param times rows");
  if (random_.chance(0.7)) return offer(result, rows + Axes{width});
  offer(let("{:.3} * matmul({}, {})", meanOver(1 + width / depth), result, matrix), rows + Axes{depth});
}

void Motif::addAttention() {
  int64_t places = 0, depth = 0, units = 0;
  do {
    places = random_.oneOf({2, 5, 9, 33});
    depth = random_.oneOf({3, 8, 20});
    units = random_.oneOf({4, 16, 17, 32});
  } while (!affords(units * (4 * places + depth + 2 * units)));
  const std::string memory = operand({places, depth}, Rate::Sequence), drive = operand({units}), h = state({units});
  const std::string keys = let("{} @ {}", weight({units, depth}), memory);
  const std::string query = let("{} @ {}", weight({units, units}), h);
  const std::string shares = let("softmax({:.3} * tanh({} + {}) @ {})", meanOver(units), keys, query, weight({units}));
  cell_.line("{0}' = tanh({1} + {2} @ concat(transpose({3}) @ {4}, {0}))", h, drive, weight({units, depth + units}),
             memory, shares);
  offer(h + "'", {units});
}

void Motif::addImageRecurrence() {
  Axes image, window;
  int64_t inputs = 0, channels = 0, terms = 0;
  // A wide image has few channels, or the reference would take seconds.
  const bool isWide = file_.profile.wideState > 0;
  do {
    image = {random_.oneOf({3, 7, 8, 16, 19, 33, 64})};
    if (random_.chance(0.7)) image.insert(image.begin(), isWide ? random_.between(8, 70) : random_.between(1, 6));
    window.clear();
    for (size_t i = 0; i < image.size(); ++i) window.push_back(random_.oneOf({1, 3, isWide ? 1 : 3}));
    inputs = isWide ? 1 : random_.between(1, 5);
    channels = isWide ? random_.between(1, 2) : random_.oneOf({1, 3, 4, 8, 13, 16});
    terms = (inputs + channels) * elementsOf(window);
  } while (!affordsState(channels * elementsOf(image), 2 * channels * elementsOf(image) * (terms + 10)));
  Axes paddings = window;
  for (int64_t& padding : paddings) padding /= 2;
  const std::string x = operand(Axes{inputs} + image), h = state(Axes{channels} + image);
  const std::string sums = let("{:.3} * conv(concat({}, {}, axis = 0), {}, padding = {})", meanOver(terms), x, h,
                               weight(Axes{2 * channels, inputs + channels} + window), paddings);
  const std::string keep = file_.freshName("g"), write = file_.freshName("g");
  cell_.line("{}, {} = split({} + {}, 2, axis = 0)", keep, write, sums,
             weight(Axes{2 * channels} + Axes(image.size(), 1)));
  cell_.line("{0}' = mix(sigmoid({1}), {0}, tanh({2}))", h, keep, write);
  offer(h + "'", Axes{channels} + image);
}

void Motif::addLargeChain() {
  Axes axes;
  do {
    axes = {random_.oneOf({2, 3, 8, 12, 16}), random_.between(1, 9), random_.oneOf({2, 7, 16, 19, 33})};
    if (random_.chance(0.3)) axes.erase(axes.begin() + 1);
  } while (!affords(60 * elementsOf(axes)));
  Shaped source{{operand(axes), elementsOf(axes)}, axes};
  source.term.dependOn(reads_);
  addChain(cell_, source, /*isLarge=*/true);
}

}  // namespace rnnc::random
