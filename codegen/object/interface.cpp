#include "codegen/object/interface.h"

#include "ir/kernel/kernel.h"
#include "rnnc/tensor.h"

using namespace mlir;

namespace rnnc::object {
namespace {

// The keywords of C and C++, what common headers define in lower case, and the header's own words.
constexpr llvm::StringLiteral kReservedWords =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue contract_assert "
    "decltype default delete do double dynamic_cast else enum explicit export extern false float for friend goto if "
    "inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
    "register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct "
    "switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned "
    "using virtual void volatile wchar_t while xor xor_eq "
    "I cdecl complex emit errno far i386 imaginary interface linux near noreturn pascal signals slots small stderr "
    "stdin stdout sun unix "
    "L_ctermid L_cuserid L_tmpnam P_tmpdir basename d_fileno h_addr h_errno ifa_broadaddr ifa_dstaddr ifc_buf ifc_req "
    "math_errhandling msg_cbytes s6_addr s6_addr16 s6_addr32 sa_handler sa_sigaction sched_priority si_addr "
    "si_addr_lsb si_arch si_band si_call_addr si_fd si_int si_lower si_overrun si_pid si_pkey si_ptr si_status "
    "si_stime "
    "si_syscall si_timerid si_uid si_upper si_utime si_value sigev_notify_attributes sigev_notify_function st_atime "
    "st_birthtime st_ctime st_mtime ut_addr ut_name ut_time ut_xtime "
    "int32_t params scratch size_t state steps uint32_t weights";

bool mayBeTaken(StringRef word, StringRef prefix) {
  const bool looksLikeMacro = word.size() > 1 && llvm::none_of(word, llvm::isLower);
  return looksLikeMacro || word.starts_with("ifr_") || word.starts_with_insensitive((prefix + "_").str()) ||
         llvm::is_contained(llvm::split(kReservedWords, ' '), word);
}

/// Names that suit C go first, so that no port gets another's. Those that also name macros must differ in upper case.
void nameAll(std::vector<Port>& ports, StringRef prefix, bool namesMacros) {
  std::set<std::string> taken;
  const auto take = [&](StringRef name) { return taken.insert(namesMacros ? name.upper() : name.str()).second; };
  for (Port& port : ports) {
    if (kernel::identifierOf(port.spec.name) == port.spec.name && take(port.spec.name))
      port.identifier = port.spec.name;
  }
  for (Port& port : ports) {
    const std::string stem = kernel::identifierOf(port.spec.name);
    for (int number = 1; port.identifier.empty(); ++number) {
      const std::string name = number == 1 ? stem : fmt::format("{}_{}", stem, number);
      if (take(name)) port.identifier = name;
    }
    if (mayBeTaken(port.identifier, prefix)) port.identifier += '_';
  }
}

/// The value at the end of a block is the value at the end of the sequence so far, as long as no step reads it.
bool reachesStep(Value value) {
  SetVector<Operation*> users(llvm::from_range, value.getUsers());
  for (size_t i = 0; i < users.size(); ++i) {
    Operation* user = users[i];
    if (isa<rnn::NextOp>(user)) return true;
    for (const Value result : user->getResults()) {
      if (rnn::rateOf(result) == rnn::Rate::Step) return true;
      users.insert_range(result.getUsers());
    }
  }
  return false;
}

}  // namespace

bool Interface::checksTokens() const {
  const auto hasLimit = [](const Port& port) { return port.spec.tokenLimit > 0; };
  return llvm::any_of(arguments, hasLimit) || llvm::any_of(states, hasLimit);
}

std::string whyWhole(rnn::ModelOp model) {
  for (rnn::StateOp state : model.getOps<rnn::StateOp>()) {
    if (!state.getAlong() && state.getDirection() == rnn::Direction::Reverse) return "a layer runs in reverse";
  }
  for (rnn::PickOp pick : model.getOps<rnn::PickOp>()) {
    if (pick->use_empty() || rnn::rateOf(pick.getInput()) != rnn::Rate::Step) continue;
    if (pick.getEnd() == rnn::End::First) return "it reads the first step";
    if (reachesStep(pick)) return "its steps read the last step";
  }
  return {};
}

void addPorts(Interface& interface, const Signature& signature, int64_t pointerBytes) {
  interface.slots = signature.tensors.size();
  for (const auto& [slot, spec] : llvm::enumerate(signature.tensors)) {
    std::vector<Port>& list = spec.role == Role::Param   ? interface.params
                              : spec.role == Role::State ? interface.states
                                                         : interface.arguments;
    Port& port = list.emplace_back(Port{spec, slot, Shape(spec.shape).elements(), {}});
    if (interface.channels == 0 || spec.role == Role::Param) continue;
    port.spec.shape.insert(port.spec.shape.begin(), interface.channels);
    port.elements *= interface.channels;
  }
  llvm::sort(interface.arguments, [](const Port& a, const Port& b) {
    return std::pair(a.isOutput(), a.slot) < std::pair(b.isOutput(), b.slot);
  });
  for (std::vector<Port>* list : {&interface.arguments, &interface.states, &interface.params}) {
    nameAll(*list, interface.name, list == &interface.arguments);
  }

  for (Port& state : interface.states) {
    state.offset = std::exchange(interface.stateBytes, interface.stateBytes + 4 * state.elements);
  }
  const auto mayBeOverwritten = [&](const Port& input) {
    return input.spec.role == Role::Input && llvm::any_of(interface.arguments, [&](const Port& output) {
             return output.isOutput() && output.spec.perStep && !output.spec.isToken &&
                    output.elements == input.elements;
           });
  };
  Extent& staged = interface.staged;
  for (Port& port : llvm::concat<Port>(interface.arguments, interface.states)) {
    const int64_t bytes = kernel::roundUp((port.spec.isToken ? pointerBytes : 4) * port.elements, pointerBytes);
    if (port.spec.perStep && (port.spec.isToken || mayBeOverwritten(port))) {
      port.offset = std::exchange(staged.perStep, staged.perStep + bytes);
    } else if (port.spec.isToken && !(port.spec.role == Role::Static && port.isLoneToken())) {
      port.widenedOffset = std::exchange(staged.fixed, staged.fixed + bytes);
    }
  }
}

std::set<size_t> slotsReadByCalls(kernel::ProgramOp program) {
  std::set<size_t> slots;
  for (kernel::ArrayOp array : program.getOps<kernel::ArrayOp>()) {
    const bool isRead = llvm::any_of(array->getUsers(), [](Operation* user) {
      return user->getParentOfType<kernel::JobOp>().getRate() != rnn::Rate::Constant;
    });
    if (isRead && array.getSlot()) slots.insert(*array.getSlot());
  }
  return slots;
}

void placeWeights(Interface& interface, const std::set<size_t>& slots, int64_t packedBytes) {
  interface.weightBytes = kernel::roundUp(packedBytes, interface.alignment);
  for (Port& param : interface.params) {
    if (!slots.contains(param.slot)) continue;
    param.offset = interface.weightBytes;
    interface.weightBytes += kernel::roundUp(4 * param.elements, interface.alignment);
  }
}

}  // namespace rnnc::object
