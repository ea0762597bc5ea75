#include "support/trace.h"

#include <fmt/core.h>

#include "support/files.h"
#include "tools/rnnc/commands.h"

namespace rnnc::cli {

void withTrace(const Options& options, void (*command)(const Options&)) {
  if (options.trace.empty()) return command(options);
  trace::start();
  command(options);
  const trace::Timeline timeline = trace::stop();
  writeFile(options.trace, trace::toJson(timeline));
  if (timeline.dropped == 0) return;
  fmt::print(stderr, "note: the trace has the first {} events, and leaves out {}\n", timeline.events.size(),
             timeline.dropped);
}

}  // namespace rnnc::cli
