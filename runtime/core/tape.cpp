#include "runtime/core/tape.h"

#include "support/text.h"

namespace rnnc {

void SavedValues::prepare(const Program& program, const Binding& call, bool captured) {
  const Platform& platform = program.executable().platform();
  revision_.reset();
  program_ = program;
  steps_ = call.steps();
  batch_ = call.batch();

  values_.clear();
  size_t total = 0;
  for (const TensorSpec& spec : program.signature().tensors) {
    if (!isSaved(spec)) continue;
    values_.push_back({spec.name, View(nullptr, DType::F32, shapeOf(spec, steps_, batch_), platform.memory())});
    if (__builtin_add_overflow(total, alignBuffer(values_.back().view.bytes()), &total) || total > PTRDIFF_MAX) {
      fail("the call is too large: the size of its tape overflows 64 bits");
    }
  }
  const size_t lengthsBytes = call.lengths().argument ? call.lengths().argument->bytes() : 0;
  auto* next = static_cast<std::byte*>(memory_.reserve(platform, total + lengthsBytes, captured));
  for (Result& value : values_) {
    value.view.data = next;
    next += alignBuffer(value.view.bytes());
  }
  lengths_.reset();
  if (call.lengths().argument) lengths_.emplace(next, DType::I64, Shape{batch_}, platform.memory());
}

void SavedValues::requireMatch(const WeightStore& weights, const Binding& call) const {
  if (&program_->executable() != &weights.program().executable()) fail("the tape was filled by another program");
  if (revision_ != weights.revision()) {
    fail("the tape was filled with other weights, or before they were updated; call forward again");
  }
  if (call.steps() != steps_ || call.batch() != batch_) {
    fail("the arguments have T = {} and B = {}, but the tape holds a call with T = {} and B = {}", call.steps(),
         call.batch(), steps_, batch_);
  }
}

size_t SavedValues::bytes() const {
  size_t bytes = lengths_ ? lengths_->bytes() : 0;
  for (const Result& value : values_) bytes += value.view.bytes();
  return bytes;
}

Tape::Tape() = default;
Tape::Tape(Tape&&) noexcept = default;
Tape& Tape::operator=(Tape&&) noexcept = default;
Tape::~Tape() = default;

size_t Tape::bytes() const { return saved_ && saved_->isComplete() ? saved_->bytes() : 0; }

}  // namespace rnnc
