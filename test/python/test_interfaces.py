"""Several axes, token results and consts, through Python, the command, model.cu and time slices."""

import json

import numpy as np
import pytest

import rnnc
from command_line import command
from small_cells import SAMPLER, assert_results, normal, sampler, sampler_inputs, sampler_weights

WEIGHTS, INPUTS, LENGTHS = sampler_weights(), sampler_inputs(7, 3), [7, 0, 4]
SCALE = """
cell Inner {
  input x: [1]
  const dt = 2
  output y = dt * x
}
cell Scale(H = 1) {
  input x: [H]
  const dt = 10
  layer l = Inner
  output y = dt + l(x)
}
"""


def results_of(call):
    outputs, state = call
    return outputs._asdict() | state


@pytest.fixture(scope="module", params=["reference", "cpu"])
def model(request):
    return rnnc.compile(SAMPLER, WEIGHTS, device=request.param)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "m.rnn").write_text(SAMPLER)
    (tmp_path / "scale.rnn").write_text(SCALE)
    np.savez(tmp_path / "w.npz", **WEIGHTS)
    np.savez(tmp_path / "i.npz", **INPUTS, lengths=LENGTHS)
    np.savez(tmp_path / "x.npz", x=np.full((1, 1, 1), 3.0))
    return tmp_path


def test_token_states_start_from_their_fill_and_padding_is_zero(model):
    assert_results(results_of(model(**INPUTS, lengths=LENGTHS)), sampler(WEIGHTS, INPUTS, LENGTHS))


def test_a_stream_carries_tokens_from_call_to_call(model):
    state = start = {"token": np.array([0, 4, 1], "i4"), "picks.best": [[0, 1], [2, 0], [1, 1]]}
    samples = []
    for piece in (slice(0, 1), slice(1, 1), slice(1, 7)):
        outputs, state = model(**{name: values[piece] for name, values in INPUTS.items()}, state=state)
        samples.append(outputs.sample)
    expected = sampler(WEIGHTS, INPUTS, [7] * 3, start)
    assert_results(state | {"sample": np.concatenate(samples)}, {name: expected[name] for name in (*state, "sample")})


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"token": [0, 5, 0]}, "initial state 'token' is 5 for sequence 1, but a token must be from 0 to 4"),
        ({"token": [0, 0, -1]}, "is -1 for sequence 2"),
        ({"picks.best": [[0, 0], [0, 0], [0, 3]]}, "'picks.best' is 3 in element 1 of sequence 2"),
        ({"token": np.zeros(3)}, "initial state 'token' holds floats, but must hold integers"),
        ({"S": np.zeros((3, 6))}, r"has shape \[3, 6\], but the model needs \[B, 2, 3\]"),
    ],
)
def test_a_bad_state_is_refused(model, state, message):
    with pytest.raises(rnnc.Error, match=message):
        model(**INPUTS, state=state)


def test_tensors_have_up_to_six_axes():
    shape = (2, 1, 3, 1, 2, 2)
    axes = list(shape)
    source = f"cell M {{\ninput x: {axes}\nstatic s: {axes}\nparam p: {axes}\nstate h: {axes}\n"
    source += "h' = h + x * p + s\noutput y = h'\n}"
    x, s, p = normal(3, 2, *shape), normal(2, *shape, seed=1), normal(*shape, seed=2)
    y, state = rnnc.compile(source, {"p": p}, device="cpu")(x, s)
    expected = np.cumsum(x * p + s, axis=0)
    assert_results({"y": y, "h": state["h"]}, {"y": expected, "h": expected[-1]})


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [({}, 16), ({"dt": 0.25}, 6.25), ({"dt": 0}, 6), ({"dt": -1, "l.dt": -0.5}, -2.5), ({"l.dt": 1, "H": 1}, 13)],
)
def test_consts_are_replaced(folder, numbers, expected):
    x = np.full((1, 1, 1), 3.0)
    assert rnnc.compile(SCALE, device="reference", **numbers)(x)[0] == expected
    assert rnnc.compile(SCALE, sizes=numbers, device="reference")(x)[0] == expected
    defines = [f"-D{name}={value}" for name, value in numbers.items()]
    command("run", "scale.rnn", "--device", "reference", "-i", "x.npz", "-o", "o.npz", *defines, cwd=folder)
    assert np.load(folder / "o.npz")["y"] == expected


@pytest.mark.parametrize(
    ("defines", "status", "message"),
    [
        ("-Ddt=nan", 2, "-D dt takes a finite number, not 'nan'"),
        ("-Ddt=1 -Ddt=1.5", 2, "-D dt is given as both 1 and 1.5"),
        ("-DH=0", 1, "a size must be from 1"),
        ("-DH=1.5", 1, "the size 'H' must be a whole number"),
        ("-Dl.td=0.5", 1, "'l.td', which is no size or const"),
    ],
)
def test_a_bad_define_is_refused(folder, defines, status, message):
    assert message in command("scale.rnn", "--emit", "rnn", *defines.split(), status=status, cwd=folder).stderr


def test_a_fraction_for_a_size_is_named_even_if_the_size_has_no_default():
    with pytest.raises(rnnc.Error, match="the size 'H' must be a whole number"):
        rnnc.compile(SCALE.replace("H = 1", "H"), device="reference", H=2.5)


def test_the_command_writes_tokens_and_gives_them_no_gradient(folder):
    line = ["run", "m.rnn", "--device", "cpu", "-Ddecay=0.75", "-w", "w.npz", "-i", "i.npz", "-o", "o.npz"]
    np.savez(folder / "g.npz", logits=np.ones((7, 3, 5)))
    command(*line, "--output-grads", "g.npz", cwd=folder)
    found, expected = dict(np.load(folder / "o.npz")), sampler(WEIGHTS, INPUTS, LENGTHS, decay=0.75)
    assert_results({name: found[name] for name in expected}, expected)
    assert found.keys() - expected.keys() == {f"grad.{name}" for name in WEIGHTS | INPUTS}

    np.savez(folder / "g.npz", sample=np.ones((7, 3)))
    refusal = command(*line, "--output-grads", "g.npz", status=1, cwd=folder).stderr
    assert "a gradient is given for output 'sample', but an int has none" in refusal


def test_bench_and_tune_draw_every_tensor(folder):
    shape = ["m.rnn", "--device", "cpu", "--steps", 4, "--batch", 2]
    report = json.loads(command("bench", *shape, "--grad", "--repeats", 1, "--json", cwd=folder).stdout)
    assert report["grad"] and report["tape_bytes"] > 0
    assert json.loads(command("tune", *shape, "--budget", 0.05, cwd=folder).stdout)["cell"] == "Sampler"


def test_a_plan_holds_the_tensors_and_refuses_those_that_cannot_be(folder):
    command("m.rnn", "--grad", "-o", "m.cu", cwd=folder)
    text = command("explain", "m.cu", "--steps", 7, "--batch", 3, cwd=folder).stdout
    for line in (
        "scores: [7, 3, 2, 3]\n",
        "token: [3] of int",
        "picks.best: [3, 2] of int",
        "picked: [7, 3, 2] of int",
    ):
        assert line in text
    for define in ("-Ddecay=1", "-Ddecay=0.5"):
        assert "compiled in" in command("explain", "m.cu", define, status=2, cwd=folder).stderr

    source = (folder / "m.cu").read_text()
    for old, new in [
        ('"token_limit": 5, "fill": 3.0', '"token_limit": 5, "fill": 5.0'),
        ('"token_limit": 5, "fill": 3.0', '"token_limit": 5, "fill": 0.5'),
        ('"token_limit": 0', '"token_limit": 1'),
        ('"shape": [2, 3]', '"shape": [1, 1, 1, 1, 1, 2, 3]'),
        ('"shape": [2, 3], "per_step": true', '"shape": [2, 3], "per_step": true, "token_limit": 0'),
    ]:
        assert old in source
        (folder / "bad.cu").write_text(source.replace(old, new))
        assert "does not suit its role" in command("explain", "bad.cu", status=1, cwd=folder).stderr


def test_guessed_slices_compare_and_return_tokens():
    inputs, lengths = sampler_inputs(1600, 2), [1600, 700]
    sliced = rnnc.compile(SAMPLER, WEIGHTS, device="cpu", time_slices=4, decay=0.125)
    assert_results(results_of(sliced(**inputs, lengths=lengths)), sampler(WEIGHTS, inputs, lengths, decay=0.125))
    assert (sliced.slice_report.slices, sliced.slice_report.exact) == (4, False)


def test_slices_never_meet_on_different_tokens():
    source = "cell M {\ninput x: [1]\nparam next: [3, 3]\nstate t: int = 1\nt' = argmax(next[t] + x)\noutput y = t'\n}"
    sliced = rnnc.compile(source, {"next": np.roll(np.eye(3), 1, axis=1)}, device="cpu", time_slices=4)
    y, _ = sliced(np.zeros((128, 1, 1)))
    assert (y[:, 0] == np.arange(2, 130) % 3).all()


def test_exact_slices_pass_matrices_and_tokens_between_their_stages():
    source = """
    cell M {
      input x: [2, 3]
      param table: [3, 2, 3]
      state before: int = 2
      state S: [2, 3] = 1
      output now = argmax(x[0])
      before' = now
      S' = sigmoid(x) * S + table[before] * table[now]
      output y = S'
      output ending = argmax(last(S')[1])
    }"""
    weights, x, lengths = {"table": normal(3, 2, 3)}, normal(40, 3, 2, 3, seed=1), [40, 0, 17]
    sliced, serial = (rnnc.compile(source, weights, device=device, time_slices=4) for device in ("cpu", "reference"))
    assert_results(results_of(sliced(x, lengths=lengths)), results_of(serial(x, lengths=lengths)))
    assert (sliced.slice_report.slices, sliced.slice_report.exact) == (4, True)
