// The text is C89 but for <stdint.h>, so that any compiler for a small device takes it, and C++ too.
#include "codegen/object/header.h"

#include <fmt/ranges.h>

#include <set>

#include "rnnc/object.h"

namespace rnnc::object {
namespace {

constexpr size_t kColumns = 120;

/// "[2][3]", or nothing for a single token.
std::string axesOf(const Port& port) {
  return port.spec.shape.empty() ? "" : fmt::format("[{}]", fmt::join(port.spec.shape, "]["));
}

class HeaderWriter {
 public:
  explicit HeaderWriter(const Interface& interface) : interface_(interface) {}

  std::string write(std::string_view title, int64_t stackBytes) && {
    line("{}, and valid only with the object file that came with it.", kObjectHeaderMark);
    line("   {}", title);
    line("   No call allocates, locks or waits. Calls with different states can run at the same time. */");
    line("#ifndef RNNC_OBJECT_{0}_H\n#define RNNC_OBJECT_{0}_H\n", interface_.name);
    line("#include <stddef.h>\n#include <stdint.h>\n");
    line("#ifdef __cplusplus\nextern \"C\" {{\n#endif\n");
    writeMacros(stackBytes);
    line("/* A macro from another header may have one of these names. It returns at the end. */");
    forEachName("#pragma push_macro(\"{0}\")\n#undef {0}");
    writeState();
    if (!interface_.holdsWeights) writeWeights();
    writeCalls();
    forEachName("#pragma pop_macro(\"{0}\")");
    line("#ifdef __cplusplus\n}}\n#endif\n\n#endif");
    return std::move(text_);
  }

 private:
  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  std::string macro(std::string_view suffix) const { return llvm::StringRef(interface_.symbol(suffix)).upper(); }

  /// Writes `directives` for each name of a field or an argument, for the compilers that can put a macro aside.
  void forEachName(fmt::format_string<const std::string&> directives) {
    std::set<std::string> names = {"packed", "params", "scratch", "state", "steps", "unused", "weights"};
    for (const Port& port : llvm::concat<const Port>(interface_.arguments, interface_.states))
      names.insert(port.identifier);
    if (!interface_.holdsWeights) {
      for (const Port& port : interface_.params) names.insert(port.identifier);
    }
    if (interface_.channels > 0) names.insert("channel");
    names.erase("defined");  // It can be no macro, and #undef refuses it.
    line("#if defined(__GNUC__) || defined(__clang__) || defined(_MSC_VER)");
    for (const std::string& name : names) line(directives, name);
    line("#endif\n");
  }

  void writeMacros(int64_t stackBytes) {
    const bool hasChannels = interface_.channels > 0;
    if (hasChannels) {
      line("/* Each call takes this many independent sequences. */");
      line("#define {} {}\n", macro("channels"), interface_.channels);
    }
    line("/* The elements in one step of each argument{}. A token is at least 0, and below its limit. */",
         hasChannels ? ", for one channel" : "");
    for (const Port& port : interface_.arguments) {
      const std::string stem = macro(llvm::StringRef(port.identifier).rtrim('_'));
      if (port.spec.shape.size() > (hasChannels ? 1 : 0)) {
        line("#define {}_WIDTH {}", stem, port.elements / interface_.sequences());
      }
      if (port.spec.tokenLimit > 0) line("#define {}_LIMIT {}", stem, port.spec.tokenLimit);
    }
    line("\n/* No call takes more stack than this, apart from the compiler's own helpers. */");
    line("#define {} {}\n", macro("stack_bytes"), stackBytes);
    if (interface_.streams()) return;
    line("/* The scratch memory for a sequence of this many steps. It needs no alignment and no clearing. */");
    line("#define {}(steps) ({} + {} * (size_t)(steps))\n", macro("scratch_bytes"), interface_.scratch.fixed,
         interface_.scratch.perStep);
  }

  void writeState() {
    line("/* {} state. It is plain data: it can lie anywhere, and be copied. */",
         interface_.channels > 0 ? "The channels'" : "One sequence's");
    line("typedef struct {} {{", interface_.symbol("state"));
    for (const Port& port : interface_.states) writeField(port);
    int64_t words = 0;
    if (interface_.streams()) {
      words = kernel::ceilDiv(interface_.scratch.bytes(interface_.chunkSteps), 4);
      line("  uint32_t scratch[{}]; /* holds nothing between calls */", words);
    } else if (interface_.states.empty()) {
      words = 1;
      line("  uint32_t unused;");
    }
    line("}} {};", interface_.symbol("state"));
    line("#define {} {} /* for callers that are not C */\n", macro("state_bytes"), interface_.stateBytes + 4 * words);
  }

  void writeField(const Port& state) {
    const TensorSpec& spec = state.spec;
    std::vector<std::string> remarks;
    if (spec.shape.size() > 1) remarks.push_back(axesOf(state));
    if (spec.tokenLimit > 0) remarks.push_back(fmt::format("from 0 to {}", spec.tokenLimit - 1));
    line("  {} {}{};{}", spec.isToken ? "int32_t" : "float", state.identifier,
         spec.shape.empty() ? "" : fmt::format("[{}]", state.elements),
         remarks.empty() ? "" : fmt::format(" /* {} */", fmt::join(remarks, ", ")));
  }

  void writeWeights() {
    line("/* The trained tensors, in row-major order. */\ntypedef struct {} {{", interface_.symbol("params"));
    for (const Port& port : interface_.params) {
      line("  const float *{}; /* {} */", port.identifier, axesOf(port));
    }
    line("}} {};\n", interface_.symbol("params"));
    line("/* The same, arranged for this code. Any number of states can share them. */");
    line("typedef struct {0} {{\n  uint32_t packed[{1}];\n}} {0};\n", interface_.symbol("weights"),
         kernel::ceilDiv(interface_.weightBytes + interface_.alignment, 4));
    line("/* Fills `weights`. The params are not needed afterwards. */");
    line("void {0}_pack({0}_weights *weights, const {0}_params *params);\n", interface_.name);
  }

  void writeCalls() {
    line("/* Starts a sequence. */\nvoid {0}_reset({0}_state *state);\n", interface_.name);
    if (interface_.channels > 0) {
      line("/* Starts one channel's sequence, and leaves the others. Returns 0, or -1 if there is no such channel. */");
      line("int {0}_reset_channel({0}_state *state, size_t channel);\n", interface_.name);
    }
    if (!interface_.streams()) {
      line("/* Runs a whole sequence. The model cannot take one in pieces, since {}.", interface_.whyWhole);
      describeArguments();
      return declare("sequence", {"void *scratch", "size_t steps"});
    }
    line("/* Takes a block of any number of steps.");
    describeArguments();
    declare("run", {"size_t steps"});
    line("/* Takes one step. */");
    declare("step", {});
  }

  void describeArguments() {
    for (const Port& port : interface_.arguments) {
      line("     {} {}{}{}{}", port.isOutput() ? "out" : "in ", port.identifier, port.spec.perStep ? "[steps]" : "",
           axesOf(port),
           port.spec.perStep ? ""
           : port.isOutput() ? ", as of the latest step"
                             : ", the same for all steps");
    }
    if (interface_.checksTokens()) line("   Returns 0; or -1, having written nothing, if a token is out of range.");
    line("   An output with steps may be the array of an input of the same shape and type. No others may overlap. */");
  }

  /// A call with no `extra` arguments takes one step.
  void declare(std::string_view function, const std::vector<std::string>& extra) {
    std::vector<std::string> list;
    if (!interface_.holdsWeights) list.push_back(fmt::format("const {}_weights *weights", interface_.name));
    list.push_back(fmt::format("{}_state *state", interface_.name));
    llvm::append_range(list, extra);
    for (const Port& port : interface_.arguments) {
      const bool isValue = port.isLoneToken() && (!port.spec.perStep || extra.empty());
      const char* type = port.isOutput()     ? (port.spec.isToken ? "int32_t *" : "float *")
                         : isValue           ? "int32_t "
                         : port.spec.isToken ? "const int32_t *"
                                             : "const float *";
      list.push_back(type + port.identifier);
    }
    const std::string start =
        fmt::format("{} {}(", interface_.checksTokens() ? "int" : "void", interface_.symbol(function));
    const std::string whole = fmt::format("{}{});", start, fmt::join(list, ", "));
    line("{}\n", whole.size() <= kColumns ? whole : fmt::format("{}\n    {});", start, fmt::join(list, ",\n    ")));
  }

  const Interface& interface_;
  std::string text_;
};

}  // namespace

std::string writeHeader(const Interface& interface, std::string_view title, int64_t stackBytes) {
  return HeaderWriter(interface).write(title, stackBytes);
}

}  // namespace rnnc::object
