// Work without the GIL, which Ctrl-C can stop and which the interpreter's exit survives.
#pragma once

#include <nanobind/nanobind.h>

#include "support/interrupts.h"

namespace rnnc::python {

/// Releases the GIL. A long call meanwhile pauses to run signal handlers, and throws what they raise.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
  Interruptible interruptible_;
};

/// Tells rnnc/_exit.py of a call that has no Python frame in the package. It needs the GIL.
class FramelessCall {
 public:
  FramelessCall();
  FramelessCall(const FramelessCall&) = delete;
  FramelessCall& operator=(const FramelessCall&) = delete;
  ~FramelessCall();
};

/// What rnnc/_exit.py needs.
void defineExit(nanobind::module_& module);

}  // namespace rnnc::python
