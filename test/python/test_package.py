"""rnnc.compile and the arrays that its models take."""

import ctypes
import multiprocessing
import pickle
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import rnnc
from small_cells import ELMAN, MIXED, elman, elman_weights, mixed_inputs, mixed_weights, normal

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

WEIGHTS = elman_weights()
X = normal(4, 2, 3)


def close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=2e-5, rtol=0)


@pytest.fixture(scope="module")
def model():
    return rnnc.compile(ELMAN, WEIGHTS, device="cpu")


@pytest.fixture(scope="module")
def mixed():
    return rnnc.compile(MIXED, mixed_weights(), device="cpu")


@pytest.fixture(scope="module")
def wide():
    """A model with enough work for two threads, its input and its result."""
    weights, x = elman_weights(64, 128), normal(50, 32, 64)
    return rnnc.compile(ELMAN, weights, device="cpu", threads=2), x, elman(weights, x)[0]


def test_import_leaves_torch_alone():
    script = "import sys, rnnc; assert 'torch' not in sys.modules; rnnc.torch.Module"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_llvm_is_hidden_and_the_package_is_typed():
    library = ctypes.CDLL(rnnc._core.__file__)
    assert hasattr(library, "PyInit__core")
    assert not hasattr(library, "LLVMContextCreate")
    assert not hasattr(library, "_ZN4llvm11LLVMContextC1Ev")
    assert resources.files(rnnc).joinpath("py.typed").is_file()


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_paths_with_sizes_from_the_weights(tmp_path, device):
    weights = elman_weights(2, 7)
    (tmp_path / "mon modèle {1}.rnn").write_text(ELMAN, encoding="utf-16")
    save_file(weights, tmp_path / "w.safetensors")
    model = rnnc.compile(str(tmp_path / "mon modèle {1}.rnn"), tmp_path / "w.safetensors", device=device)
    assert (model.signature.sizes, model.device) == ({"I": 2, "H": 7}, device)
    y, state = model(x := normal(4, 3, 2))
    assert type(y) is np.ndarray and y.dtype == np.float32 and list(state) == ["h"]
    close(y, elman(weights, x)[0])


def test_weights_of_torch_nn():
    lstm = torch.nn.LSTM(3, 5)
    source = """cell L(I, H) { input x: [I]; param weight_ih: [4*H, I]; param weight_hh: [4*H, H]
        param bias_ih: [4*H]; param bias_hh: [4*H]; state h: [H]; state c: [H]
        i, f, g, o = split(weight_ih @ x + bias_ih + weight_hh @ h + bias_hh, 4)
        c' = sigmoid(f) * c + sigmoid(i) * tanh(g); h' = sigmoid(o) * tanh(c'); output y = h' }"""
    y, _ = rnnc.compile(source, dict(lstm.named_parameters()), device="cpu")(torch.from_numpy(X))
    torch.testing.assert_close(y, lstm(torch.from_numpy(X))[0])


def test_the_weights_are_copied():
    weights = elman_weights()
    model = rnnc.compile(ELMAN, weights, device="cpu")
    weights["b"][:] = np.nan
    close(model(X)[0], elman(WEIGHTS, X)[0])


def test_precision_is_used():
    error = abs(rnnc.compile(ELMAN, WEIGHTS, device="cpu", precision="bf16")(X)[0] - elman(WEIGHTS, X)[0]).max()
    assert 1e-4 < error < 3e-2


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"model": "absent.rnn"}, rnnc.Error, "absent.rnn"),
        ({"model": "MODEL.CU"}, rnnc.Error, "is compiled already"),
        ({"model": ELMAN.replace("R @ h", "Q @ h")}, rnnc.Error, r"<source>:8:\d+: error: .*'Q'"),
        ({"model": "not UTF-8 \udcff.rnn"}, rnnc.Error, "cannot read 'not UTF-8"),
        ({"model": 3}, TypeError, "a path or source text"),
        ({"weights": None}, rnnc.Error, "lack param 'W'"),
        ({"weights": [1]}, TypeError, "a path or a dict"),
        ({"weights": {**WEIGHTS, "c": WEIGHTS["b"]}}, rnnc.Error, "'c'"),
        ({"weights": {**WEIGHTS, "W": WEIGHTS["W"].T}}, rnnc.Error, "'W'"),
        ({"sizes": {"H": 6}}, rnnc.Error, "H"),
        ({"sizes": {"H": "5"}}, TypeError, "H must be an integer for a size"),
        ({"sizes": {"H": 5.0}}, rnnc.Error, "the size 'H' must be a whole number"),
        ({"sizes": {"H": 2**70}}, rnnc.UsageError, "out of range"),
        ({"device": "gpu"}, rnnc.UsageError, "no device 'gpu'.*'cuda'"),
        ({"precision": "half"}, rnnc.UsageError, "no precision 'half'.*'f16'"),
        ({"threads": -1}, rnnc.UsageError, "threads is -1"),
        ({"disable": ["fast"]}, rnnc.UsageError, "no pass 'fast'"),
    ],
)
def test_bad_compile(arguments, kind, message):
    with pytest.raises(kind, match=message):
        rnnc.compile(**{"model": ELMAN, "weights": WEIGHTS, "device": "reference", **arguments})


def test_several_outputs_and_inputs_by_name(mixed):
    inputs = mixed_inputs()
    outputs, state = mixed(*inputs.values())
    assert outputs._fields == ("y", "end") and list(state) == ["h", "m"]
    close(outputs.y[-1], state["h"] * state["m"])
    close(outputs.end, state["h"])
    named, _ = mixed(inputs["x"], token=inputs["token"].astype(np.int32), s=inputs["s"], lengths=None, state=None)
    close(pickle.loads(pickle.dumps(named)).y, outputs.y)


def test_streaming_equals_one_call(model):
    whole, final = model(X)
    state = None
    for t in range(len(X)):
        before = state and state["h"].copy()
        y, after = model(X[t : t + 1], state=state)
        assert state is None or (state["h"] == before).all()
        close(y[0], whole[t])
        state = after
    close(state["h"], final["h"])


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0), (0, 0), (1, 1), (1, 70_000), (70_000, 1)])
def test_extreme_shapes(model, steps, batch):
    y, state = model(x := normal(steps, batch, 3), lengths=[steps] * batch)
    expected = elman(WEIGHTS, x)
    close(y, expected[0])
    close(state["h"], expected[1])


@pytest.mark.parametrize("form", [list, tuple, np.array, np.int32, np.uint8, torch.tensor])
def test_lengths_hide_the_padding(model, form):
    x, lengths = normal(4, 3, 3), [2, 0, 3]
    x[2:, 0] = x[:, 1] = np.nan
    y, state = model(x, lengths=form(lengths))
    expected = elman(WEIGHTS, x, lengths)
    close(y, expected[0])
    close(state["h"], expected[1])


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", "f4")])
    records["value"] = x
    return records["value"]


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


# Every type holds these values exactly.
EXACT = np.round(X[:, :1] * 8).repeat(2, axis=1) / 8
FORMS = {
    "fortran": np.asfortranarray,
    "backwards": lambda x: x[::-1].copy()[::-1],
    "expanded": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "unaligned": unaligned,
    "records": field_of_records,
    "big-endian": lambda x: x.astype(">f4"),
    "f64": np.float64,
    "f16": np.float16,
    "list": np.ndarray.tolist,
    "nothing masked": np.ma.masked_invalid,
    "dlpack": OnlyDLPack,
    "strided dlpack": lambda x: OnlyDLPack(np.asfortranarray(x)),
    "torch bf16": lambda x: torch.from_numpy(x).bfloat16(),
    "torch expanded": lambda x: torch.from_numpy(x)[:, :1].expand(x.shape),
    "torch negated lazily": lambda x: torch._neg_view(torch.from_numpy(-x)),
    "torch conjugated lazily": lambda x: torch.from_numpy(-1j * x).conj().imag,
    "torch sparse": lambda x: torch.from_numpy(x).to_sparse(),
    "torch with grad": lambda x: torch.from_numpy(x).requires_grad_(),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_array(model, form):
    y, state = model(FORMS[form](EXACT))
    assert type(y) is type(state["h"]) is (torch.Tensor if "torch" in form else np.ndarray)
    close(np.asarray(y), elman(WEIGHTS, EXACT)[0])


def test_reverse_first_and_last_see_only_the_current_piece():
    source = """
    cell Total { input x: [1]; state total: [1]; total' = total + x; output y = total' }
    cell C { input x: [1]; layer back = reverse Total; output y = back(x); output ends = concat(first(x), last(x)) }
    """
    model, x = rnnc.compile(source, device="reference"), np.float32([1, 2, 4, 8]).reshape(4, 1, 1)
    (y, ends), _ = model(x[2:], state=model(x[:2])[1])
    assert y.ravel().tolist() == [3 + 8 + 4, 3 + 8] and ends.ravel().tolist() == [4, 8]


def test_weights_and_states_whose_memory_does_not_hold_their_values():
    weights = {name: torch._neg_view(torch.from_numpy(-values)) for name, values in WEIGHTS.items()}
    y, _ = rnnc.compile(ELMAN, weights, device="reference")(X, state={"h": torch._efficientzerotensor((2, 5))})
    close(y, elman(WEIGHTS, X)[0])


def test_a_dense_array_is_not_copied():
    model = rnnc.compile("cell C { input x: [1000]; output y = sum(x) }", device="cpu")

    def peak_bytes(x):
        tracemalloc.start()
        model(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    x = normal(100, 2, 1000)
    assert peak_bytes(x) < x.nbytes / 10 < peak_bytes(np.asfortranarray(x))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda m: m(), rnnc.Error, "input 'x' is missing"),
        (lambda m: m(None), TypeError, "'x' must be an array, not NoneType"),
        (lambda m: m(X, [4, 4]), TypeError, "'lengths' and 'state' go by keyword"),
        (lambda m: m(X, x=X), rnnc.Error, "given twice"),
        (lambda m: m(X, length=[4, 4]), rnnc.Error, "did you mean 'lengths'"),
        (lambda m: m(X[0]), rnnc.Error, r"has shape \[2, 3\].*axis of length 1"),
        (lambda m: m(X[0, 0]), rnnc.Error, r"has shape \[3\]"),
        (lambda m: m(X[..., :2]), rnnc.Error, r"has shape \[4, 2, 2\]"),
        (lambda m: m(X.reshape(4, 2, 3, 1, 1, 1, 1, 1, 1)), rnnc.Error, "9 axes"),
        (lambda m: m(X.astype(np.int32)), rnnc.Error, "holds integers, but must hold floats"),
        (lambda m: m(X.astype(np.complex64)), rnnc.Error, "holds complex64"),
        (lambda m: m(np.ma.masked_less(X, 0)), rnnc.Error, "'x' has masked elements"),
        (lambda m: m(X > 0), rnnc.Error, "holds bool"),
        (lambda m: m([[[1.0]], []]), rnnc.Error, "cannot be read as an array"),
        (lambda m: m(torch.empty(4, 2, 3, device="meta")), rnnc.Error, "meta tensor"),
        (lambda m: m(X, lengths=[4, 5]), rnnc.Error, r"lengths\[1\] is 5"),
        (lambda m: m(X, lengths=[-1, 4]), rnnc.Error, r"lengths\[0\] is -1"),
        (lambda m: m(X, lengths=[4]), rnnc.Error, r"'lengths' has shape \[1\]"),
        (lambda m: m(X, lengths=[4.0, 4.0]), rnnc.Error, "must hold integers"),
        (lambda m: m(X, state=normal(2, 5)), TypeError, "must be a dict"),
        (lambda m: m(X, state={"c": normal(2, 5)}), rnnc.Error, "named 'c'"),
        (lambda m: m(X, state={"h": normal(3, 5)}), rnnc.Error, r"state 'h' has shape \[3, 5\]"),
        (lambda m: m(X, state={"h": normal(1, 2, 5)}), rnnc.Error, "reshape it"),
    ],
)
def test_bad_call(model, call, kind, message):
    with pytest.raises(kind, match=message):
        call(model)
    close(model(X)[0], elman(WEIGHTS, X)[0])


def test_a_bad_token_counts_only_inside_a_sequence(mixed):
    inputs = mixed_inputs()
    inputs["token"][3, 1] = 7
    assert np.isfinite(mixed(**inputs, lengths=[4, 3, 4])[0].y).all()
    with pytest.raises(rnnc.Error, match="is 7 at step 3 of sequence 1"):
        mixed(**inputs)


def test_threads_share_a_model(wide):
    model, x, expected = wide
    with ThreadPoolExecutor(4) as pool:
        for steps, (y, _) in enumerate(pool.map(model, [x[:steps] for steps in range(40)])):
            close(y, expected[:steps])


@pytest.mark.parametrize("work", ["compile", "run"])
def test_the_gil_is_released(wide, work):
    model, x, _ = wide
    gate, witnessed = threading.Lock(), []
    gate.acquire()
    witness = threading.Thread(target=lambda: witnessed.append(gate.acquire()))
    interval = sys.getswitchinterval()
    # The witness can then run only when this thread lets go of the GIL itself.
    sys.setswitchinterval(1000)
    try:
        witness.start()
        gate.release()
        for _ in range(200):
            if witnessed:
                break
            if work == "run":
                model(x)
            else:
                rnnc._core.compile("", ELMAN.encode(), cell="", sizes={}, device="reference")
        assert witnessed
    finally:
        sys.setswitchinterval(interval)
        witness.join()


def test_fork_after_use_and_during_a_compile(wide):
    model, x, expected = wide
    model(x)

    def child():
        close(model(x)[0], expected)
        close(rnnc.compile(ELMAN, WEIGHTS, device="cpu")(X)[0], elman(WEIGHTS, X)[0])

    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(rnnc.compile, ELMAN, elman_weights(3, 11), device="cpu"), pool.submit(model, x)]
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(120)
        assert process.exitcode == 0
        for other in others:
            other.result()


def test_a_pickled_model_keeps_its_weights_and_options_and_needs_no_file(tmp_path):
    path, weights, x = tmp_path / "cell.rnn", elman_weights(), normal(4, 2, 3)
    path.write_text(ELMAN.replace("h' = ", "const gain = 1; h' = gain * "))
    model = rnnc.compile(path, weights, device="cpu", precision="bf16", gain=0.5)
    path.unlink()
    weights["W"][:] = 0
    restored = pickle.loads(pickle.dumps(model))
    assert repr(restored) == repr(model)
    np.testing.assert_array_equal(restored(x)[0], model(x)[0])
