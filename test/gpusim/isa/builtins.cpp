// The functions behind printf and assert in device code.
#include <fmt/printf.h>

#include <cstdio>
#include <cstring>

#include "test/gpusim/base/fault.h"
#include "test/gpusim/exec/memory_port.h"
#include "test/gpusim/isa/opcodes.h"

namespace gpusim {
namespace {

/// One thread's view of generic memory and of the call's arguments, whose addresses are the operands.
class Caller {
 public:
  Caller(Warp& warp, const Instruction& instruction, unsigned lane)
      : warp_(warp), instruction_(instruction), lane_(lane) {}

  template <class T>
  T read(uint64_t address) const {
    const Space space = spaceOfGeneric(address);
    T value;
    std::memcpy(&value, MemoryPort(warp_, {space, sizeof(T)}).read(address - windowOf(space), 1U << lane_), sizeof(T));
    return value;
  }

  template <class T = uint64_t>
  T argument(unsigned index) const {
    return read<T>(*warp_.values<uint64_t>(instruction_.operands[index]));
  }

  std::string string(uint64_t address) const {
    std::string text;
    while (const char c = read<char>(address++)) text += c;
    return text;
  }

  /// Takes the next of printf's arguments, which are packed at their natural alignment.
  template <class T>
  T next(uint64_t& cursor) const {
    cursor = (cursor + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    return read<T>(cursor - sizeof(T));
  }

 private:
  Warp& warp_;
  const Instruction& instruction_;
  unsigned lane_;
};

std::string formatOne(const Caller& caller, const std::string& conversion, uint64_t& cursor) {
  const char kind = conversion.back();
  if (kind == '%') return "%";
  if (kind == 's') return fmt::sprintf(conversion, caller.string(caller.next<uint64_t>(cursor)));
  if (kind == 'p') return fmt::format("{:#x}", caller.next<uint64_t>(cursor));
  if (std::strchr("aAeEfFgG", kind)) return fmt::sprintf(conversion, caller.next<double>(cursor));
  if (conversion.find_first_of("lz") != std::string::npos)
    return fmt::sprintf(conversion, caller.next<int64_t>(cursor));
  return fmt::sprintf(conversion, caller.next<int32_t>(cursor));
}

void print(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (const unsigned lane : SetBits{lanes}) {
    const Caller caller(warp, instruction, lane);
    const std::string format = caller.string(caller.argument(0));
    uint64_t cursor = caller.argument(1);
    std::string text;
    for (size_t i = 0; i < format.size(); ++i) {
      const size_t end = format[i] == '%' ? format.find_first_of("%cdiouxXpsaAeEfFgG", i + 1) : std::string::npos;
      if (end == std::string::npos) {
        text += format[i];
      } else {
        text += formatOne(caller, format.substr(i, end + 1 - i), cursor);
        i = end;
      }
    }
    std::fputs(text.c_str(), stdout);
  }
  std::fflush(stdout);
}

void failAssertion(Warp& warp, const Instruction& instruction, Mask lanes) {
  const unsigned lane = std::countr_zero(lanes);
  const Caller caller(warp, instruction, lane);
  fail(CUDA_ERROR_ASSERT, "thread {} failed the assertion `{}` at {}:{}", warp.threadOf(lane),
       caller.string(caller.argument(0)), caller.string(caller.argument(1)), caller.argument<uint32_t>(2));
}

}  // namespace

bool decodeBuiltinCall(Decoder& decoder, std::string_view name, std::span<const Symbol> arguments) {
  const Handler handler = name == "vprintf" && arguments.size() == 2        ? print
                          : name == "__assertfail" && arguments.size() == 5 ? failAssertion
                                                                            : nullptr;
  if (!handler) return false;
  std::vector<Slot> addresses;
  for (const Symbol& argument : arguments) {
    addresses.push_back(decoder.constant(windowOf(argument.space) + argument.value, Type::U64));
  }
  decoder.emit(handler, addresses);
  return true;
}

}  // namespace gpusim
