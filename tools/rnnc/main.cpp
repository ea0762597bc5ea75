#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>
#include <vector>

#include "rnnc/error.h"
#include "support/signal_hold.h"
#include "tools/rnnc/commands.h"
#include "tools/rnnc/output_files.h"

namespace rnnc::cli {
namespace {

enum ExitStatus { kSuccess, kFailure, kBadUsage };

void dispatch(const Options& options) {
  switch (options.command) {
    case Command::Compile: return options.emitsObject ? objectCommand(options) : compileCommand(options);
    case Command::Run: return runCommand(options);
    case Command::Bench: return benchCommand(options);
    case Command::Explain: return explainCommand(options);
    case Command::Import: return importCommand(options);
    case Command::Tune: return tuneCommand(options);
    case Command::Devices: return devicesCommand();
    case Command::Help: return printOutput(helpText());
    case Command::Version: return printOutput("rnnc " RNNC_VERSION "\n");
  }
}

/// An error in source begins with its own place and label.
void printError(std::string_view message) {
  const bool isLabelled = message.substr(0, message.find('\n')).find(": error: ") != std::string_view::npos;
  const std::string text =
      fmt::format("{}{}{}", isLabelled ? "" : "rnnc: error: ", message, message.ends_with('\n') ? "" : "\n");
  std::fwrite(text.data(), 1, text.size(), stderr);
}

ExitStatus execute(const std::vector<std::string_view>& words) {
  if (words.empty()) {
    std::fwrite(helpText().data(), 1, helpText().size(), stderr);
    return kBadUsage;
  }
  try {
    const Options options = parseOptions(words);
    checkOutputs(options);
    withTrace(options, dispatch);
    return kSuccess;
  } catch (const UsageError& error) {
    printError(error.what());
    std::fputs("See 'rnnc --help'.\n", stderr);
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    printError("out of memory");
  } catch (const std::exception& error) {
    printError(error.what());
  }
  return kFailure;
}

}  // namespace
}  // namespace rnnc::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then a failed write, which cleans up after itself.
  rnnc::SignalHold::installHandlers();
  return rnnc::cli::execute({argv + 1, argv + argc});
}
