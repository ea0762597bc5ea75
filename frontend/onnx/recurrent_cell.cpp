#include "frontend/onnx/recurrent_cell.h"

#include <fmt/format.h>

#include <algorithm>

namespace rnnc::onnx {
namespace {

using Kind = RecurrentCell::Kind;
using Start = RecurrentCell::Start;

constexpr std::string_view kFirstStepOfCall =
    R"(# Gives 1 at the first step of a call and then 0, whatever states were carried into it.
cell FirstStepOfCall() {
  input one: [1]
  state low: [1]
  state high: [1]

  low' = where(low < 16777215, low + one, 0)
  high' = high + (low' == 0)
  output y = (low == first(low)) * (high == first(high))
})";

class CellText {
 public:
  explicit CellText(const RecurrentCell& cell) : cell_(cell), states_(cell.kind == Kind::Lstm ? "hc" : "h") {}

  std::string write() {
    declare();
    text_ += "\n";
    begin();
    if (cell_.kind == Kind::Rnn) stepRnn();
    if (cell_.kind == Kind::Gru) stepGru();
    if (cell_.kind == Kind::Lstm) stepLstm();
    if (cell_.takesMask) {
      for (char state : states_) line("{} = where(mask, {}, {})", kept(state), next(state), old(state));
    }
    line("output y = {}", kept('h'));
    if (cell_.returnsC) line("output y_c = {}", kept('c'));
    return "(I, H) {\n" + text_ + "}";
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_ += "  " + fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  bool isStateless() const { return cell_.start == Start::Stateless; }
  std::string old(char state) const {
    return fmt::format("{}{}", state, cell_.takesStart() && !isStateless() ? "_old" : "");
  }
  std::string kept(char state) const { return fmt::format("{}{}", state, isStateless() ? "_next" : "'"); }
  std::string next(char state) const { return cell_.takesMask ? fmt::format("{}_new", state) : kept(state); }

  std::string activation(size_t index, const std::string& operand) const {
    return fill(cell_.activations[index], {{{operand}}});
  }

  std::string gate(size_t index, const std::string& sum) const {
    return activation(index, cell_.clip ? fmt::format("clamp({0}, -{1}, {1})", sum, literal(*cell_.clip)) : sum);
  }

  void declare() {
    const std::string_view rows = cell_.kind == Kind::Rnn ? "H" : cell_.kind == Kind::Gru ? "3*H" : "4*H";
    const std::string_view hiddenRows = cell_.resetsBeforeProduct ? "2*H" : rows;
    line("input x: [I]");
    if (cell_.takesMask) line("input mask: [1]");
    if (cell_.takesStart()) {
      for (char state : states_)
        line("{} {}{}: [H]", cell_.start == Start::Along ? "static" : "input", state, isStateless() ? "" : "_start");
    }
    line("param weight_ih: [{}, I]", rows);
    line("param weight_hh: [{}, H]", hiddenRows);
    if (cell_.resetsBeforeProduct) line("param weight_hn: [H, H]");
    line("param bias_ih: [{}]", rows);
    line("param bias_hh: [{}]", hiddenRows);
    if (cell_.resetsBeforeProduct) line("param bias_hn: [H]");
    if (cell_.hasPeepholes) line("param peepholes: [3*H]");
    if (isStateless()) return;
    const std::string fill = cell_.start == Start::ByDefault ? " = " + literal(kNotBegun) + "  # not begun" : "";
    for (char state : states_) line("state {}: [H]{}", state, fill);
    if (cell_.start == Start::Along) line("state begun: [1]");
    if (cell_.start == Start::EachCall) line("layer call = FirstStepOfCall()");
  }

  void begin() {
    if (cell_.start == Start::Along) line("begun' = 1");
    if (cell_.start == Start::EachCall) line("begins = call(1)");
    for (char state : states_) {
      if (cell_.start == Start::ByDefault)
        line("{0}_old = where({0} == {1}, {0}_start, {0})", state, literal(kNotBegun));
      if (cell_.start == Start::EachCall) line("{0}_old = where(begins, {0}_start, {0})", state);
      if (cell_.start == Start::Along) line("{0}_old = where(begun, {0}, {0}_start)", state);
      if (cell_.start == Start::EachStep) line("{0}_old = {0}_start", state);
    }
  }

  std::string allGates() const { return "weight_ih @ x + bias_ih + bias_hh + weight_hh @ " + old('h'); }

  void stepRnn() { line("{} = {}", next('h'), gate(0, allGates())); }

  void stepGru() {
    const std::string h = old('h');
    line("xr, xz, xn = split(weight_ih @ x + bias_ih, 3)");
    if (cell_.resetsBeforeProduct) {
      line("hr, hz = split(weight_hh @ {} + bias_hh, 2)", h);
    } else {
      line("hr, hz, hn = split(weight_hh @ {} + bias_hh, 3)", h);
    }
    line("r = {}", gate(0, "xr + hr"));
    line("z = {}", gate(0, "xz + hz"));
    line("n = {}",
         gate(1, cell_.resetsBeforeProduct ? fmt::format("xn + bias_hn + weight_hn @ (r * {})", h) : "xn + r * hn"));
    line("{} = mix(z, {}, n)", next('h'), h);
  }

  void stepLstm() {
    const auto peeping = [&](char name, const std::string& state) {
      return gate(0, cell_.hasPeepholes ? fmt::format("{0} + p{0} * {1}", name, state) : std::string(1, name));
    };
    const std::string c = old('c');
    line("i, f, g, o = split({}, 4)", allGates());
    if (cell_.hasPeepholes) line("pi, po, pf = split(peepholes, 3)");
    if (cell_.couplesGates) {
      line("{} = mix({}, {}, {})", next('c'), peeping('i', c), gate(1, "g"), c);
    } else {
      line("{} = {} * {} + {} * {}", next('c'), peeping('f', c), c, peeping('i', c), gate(1, "g"));
    }
    line("{} = {} * {}", next('h'), peeping('o', next('c')), activation(2, next('c')));
  }

  const RecurrentCell& cell_;
  std::string_view states_;
  std::string text_;
};

}  // namespace

std::string_view RecurrentCell::libraryName() const {
  return kind == Kind::Rnn ? "Rnn" : kind == Kind::Gru ? "Gru" : "Lstm";
}

Names RecurrentCell::definitions() const {
  Names all;
  for (const Formula& function : activations)
    all.insert(all.end(), function.definitions.begin(), function.definitions.end());
  if (start == Start::EachCall) all.emplace_back(kFirstStepOfCall);
  return all;
}

bool RecurrentCell::isInLibrary() const {
  RecurrentCell plain{kind, {{"sigmoid($0)"}, {"tanh($0)"}, {"tanh($0)"}}};
  if (kind == Kind::Rnn) plain.activations.erase(plain.activations.begin());
  return body() == plain.body();
}

std::string RecurrentCell::body() const { return CellText(*this).write(); }

}  // namespace rnnc::onnx
