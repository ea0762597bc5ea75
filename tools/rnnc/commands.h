// What rnnc does. Each command throws Error or UsageError.
#pragma once

#include <string_view>

#include "tools/rnnc/options.h"

namespace rnnc::cli {

void compileCommand(const Options& options);
void runCommand(const Options& options);
void benchCommand(const Options& options);
void explainCommand(const Options& options);
void importCommand(const Options& options);
void objectCommand(const Options& options);
void tuneCommand(const Options& options);
void devicesCommand();

/// Runs `command`, and writes its timeline if the options ask for one.
void withTrace(const Options& options, void (*command)(const Options&));

/// Throws if the text cannot be written.
void printOutput(std::string_view text);

}  // namespace rnnc::cli
