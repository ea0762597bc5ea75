"""Signals during a long call, and daemon threads at the interpreter's exit."""

import contextlib
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import rnnc.torch
from small_cells import normal

# A step takes much work and little memory, so a call can last for minutes.
WIDE = """
cell Wide(H) {
  input x: [1]
  param R: [H, H] = uniform(0.03)
  state h: [H]
  h' = tanh(R @ h + x)
  output y = sum(h')
}
"""
ENDLESS = 4_000_000


@contextlib.contextmanager
def at_pauses(handler):
    """Runs `handler` for signals in mid-call. A call that ignored them would let only one through, at its end."""
    places = set()

    def on_alarm(_, frame):
        # Keeping the frame keeps it distinct from later ones.
        if (frame, frame.f_lasti) in places and frame.f_code.co_name in ("<lambda>", "forward", "backward", "run"):
            handler()
        places.add((frame, frame.f_lasti))

    previous = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def assert_stops(call):
    with pytest.raises(KeyboardInterrupt), at_pauses(lambda: signal.default_int_handler(signal.SIGINT, None)):
        call()


@pytest.mark.parametrize(
    ("options", "batch", "steps"),
    [
        ({"threads": 1}, 1, ENDLESS),
        ({"threads": 3}, 1, ENDLESS),
        ({"threads": 2}, 64, ENDLESS // 64),
        ({"threads": 2, "time_slices": 16}, 1, ENDLESS),
        ({"device": "reference"}, 512, 500),
    ],
)
def test_ctrl_c_stops_a_model_which_then_works_as_before(options, batch, steps):
    model = rnnc.compile(WIDE, {"R": normal(512, 512) / 50}, **{"device": "cpu"} | options)
    short, endless = normal(3, 2, 1), np.ones((steps, batch, 1), np.float32)
    before = model(short)[0]
    assert_stops(lambda: model(endless))
    np.testing.assert_array_equal(model(short)[0], before)


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("two_threads")
def test_a_handler_may_make_calls_of_its_own_and_changes_no_bit():
    torch.manual_seed(0)
    module, x = rnnc.torch.Module(WIDE, H=1024), torch.randn(400, 48, 1)

    def step():
        y, _ = module(x)
        return y, torch.autograd.grad(y.sum(), module.R)

    def short_call():
        with torch.no_grad():
            return module(x[:4, :24])[0]

    expected, inner = (step(), short_call()), []
    with at_pauses(lambda: inner.append(short_call())):
        actual = step()
    torch.testing.assert_close(actual, expected[0], rtol=0, atol=0)
    torch.testing.assert_close(inner, [expected[1]] * len(inner), rtol=0, atol=0)


@pytest.mark.usefixtures("two_threads")
def test_ctrl_c_stops_a_module_forward_and_backward():
    torch.manual_seed(0)
    module, x = rnnc.torch.Module(WIDE, H=2048), torch.ones(20_000, 1, 1)
    assert_stops(lambda: module(x))
    # What forward saves is made up, since the forward call would take as long.
    call = module._cell.key, "f32", [module.R.detach(), x, None], None, (0,)
    y, _, saved = (tensor.zero_() for tensor in rnnc.torch._kernels.empty_results(*call))
    assert_stops(lambda: torch.ops.rnnc.backward(*call, saved, [y, None]))


PRELUDE = f"""
import atexit, threading
last = []
atexit.register(lambda: [work() for work in last])
import numpy as np, rnnc
source, weights = {WIDE!r}, {{"R": np.zeros((256, 256), "f")}}
model, started = rnnc.compile(source, weights, device="cpu"), threading.Event()
def serve(work):
    def loop():
        while True:
            work()
            started.set()
    started.clear()
    threading.Thread(target=loop, daemon=True).start()
    started.wait()
"""
DAEMONS = {
    "short calls, conversions and compiles": """
x = np.ones((50, 1, 1), "f")
serve(lambda: model(x))
serve(lambda: model(x.tolist()))
serve(lambda: rnnc.compile(source, weights, device="cpu"))
""",
    "an endless call": """
x = np.ones((20_000_000, 1, 1), "f")
serve(lambda: (started.set(), model(x)))
""",
    "an exit handler waits for the thread": """
serve(lambda: model(np.ones((50, 1, 1), "f")))
last += [started.clear, started.wait] * 3
""",
    "torch": """
import torch
lstm, x = rnnc.torch.LSTM(8, 8), torch.ones(2000, 1, 8)
serve(lambda: lstm(x)[0].sum().backward())
serve(lambda: model(x[:50, :, :1]))
""",
}


@pytest.mark.parametrize("case", DAEMONS)
def test_a_daemon_thread_in_a_call_aborts_nothing(case):
    script = PRELUDE + DAEMONS[case] + "raise SystemExit(7)"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert (run.returncode, run.stderr) == (7, "")
