#include "frontend/stages.h"

namespace rnnc::frontend {
namespace {

// The functions are PyTorch's, also in their gradients at a kink. What is computed on the side of a `where` that is not
// chosen stays finite, or its zero gradient would meet an infinite slope. A name that starts with _ is private.
constexpr std::string_view kFunctions = R"rnn(
fn sign(v) = where(isnan(v), stop_grad(v), (v > 0) - (v < 0))
fn ceil(v) = -floor(-v)
fn trunc(v) = where(v < 0, ceil(v), floor(v))
fn isinf(v) = abs(v) > 3.4028235e38
fn isfinite(v) = abs(v) <= 3.4028235e38

fn hardtanh(v, min_val = -1, max_val = 1) = where(v <= min_val, min_val, where(v >= max_val, max_val, v))
fn relu6(v) = hardtanh(v, 0, 6)
fn hardsigmoid(v) = relu6(v + 3) / 6
fn leaky_relu(v, negative_slope = 0.01) = where(v > 0, v, negative_slope * v)
fn elu(v, alpha = 1) = where(v > 0, v, alpha * expm1(where(v > 0, 0, v)))
fn celu(v, alpha = 1) = where(v > 0, v, alpha * expm1(where(v > 0, 0, v) / alpha))
fn selu(v) = 1.0507009873554805 * elu(v, 1.6732632423543772)
fn _hardswish(v) = v * (v + 3) / 6
fn hardswish(v) = where(v >= 3, v, _hardswish(hardtanh(v, -3, 3)))
fn _mish(v) = v * tanh(softplus(v))
fn mish(v) = where(v >= 20, v, _mish(hardtanh(v, -120, 20)))
fn _gelu_tanh(v) = v * sigmoid(v * (1.5957691216057308 + 0.07135481627260025 * v * v))
fn gelu_tanh(v) = where(v >= 12, v, _gelu_tanh(hardtanh(v, -12, 12)))
fn _softsign(v) = v / (1 + abs(v))
fn softsign(v) = _softsign(hardtanh(v, -1e18, 1e18))

fn tan(v) = sin(v) / cos(v)
fn atan(v) = atan2(v, 1)
fn asin(v) = atan2(v, sqrt(1 - v) * sqrt(1 + v))
fn acos(v) = atan2(sqrt(1 - v) * sqrt(1 + v), v)

# From half the argument, since exp overflows before these do.
fn _sinh(up, down) = (up - down) * (0.5 * (up + down) + 1)
fn sinh(v) = _sinh(expm1(0.5 * v), expm1(-0.5 * v))
fn _cosh(chord) = 0.5 * chord * chord + 1
fn cosh(v) = _cosh(expm1(0.5 * v) - expm1(-0.5 * v))

# Unlike abs, these have a slope at 0.
fn _negated_with(like, v) = where(like < 0, -v, v)
fn _size(v) = _negated_with(v, v)

fn _near_asinh(v) = log1p(v + v * (v / (1 + sqrt(1 + v * v))))
fn _asinh(v, far) = where(far, log(where(far, v, 1)) + 0.6931471805599453, _near_asinh(where(far, 0, v)))
fn asinh(v) = _negated_with(v, _asinh(_size(v), _size(v) > 1e9))
fn acosh(v) = 2 * _asinh(sqrt(0.5 * (v - 1)), v > 1e18)
fn atanh(v) = 0.5 * (log1p(v) - log1p(-v))

fn exp2(v) = 2 ** v
fn _log2(v, near) = surrogate(where(2 ** round(near) == v, round(near), near), near)
fn log2(v) = _log2(v, 1.4426950408889634 * log(v))
fn log10(v) = 0.4342944819032518 * log(v)
fn logaddexp(a, b) = max(a, b) + softplus(-abs(where(a == b, 0, a - b)))
fn _hypot(a, b, scale) = scale * sqrt((a / scale) ** 2 + (b / scale) ** 2)
fn hypot(a, b) = _hypot(a, b, stop_grad(clamp(max(abs(a), abs(b)), 1e-30, 1e30)))

# Dekker's exact product, from halves of 12 bits. The rounded quotient may be off by one, or by more if it is large.
fn _high(v) = where(v > 1e30, v, 4097 * min(v, 1e30) - (4097 * min(v, 1e30) - v))
fn _lost(q, b, q1, b1) = q1 * b1 - q * b + q1 * (b - b1) + (q - q1) * b1 + (q - q1) * (b - b1)
fn _less(a, q, b) = a - q * b - stop_grad(_lost(q, b, _high(q), _high(b)))
fn _reduced(a, b) = _less(a, floor(a / b), b)
fn _mended(r, b) = where(r < 0, r + b, where(r >= b, r - b, r))
fn _fmod(a, b) = where(a < b, a, _mended(_reduced(_reduced(a, b), b), b))
fn fmod(a, b) = _negated_with(a, _fmod(_size(a), _size(b)))
fn _remainder(r, b) = where(where(b < 0, r > 0, r < 0), r + b, r)
fn remainder(a, b) = _remainder(fmod(a, b), b)
)rnn";

// Names, gate order and initial values are those of torch.nn's Linear, Embedding, Conv1d, RNNCell, GRUCell and
// LSTMCell.
constexpr std::string_view kCells = R"rnn(
cell Linear(I, O) {
  input x: [I]
  param weight: [O, I] = uniform(1 / sqrt(I))
  param bias: [O] = uniform(1 / sqrt(I))

  output y = weight @ x + bias
}

cell Embedding(V, E) {
  input token: int
  param weight: [V, E] = normal(1)

  output y = weight[token]
}

cell Conv1d(I, O, K, D = 1, G = 1) {
  input x: [I]
  param weight: [O, I / G, K] = uniform(1 / sqrt(I / G * K))
  param bias: [O] = uniform(1 / sqrt(I / G * K))
  state past: [I, (K - 1) * D]

  window = concat(past, x[:, None])
  past' = window[:, 1:]
  output y = conv(window, weight, dilation = D, groups = G)[:, 0] + bias
}

cell Rnn(I, H) {
  input x: [I]
  param weight_ih: [H, I] = uniform(1 / sqrt(H))
  param weight_hh: [H, H] = uniform(1 / sqrt(H))
  param bias_ih: [H] = uniform(1 / sqrt(H))
  param bias_hh: [H] = uniform(1 / sqrt(H))
  state h: [H]

  h' = tanh(weight_ih @ x + bias_ih + bias_hh + weight_hh @ h)
  output y = h'
}

cell Gru(I, H) {
  input x: [I]
  param weight_ih: [3*H, I] = uniform(1 / sqrt(H))
  param weight_hh: [3*H, H] = uniform(1 / sqrt(H))
  param bias_ih: [3*H] = uniform(1 / sqrt(H))
  param bias_hh: [3*H] = uniform(1 / sqrt(H))
  state h: [H]

  xr, xz, xn = split(weight_ih @ x + bias_ih, 3)
  hr, hz, hn = split(weight_hh @ h + bias_hh, 3)
  r = sigmoid(xr + hr)
  z = sigmoid(xz + hz)
  n = tanh(xn + r * hn)
  h' = mix(z, h, n)
  output y = h'
}

cell Lstm(I, H) {
  input x: [I]
  param weight_ih: [4*H, I] = uniform(1 / sqrt(H))
  param weight_hh: [4*H, H] = uniform(1 / sqrt(H))
  param bias_ih: [4*H] = uniform(1 / sqrt(H))
  param bias_hh: [4*H] = uniform(1 / sqrt(H))
  state h: [H]
  state c: [H]

  i, f, g, o = split(weight_ih @ x + bias_ih + bias_hh + weight_hh @ h, 4)
  c' = sigmoid(f) * c + sigmoid(i) * tanh(g)
  h' = sigmoid(o) * tanh(c')
  output y = h'
}
)rnn";

struct Library {
  Library() { resolve(definitions, {}); }

  SourceFile file{"<library>", std::string(kFunctions).append(kCells), /*isLibrary=*/true};
  Definitions definitions = parse(file);
};

}  // namespace

const Definitions& library() {
  static const Library instance;
  return instance.definitions;
}

}  // namespace rnnc::frontend
