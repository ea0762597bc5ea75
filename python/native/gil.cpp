#include "python/native/gil.h"

#include <nanobind/stl/vector.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

namespace rnnc::python {
namespace {

namespace nb = nanobind;

/// As threading.get_ident() gives it.
using ThreadId = decltype(PyThread_get_thread_ident());

/// The thread that is ending the interpreter, or 0.
std::atomic<ThreadId> exiting = 0;

struct Threads {
  /// The GIL guards this one.
  std::vector<ThreadId> inFramelessCalls;
  std::mutex frozenMutex;
  std::vector<ThreadId> frozen;
};

/// Never destroyed, since other threads may outlive the statics.
Threads& threads = *new Threads;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { threads.inFramelessCalls.clear(); });

bool mustFreeze() { return exiting != 0 && exiting != PyThread_get_thread_ident(); }

/// The thread must not hold the GIL.
[[noreturn]] void freeze() {
  {
    const std::lock_guard lock(threads.frozenMutex);
    threads.frozen.push_back(PyThread_get_thread_ident());
  }
  while (true) pause();
}

void onPause() {
  if (mustFreeze()) freeze();
  if (gettid() != getpid()) return;  // Only the main thread runs signal handlers.
  const nb::gil_scoped_acquire acquired;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

WithoutGil::WithoutGil() : state_(PyEval_SaveThread()), interruptible_(onPause) {
  if (mustFreeze()) freeze();
}

WithoutGil::~WithoutGil() {
  if (mustFreeze()) freeze();
  PyEval_RestoreThread(state_);
}

FramelessCall::FramelessCall() {
  if (mustFreeze()) {
    PyEval_SaveThread();
    freeze();
  }
  threads.inFramelessCalls.push_back(PyThread_get_thread_ident());
}

FramelessCall::~FramelessCall() {
  std::vector<ThreadId>& ids = threads.inFramelessCalls;
  if (const auto own = std::ranges::find(ids, PyThread_get_thread_ident()); own != ids.end()) ids.erase(own);
}

void defineExit(nb::module_& module) {
  module.def("freeze_other_threads", [] { exiting = PyThread_get_thread_ident(); });
  module.def("threads_in_frameless_calls", [] { return threads.inFramelessCalls; });
  module.def("frozen_threads", [] {
    const std::lock_guard lock(threads.frozenMutex);
    return threads.frozen;
  });
}

}  // namespace rnnc::python
