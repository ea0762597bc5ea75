#include "frontend/stages.h"

namespace rnnc::frontend {
namespace {

// Names, gate order and initial values are those of torch.nn's Linear, Embedding, Conv1d, RNNCell, GRUCell and
// LSTMCell.
constexpr std::string_view kSource = R"rnn(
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

  SourceFile file{"<library>", kSource, /*isLibrary=*/true};
  Definitions definitions = parse(file);
};

}  // namespace

const Definitions& library() {
  static const Library instance;
  return instance.definitions;
}

}  // namespace rnnc::frontend
