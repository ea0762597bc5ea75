#include "frontend/tokens.h"

#include "frontend/diagnostic.h"

namespace rnnc::frontend {

void TokenOrigin::keepBelow(int64_t limit, Span use) {
  for (TokenOrigin* origin = this; origin && (!origin->limit_ || limit < origin->limit_->first);
       origin = origin->next_) {
    if (origin->bound_ > limit) {
      throw SourceError(
          use,
          fmt::format("this takes an int below {}, but {} on line {} can be {}", limit,
                      quote(origin->span_, "the value"), origin->span_.position().line, origin->bound_ - 1),
          "an int must name a row of every table that it indexes");
    }
    origin->limit_ = {limit, use};
    if (mlir::Operation* tensor = origin->tensor_)
      tensor->setAttr("limit", mlir::Builder(tensor).getI64IntegerAttr(limit));
  }
}

void TokenOrigin::setNext(TokenOrigin& next) {
  next_ = &next;
  if (limit_) next.keepBelow(limit_->first, limit_->second);
}

}  // namespace rnnc::frontend
