"""rnnc.torch.Module as a module: its params, their names, and what it takes."""

import copy
import io
import math
import multiprocessing
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file

import rnnc.torch
from devtool.shell import RNNC
from small_cells import ELMAN, MIXED
from torch_loop import assert_close, call, check, gradients, loop, mixed_module, mixed_tensors

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")

AWKWARD = """
cell Inner { input x: [2]; layer eval = Linear(2, 2); param float: [2] = 3; output y = eval(x) + float }
cell Awkward {
  input self: [2]
  layer forward = Linear(2, 2)
  layer forward_ = Linear(2, 2)
  layer training = Inner()
  param to: [2] = 1
  param _cell: [2] = 2
  output class = training(forward_(forward(self))) * to + _cell
  output 出力 = self
}
"""


def test_params_are_drawn_as_the_source_says():
    torch.manual_seed(0)
    module = rnnc.torch.Module(
        """cell C(N) { input x: [N]
        param zeros: [N]; param ones: [N] = 1.5; param flat: [N] = uniform(0.25); param bell: [N, N] = normal(2)
        param glorot: [2*N, N]; param blocks: [4, N/4, N/4] = orthogonal; param tall: [2*N, N] = orthogonal
        output y = glorot @ (zeros + ones + flat + bell @ blocks @ x) + tall @ x }""",
        N=200,
    )
    assert module.zeros.eq(0).all() and module.ones.eq(1.5).all()
    assert -0.25 <= module.flat.min() < -0.23 and 0.23 < module.flat.max() <= 0.25
    assert module.bell.std().item() == pytest.approx(2, abs=0.05)
    assert module.glorot.abs().max().item() == pytest.approx(math.sqrt(6 / 600), rel=1e-2)
    for matrix in (*module.blocks, module.tall):
        assert_close(matrix.T @ matrix, torch.eye(matrix.shape[1]))


def test_state_dict_loads_in_the_command(tmp_path):
    module, tensors = mixed_module(), mixed_tensors()
    assert set(module.state_dict()) == {"embedding.weight", "W", "R", "b"}
    (tmp_path / "m.rnn").write_text(MIXED)
    save_file(module.state_dict(), tmp_path / "w")
    save_file(tensors, tmp_path / "i")
    subprocess.run([RNNC, "run", "m.rnn", "-w", "w", "-i", "i", "-o", "o", "--device", "cpu"], cwd=tmp_path, check=True)
    assert_close(load_file(tmp_path / "o"), call(module, tensors))


def test_names_that_a_module_needs_for_itself():
    module, other = (torch.nn.Sequential(rnnc.torch.Module(AWKWARD)) for _ in range(2))
    layers = [f"{layer}.{name}" for layer in ("forward", "forward_", "training.eval") for name in ("weight", "bias")]
    weights = module[0].state_dict()
    assert set(weights) == {*layers, "training.float", "to", "_cell"}
    assert list(module.state_dict()) == [f"0.{name}" for name in weights]

    x = torch.randn(3, 1, 2)
    expected = rnnc.compile(AWKWARD, weights, device="reference")(self=x)[0]
    assert expected._fields == ("_0", "出力")
    other = pickle.loads(pickle.dumps(copy.deepcopy(other)))
    other.load_state_dict(module.state_dict())
    assert other.eval().float().to("cpu")[0].training is False
    assert_close(other(x)[0], expected)
    assert_close(torch.func.functional_call(other, dict(module.named_parameters()), x)[0], expected)


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved_and_loaded])
def test_a_copy_has_its_own_params_and_needs_no_file(tmp_path, duplicate):
    (path := tmp_path / "cell.rnn").write_text(MIXED + ELMAN)
    module, tensors = rnnc.torch.Module(path, cell="Mixed"), mixed_tensors()
    before = call(module, tensors)
    path.unlink()
    other = duplicate(module)
    module.reset_parameters()
    assert_close(check(other, tensors), before, 0)


@pytest.mark.parametrize(("dtype", "precision"), [(torch.bfloat16, "bf16"), (torch.float16, "f16")])
def test_to_a_16_bit_type(dtype, precision):
    module = mixed_module().to(dtype)
    tensors = {name: value if name == "token" else value.to(dtype) for name, value in mixed_tensors().items()}
    results = check(module, tensors, tolerance=16 * torch.finfo(dtype).eps)
    assert {result.dtype for result in results.values()} == {dtype}
    twin = mixed_module(precision=precision).to(dtype).float()
    assert_close(call(twin, tensors)["y"].to(dtype), results["y"], 0)


def test_meta_device_and_late_initialisation():
    module = mixed_module(device="meta")
    results = call(module, {name: value.to("meta") for name, value in mixed_tensors().items()})
    assert results["y"].is_meta and results["y"].shape == (4, 3, 5)
    with pytest.raises(rnnc.Error, match="is on meta, but 'x' is on cpu"):
        call(module, mixed_tensors())
    module.to_empty(device="cpu").reset_parameters()
    check(module, mixed_tensors())


def test_the_defaults_of_torch_do_not_matter():
    module, tensors = mixed_module(), mixed_tensors()
    expected = call(module, tensors, [1, 2, 3])
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            assert_close(call(module, tensors, [1, 2, 3]), expected, 0)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0), (0, 0), (1, 1)])
def test_extreme_shapes(steps, batch):
    check(mixed_module(), mixed_tensors(steps, batch), [steps] * batch)


@pytest.mark.parametrize("form", [list, torch.tensor, lambda v: torch.tensor(v).int().repeat_interleave(2)[::2]])
def test_padding_reaches_no_result_and_no_gradient(form):
    tensors = mixed_tensors()
    with torch.no_grad():
        tensors["x"][2:, 0] = tensors["x"][:, 1] = math.nan
        tensors["token"][2:, 0], tensors["token"][:, 1] = -1, 10**9
    check(mixed_module(), tensors, form([2, 0, 3]))


def test_strided_expanded_and_unaligned_tensors():
    module, tensors = mixed_module(), mixed_tensors()
    module.R.data = module.R.data.T.contiguous().T
    tensors["x"] = tensors["x"].transpose(0, 1).contiguous().transpose(0, 1)
    tensors["s"] = tensors["s"][:1].expand(3, 5)
    tensors["token"] = tensors["token"].int().T.contiguous().T
    data = bytearray(b"\0" + tensors["h"].detach().numpy().tobytes())
    tensors["h"] = torch.frombuffer(data, dtype=torch.float32, offset=1).view(3, 5).requires_grad_()
    check(module, tensors)


def test_tensors_whose_memory_does_not_hold_their_values():
    tensors = mixed_tensors()
    tensors["x"] = tensors["x"]._neg_view()
    expected = loop(mixed_module().state_dict(), tensors | {"h": torch.zeros(3, 5)})
    assert_close(call(mixed_module(), tensors | {"h": torch._efficientzerotensor(3, 5)}), expected)
    check(mixed_module(), tensors)


def test_pieces_equal_one_call_and_stay_on_the_graph():
    module, tensors = mixed_module(), mixed_tensors()

    def in_pieces(x, s, token, lengths, state):
        first, state = module(x[:1], s, token[:1], state=state)
        second, state = module(token=token[1:], x=x[1:], s=s, state=state)
        return second._replace(y=torch.cat([first.y, second.y])), state

    check(module, tensors, run=in_pieces)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"x": torch.zeros(3, 3)}, rnnc.Error, r"'x' has shape \[3, 3\], but the model needs \[T, B, 3\]; a single"),
        ({"x": torch.zeros(4, 3, 2)}, rnnc.Error, r"'x' has shape \[4, 3, 2\]"),
        ({"x": torch.zeros(4, 3, 3).double()}, TypeError, "'x' holds torch.float64"),
        ({"x": torch.zeros(4, 3, 3).long()}, TypeError, "'x' holds torch.int64"),
        ({"x": torch.zeros(4, 3, 3).numpy()}, TypeError, "'x' must be a tensor"),
        ({"s": None}, rnnc.Error, "'s' is missing"),
        ({"s": torch.zeros(2, 5)}, rnnc.Error, r"static 's' has shape \[2, 5\]"),
        ({"token": torch.zeros(3, 4).long()}, rnnc.Error, "time is an input's first axis"),
        ({"token": torch.zeros(4, 3)}, TypeError, "must hold integers"),
        ({"token": torch.full((4, 3), 7)}, rnnc.Error, "is 7 at step 0 of sequence 0"),
        ({"z": torch.zeros(1)}, rnnc.Error, "no input or static named 'z'"),
        ({"lengths": [4, 5, 4]}, rnnc.Error, r"lengths\[1\] is 5"),
        ({"lengths": [4, 4, -1]}, rnnc.Error, r"lengths\[2\] is -1"),
        ({"lengths": [4, 4]}, rnnc.Error, r"'lengths' has shape \[2\]"),
        ({"lengths": [4, 4, 3.5]}, TypeError, "must hold integers"),
        ({"lengths": torch.ones(3, device="meta").long()}, rnnc.Error, "'lengths' is on meta"),
        ({"state": torch.zeros(3, 5)}, TypeError, "in a dict by name"),
        ({"state": {"c": torch.zeros(3, 5)}}, rnnc.Error, "no state named 'c'; it has 'h', 'm'"),
        ({"state": {"h": torch.zeros(1, 3, 5)}}, rnnc.Error, r"state 'h' has shape \[1, 3, 5\]"),
        ({"state": {"h": torch.zeros(3, 5, device="meta")}}, rnnc.Error, "state 'h' is on meta"),
    ],
)
def test_bad_call(changes, kind, message):
    with pytest.raises(kind, match=message), torch.no_grad():
        mixed_module()(**mixed_tensors(states=()) | changes)


def test_bad_module():
    with pytest.raises(rnnc.UsageError, match="no precision 'half'"):
        mixed_module(precision="half")
    with pytest.raises(rnnc.Error, match="Z"):
        mixed_module(Z=3)
    module, tensors = mixed_module(), mixed_tensors(states=())
    with pytest.raises(TypeError, match="go by keyword"):
        module(*tensors.values(), [4, 4, 4])
    with pytest.raises(TypeError, match="'x' is given twice"):
        module(tensors["x"], **tensors)
    module.W.data = module.W.data.T
    with pytest.raises(rnnc.Error, match=r"param 'W' has shape \[3, 5\].*transposed"):
        module(**tensors)


def test_threads_share_a_module():
    module = mixed_module()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda steps: check(module, mixed_tensors(steps)), range(1, 13)))


@pytest.fixture
def restore_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("restore_threads")
def test_thread_counts_and_a_fork():
    torch.manual_seed(0)
    module, x = rnnc.torch.Module(ELMAN, I=64, H=128), torch.randn(20, 32, 64)

    def step():
        y, _ = module(x)
        return gradients(y[-1, 0].sum(), dict(module.named_parameters()))

    torch.set_num_threads(1)
    expected = step()
    for threads in (5, 2):
        torch.set_num_threads(threads)
        assert_close(step(), expected)
    with torch.no_grad():
        y = module(x)[0].numpy()

    # PyTorch's own parallel ops and its autograd engine may not survive a fork, so the child uses neither.
    def child():
        torch.set_num_threads(2)  # A fork may take OpenMP back to its default, and the last bits depend on the count.
        with torch.no_grad():
            assert (module(x)[0].numpy() == y).all()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_on_a_gpu_with_a_side_stream_and_no_synchronisation():
    module, tensors, lengths = mixed_module(), mixed_tensors(), [2, 0, 4]
    leaves = dict(module.named_parameters()) | tensors
    expected = gradients(loop(dict(module.named_parameters()), tensors, lengths)["y"].sum(), leaves)
    module.cuda()
    tensors = {name: value.cuda() for name, value in tensors.items()}
    torch.cuda.synchronize()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            actual = gradients(call(module, tensors, lengths)["y"].sum(), dict(module.named_parameters()) | tensors)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_close({name: value.cpu() for name, value in actual.items()}, expected)


def test_an_input_may_be_called_state():
    module, x = rnnc.torch.Module("cell C { input state: [3]; output y = 2 * state }"), torch.ones(1, 1, 3)
    assert_close(module(state=x)[0], 2 * x)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"H": 2, "hidden": 8}, "the call sets 'hidden', which is no size of 'C'"),
        ({"H": 0}, "but the call sets 'H' to 0"),
        ({}, "hint: pass H=32, "),
        ({"H": 2, "batch_first": True}, "there is no option 'batch_first'"),
    ],
)
@pytest.mark.parametrize("make", [rnnc.torch.Module, rnnc.compile])
def test_errors_speak_of_keywords_and_not_of_flags(make, keywords, message):
    with pytest.raises((TypeError, rnnc.Error), match=message) as error:
        make("cell C(H) { input x: [H]; output y = x }", **keywords)
    assert "-D" not in str(error.value)
