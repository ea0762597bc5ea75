#include "support/signal_hold.h"

#include <atomic>
#include <csignal>

namespace rnnc {
namespace {

// A handler can run on any thread. It and a hold each write one of these and then read the other, so that one of the
// two always sees both.
std::atomic<int> holds = 0, waitingSignal = 0;

void endIfSignalled() {
  if (const int number = waitingSignal) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

void onSignal(int number) {
  waitingSignal = number;
  if (holds == 0) endIfSignalled();
}

}  // namespace

void SignalHold::installHandlers() {
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGALRM, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU}) {
    // One that is ignored, as under nohup, stays so.
    struct sigaction old{};
    if (sigaction(number, nullptr, &old) == 0 && old.sa_handler == SIG_DFL) std::signal(number, onSignal);
  }
}

bool SignalHold::signalWaits() { return waitingSignal != 0; }

SignalHold::SignalHold() {
  if (holds++ == 0) endIfSignalled();
}

SignalHold::~SignalHold() {
  if (--holds == 0) endIfSignalled();
}

}  // namespace rnnc
