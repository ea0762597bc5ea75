#include "driver/two_forms.h"

#include "runtime/core/executable.h"
#include "support/abi/specs.h"

namespace rnnc {
namespace {

/// The place of each of a form's tensors among those of both.
using Slots = std::vector<size_t>;

class TwoForms final : public Executable {
 public:
  TwoForms(Signature signature, std::array<Program, 2> forms, std::array<Slots, 2> slots, int64_t leastSteps)
      : Executable(std::move(signature), forms[0].precision(), forms[0].device(), forms[0].executable().platform()),
        forms_(std::move(forms)),
        slots_(std::move(slots)),
        leastSteps_(leastSteps) {}

  size_t packingCount() const override { return firstPackingOf(1) + forms_[1].executable().packingCount(); }

  int64_t packedBytes(size_t packing) const override {
    const size_t form = formOf(packing);
    return forms_[form].executable().packedBytes(packing - firstPackingOf(form));
  }

  void pack(size_t packing, void* const* tensors, void* packed, Stream stream) const override {
    const size_t form = formOf(packing);
    forms_[form].executable().pack(packing - firstPackingOf(form), tensorsOf(form, tensors).data(), packed, stream);
  }

  Needs needs(int64_t steps, int64_t batch, int threads) const override {
    Needs needs = forms_[formFor(steps)].executable().needs(steps, batch, threads);
    needs.packing += firstPackingOf(formFor(steps));
    return needs;
  }

  void run(const Call& call, const void* packed, void* scratch) const override {
    const auto tensors = tensorsOf(formFor(call.steps), call.tensors);
    Call own = call;
    own.tensors = tensors.data();
    forms_[formFor(call.steps)].executable().run(own, packed, scratch);
  }

 private:
  // A backward call has the steps of its forward call, and so the same form.
  size_t formFor(int64_t steps) const { return steps >= leastSteps_ ? 1 : 0; }

  size_t firstPackingOf(size_t form) const { return form == 0 ? 0 : forms_[0].executable().packingCount(); }
  size_t formOf(size_t packing) const { return packing < firstPackingOf(1) ? 0 : 1; }

  llvm::SmallVector<void*, 64> tensorsOf(size_t form, void* const* all) const {
    return llvm::map_to_vector<64>(slots_[form], [&](size_t slot) { return all[slot]; });
  }

  std::array<Program, 2> forms_;
  std::array<Slots, 2> slots_;
  int64_t leastSteps_;
};

/// What a short call saves has room for the longest of them, which does not grow with T.
TensorSpec forShortCalls(TensorSpec saved, int64_t leastSteps) {
  saved.name += ":short";
  if (!saved.perStep) return saved;
  saved.shape = {rowsOf(saved, leastSteps - 1), widthOf(saved)};
  saved.perStep = false;
  saved.period = 1;
  if (saved.role == Role::Input) saved.role = Role::Static;
  return saved;
}

Program joinParts(const Program& bySteps, const Program& byChunks, int64_t leastSteps) {
  Signature both = byChunks.signature();
  std::array<Slots, 2> slots;
  for (size_t slot = 0; slot < both.tensors.size(); ++slot) slots[1].push_back(slot);
  for (const TensorSpec& spec : bySteps.signature().tensors) {
    if (isSaved(spec)) both.tensors.push_back(forShortCalls(spec, leastSteps));
    const auto isSame = [&](const TensorSpec& other) { return other.name == spec.name && other.role == spec.role; };
    slots[0].push_back(isSaved(spec) ? both.tensors.size() - 1
                                     : llvm::find_if(both.tensors, isSame) - both.tensors.begin());
  }
  return Program(std::make_shared<TwoForms>(both, std::array{bySteps, byChunks}, slots, leastSteps));
}

}  // namespace

std::optional<rnn::chunks::Choice> chooseChunks(rnn::ModelOp model, const CompileOptions& options, bool forGpu) {
  const auto isOff = [&](const char* pass) { return llvm::is_contained(options.disable, pass); };
  // A tuning lists the jobs of one program.
  if (options.chunk > 0 || options.timeSlices > 1 || !options.tuning.empty() || isOff("chunk-scans") ||
      isOff("batch-time"))
    return std::nullopt;
  const auto hasAxes = [](rnn::InitialOp state) { return state.getShape() && state.getShape()->size() > 1; };
  if (options.device == Device::Reference || llvm::none_of(model.getOps<rnn::InitialOp>(), hasAxes))
    return std::nullopt;
  const bool rounds = options.precision != Precision::F32 && options.precision != Precision::Int8;
  if (!forGpu) return rnn::chunks::choose(model, options.grad, rounds);
  return options.schedule.empty() ? rnn::chunks::suggestForGpu(model, options.grad) : std::nullopt;
}

Program joinForms(const Program& bySteps, const Program& byChunks, int64_t leastSteps) {
  const Program forward = joinParts(bySteps, byChunks, leastSteps);
  return bySteps.hasGradients() ? Program(forward, joinParts(bySteps.backward(), byChunks.backward(), leastSteps))
                                : forward;
}

}  // namespace rnnc
