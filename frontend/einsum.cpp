// einsum, as contractions of two operands at a time.
#include "frontend/call.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

namespace rnnc::frontend {
namespace {

/// A letter; or for an axis of '...', its negative distance from their end; or kFirstLead plus that of the lead.
using Label = int;
using Labels = llvm::SmallVector<Label>;

constexpr Label kFirstLead = 128;
/// The order of the products is found by trying every pair.
constexpr size_t kMostOperands = 32;
constexpr llvm::StringLiteral kDots = "...";

/// An operand, without its axes of length 1.
struct Factor {
  mlir::Value value;
  Labels labels;
};

class Einsum {
 public:
  explicit Einsum(Call& call) : call_(call), text_(call.expr.operands.front()), w_(call.writer) {}

  Operands write() {
    std::string text(text_.text());
    llvm::erase(text, ' ');
    const auto [inputs, output] = llvm::StringRef(text).split("->");
    const auto terms = llvm::to_vector(llvm::split(inputs, ','));
    if (terms.size() != call_.values.size()) {
      refuse(fmt::format("this names {}, but is given {}", countOf(std::ssize(terms), "operand"), call_.values.size()));
    }
    if (terms.size() > kMostOperands) refuse(fmt::format("'einsum' takes at most {} operands", kMostOperands));
    for (const auto [index, term] : llvm::enumerate(terms)) addFactor(index, term);
    findResult(inputs.size() < text.size() ? output.str() : implicitOutput(inputs));
    Shape shape = llvm::map_to_vector<4>(result_, [&](Label label) { return lengths_.at(label); });
    if (shape.size() == depthOf(call_.values)) shape.push_back(1);
    return call_.result({multiplyAll(), shape});
  }

 private:
  [[noreturn]] void refuse(const std::string& message) const {
    throw SourceError(text_.span, message,
                      R"(give each axis a letter, as in einsum("hk,hvk->hv", q, S); '...' stands for any others)");
  }

  /// `dots` is the number of axes that a '...' stands for.
  Labels labelsOf(llvm::StringRef term, int64_t dots) const {
    Labels labels =
        llvm::to_vector(llvm::seq<Label>(kFirstLead, kFirstLead + static_cast<Label>(depthOf(call_.values))));
    for (bool hasDots = false; !term.empty();) {
      if (!hasDots && term.consume_front(kDots)) {
        hasDots = true;
        llvm::append_range(labels, llvm::seq<Label>(-static_cast<Label>(dots), 0));
        continue;
      }
      if (!llvm::isAlpha(term.front()))
        refuse("an operand or the result has more than letters from a to Z and one '...'");
      labels.push_back(term.front());
      term = term.drop_front();
    }
    return labels;
  }

  void addFactor(size_t index, llvm::StringRef term) {
    const Operand& operand = call_.values[index];
    checkFloats(operand);
    const int64_t letters = llvm::count_if(term, llvm::isAlpha), rank = std::ssize(operand.shape);
    const int64_t dots = term.contains(kDots) ? std::max<int64_t>(rank - letters, 0) : 0;
    const Labels labels = labelsOf(term, dots);
    if (letters + dots != rank && !(term.empty() && operand.shape == Shape{1}))
      refuse(fmt::format("\"{}\" has {}, but {}", term.str(), countOf(letters, "letter"), call_.describeValue(index)));
    mostDots_ = std::max(mostDots_, dots);
    const Tensor tensor = w_.tensorOf(operand, depthOf(call_.values));
    w_.at(call_.expr.span);
    Factor factor{tensor.value, {}};
    for (const auto [label, length] : llvm::zip(labels, tensor.shape)) {
      int64_t& known = lengths_.try_emplace(label, length).first->second;
      if (length == 1) continue;
      if (known != 1 && known != length) {
        refuse(fmt::format("{} has length {} in one place and {} in another: {}",
                           label < 0 ? "an axis of '...'" : fmt::format("'{}'", static_cast<char>(label)), known,
                           length, call_.describeValue(index)));
      }
      known = length;
      factor.labels.push_back(label);
    }
    factors_.push_back(diagonalOf(factor));
  }

  Shape shapeOf(const Labels& labels) const {
    return llvm::map_to_vector<4>(labels, [&](Label label) { return lengths_.at(label); });
  }

  // Two axes with one letter go last, where their diagonal is a range.
  Factor diagonalOf(Factor factor) {
    for (size_t second = 0; second < factor.labels.size(); ++second) {
      const size_t first = llvm::find(factor.labels, factor.labels[second]) - factor.labels.begin();
      if (first == second) continue;
      auto order =
          llvm::filter_to_vector(llvm::seq(factor.labels.size()), [&](size_t i) { return i != first && i != second; });
      order.append({first, second});
      Tensor moved = w_.permute({factor.value, shapeOf(factor.labels)}, order);
      const int64_t length = moved.shape.pop_back_val();
      moved.shape.back() *= length;
      order.pop_back();
      factor = {w_.cut(moved, order.size() - 1, {0, length, length + 1}).value,
                llvm::map_to_vector(order, [&](size_t i) { return factor.labels[i]; })};
      second = 0;
    }
    return factor;
  }

  static std::string implicitOutput(llvm::StringRef inputs) {
    std::string letters;
    llvm::copy_if(inputs, std::back_inserter(letters),
                  [&](char c) { return llvm::isAlpha(c) && inputs.count(c) == 1; });
    llvm::sort(letters);
    return kDots.str() + letters;
  }

  void findResult(llvm::StringRef term) {
    result_ = labelsOf(term, mostDots_);
    for (const Label label : result_) {
      if (!lengths_.contains(label)) refuse(fmt::format("no operand has the result's '{}'", static_cast<char>(label)));
      if (llvm::count(result_, label) > 1) refuse(fmt::format("the result has '{}' twice", static_cast<char>(label)));
    }
  }

  static Labels unionOf(llvm::ArrayRef<Factor> factors) {
    llvm::SetVector<Label> labels;
    for (const Factor& factor : factors) labels.insert_range(factor.labels);
    return {labels.begin(), labels.end()};
  }

  /// Sums over the labels that neither the result nor any of `factors_` has. With none left, it gives the result.
  Factor multiply(llvm::ArrayRef<Factor> operands) {
    const Labels own = unionOf(operands), others = unionOf(factors_);
    Labels labels = llvm::filter_to_vector(result_, [&](Label label) { return llvm::is_contained(own, label); });
    for (const Label label : own) {
      if (llvm::is_contained(others, label) && !llvm::is_contained(labels, label)) labels.push_back(label);
    }
    if (operands.size() == 1 && labels.size() == own.size() && !factors_.empty()) return operands.front();
    const Labels kept = labels;
    llvm::copy_if(own, std::back_inserter(labels), [&](Label label) { return !llvm::is_contained(kept, label); });
    rnn::Contraction contraction{shapeOf(labels), kept.size()};
    contraction.rounds = operands.size() == 2 && labels.size() > kept.size();
    for (const Factor& operand : operands) {
      contraction.accesses.push_back(llvm::map_to_vector<4>(operand.labels, [&](Label label) {
        return rnn::Coordinate{lengths_.at(label), {{llvm::find(labels, label) - labels.begin(), 1}}};
      }));
    }
    return {w_.write(contraction, llvm::map_to_vector(operands, [](const Factor& each) { return each.value; })).value,
            kept};
  }

  Factor remove(size_t index) {
    Factor factor = factors_[index];
    factors_.erase(factors_.begin() + index);
    return factor;
  }

  // Each operand is first summed over what it alone has. Then the cheapest product always comes next.
  mlir::Value multiplyAll() {
    for (size_t left = factors_.size(); left > 0; --left) factors_.push_back(multiply(remove(0)));
    while (factors_.size() > 1) {
      std::tuple<double, size_t, size_t> best(HUGE_VAL, 0, 1);
      for (size_t second = 1; second < factors_.size(); ++second) {
        for (size_t first = 0; first < second; ++first) {
          double work = 1;
          for (const int64_t length : shapeOf(unionOf({factors_[first], factors_[second]})))
            work *= static_cast<double>(length);
          best = std::min(best, {work, first, second});
        }
      }
      const Factor second = remove(std::get<2>(best)), first = remove(std::get<1>(best));
      factors_.push_back(multiply({first, second}));
    }
    return factors_.front().value;
  }

  Call& call_;
  const Expr& text_;
  ValueWriter& w_;
  std::map<Label, int64_t> lengths_;
  int64_t mostDots_ = 0;
  llvm::SmallVector<Factor> factors_;
  Labels result_;
};

}  // namespace

Operands einsum(Call& call) { return Einsum(call).write(); }

}  // namespace rnnc::frontend
