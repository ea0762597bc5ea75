// Puts off the signals that end a process until its files are in order.
#pragma once

namespace rnnc {

/// While any lives, such a signal waits. It ends the process when the last is gone.
class SignalHold {
 public:
  /// Holds do nothing without this. It is for a program's main, since a library must leave signals to its caller.
  static void installHandlers();
  static bool signalWaits();

  SignalHold();
  SignalHold(const SignalHold&) = delete;
  SignalHold& operator=(const SignalHold&) = delete;
  ~SignalHold();
};

}  // namespace rnnc
