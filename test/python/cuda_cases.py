"""The package on a GPU, with the driver's own memory and streams. test_package_cuda.py runs this file.

CUDA PyTorch cannot run on the simulator, so these test _core.RawProgram, the layer below rnnc.torch.
"""

import ctypes
import gc
from ctypes import byref, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest

import rnnc
from rnnc import _core
from rnnc.signature import signature_of
from small_cells import (
    ELMAN,
    MIXED,
    SAMPLER,
    assert_results,
    elman,
    elman_weights,
    mixed_inputs,
    mixed_weights,
    normal,
    sampler,
    sampler_inputs,
    sampler_weights,
)

DRIVER = ctypes.CDLL("libcuda.so.1")
NON_BLOCKING = 1
STEPS, BATCH = 4, 3


def cuda(function, *arguments):
    assert getattr(DRIVER, function)(*arguments) == 0, function


@pytest.fixture(scope="module", autouse=True)
def context():
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context := c_void_p()), 0)
    cuda("cuCtxSetCurrent", context)


class Host:
    device, stream = "reference", 0

    def __init__(self):
        self.arrays = {}

    def put(self, array):
        copy = np.array(array)
        self.arrays[copy.ctypes.data] = copy
        return copy.ctypes.data, copy.shape

    def empty(self, *shape):
        return self.put(np.full(shape, np.nan, np.float32))

    def get(self, tensor):
        return self.arrays[tensor[0]]


class Gpu:
    device = "cuda"

    def __init__(self):
        cuda("cuStreamCreate", byref(stream := c_void_p()), NON_BLOCKING)
        self.stream = stream.value

    def empty(self, *shape, itemsize=4):
        cuda("cuMemAlloc_v2", byref(address := c_uint64()), c_size_t(max(1, itemsize * int(np.prod(shape)))))
        return address.value, shape

    def put(self, array):
        tensor = self.empty(*array.shape, itemsize=array.itemsize)
        cuda("cuMemcpyHtoD_v2", c_uint64(tensor[0]), c_void_p(array.ctypes.data), c_size_t(array.nbytes))
        cuda("cuStreamSynchronize", None)
        return tensor

    def fetch(self, tensor, dtype=np.float32):
        array, stream = np.zeros(tensor[1], dtype), c_void_p(self.stream)
        cuda("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), c_uint64(tensor[0]), c_size_t(array.nbytes), stream)
        return array

    def get(self, tensor, dtype=np.float32):
        """Waits for its own stream alone, so that work which went to another shows."""
        array = self.fetch(tensor, dtype)
        cuda("cuStreamSynchronize", c_void_p(self.stream))
        return array


class Step:
    """A training step of MIXED, as rnnc.torch makes it, with only the state `h` given."""

    def __init__(self, memory, frozen=("m",), unused=(), **options):
        self.memory, self.frozen, self.unused = memory, frozen, unused
        options |= {"device": memory.device, "grad": True, "frozen": frozen, "unused": unused}
        self.program = _core.RawProgram(_core.compile("", MIXED.encode(), cell="", sizes={}, **options))
        self.signature = signature_of(_core.compile("", MIXED.encode(), cell="", sizes={}, device="reference"))

    def run(self, lengths, **changes):
        """Queues both calls, and returns the places of the results and the gradients by name."""
        memory, program, signature = self.memory, self.program, self.signature
        arrays = mixed_weights() | mixed_inputs(STEPS, BATCH) | {"h": normal(BATCH, 5)} | changes
        specs = signature.params + signature.inputs + signature.states
        arguments = [memory.put(arrays[spec.name]) if spec.name in arrays else None for spec in specs]
        shapes = {"y": (STEPS, BATCH, 5), "end": (BATCH, 5), "h": (BATCH, 5), "m": (BATCH, 5)}
        results = {name: memory.empty(*shape) for name, shape in shapes.items()}
        seeds = [None if name in self.unused else memory.put(normal(*shape, seed=9)) for name, shape in shapes.items()]
        wanted = [spec.name for spec in specs if spec.name not in self.frozen and not spec.is_token]
        gradients = {f"grad:{name}": memory.empty(*arrays[name].shape) for name in wanted}
        per_row, per_sequence, padding = program.saved_floats
        over_time = sum(floats * -(-STEPS // period) for period, floats in per_row.items())
        saved, lengths = memory.empty((over_time + per_sequence) * BATCH + padding), memory.put(lengths)

        def call(backward):
            workspace = memory.empty(program.workspace_bytes(backward, STEPS, BATCH, 1) // 4 + 1)[0] + 4
            return _core.RawCall(STEPS, BATCH, lengths, saved[0], workspace, 1, memory.stream)

        calls = call(False), call(True)
        program.forward(calls[0], arguments, [address for address, _ in results.values()])
        program.backward(calls[1], arguments, seeds, [gradients.get(f"grad:{spec.name}") for spec in specs])
        return results | gradients


def is_simulated():
    cuda("cuDeviceGetName", name := ctypes.create_string_buffer(256), 255, 0)
    return b"sim" in name.value.lower()


@pytest.mark.parametrize(
    ("options", "schedule", "tolerance"),
    [
        ({}, "", 2e-5),
        ({"frozen": ("x", "W", "h", "m"), "unused": ("y", "h")}, "stepwise", 2e-5),
        ({"precision": "bf16", "unpacked": True}, "", 3e-2),
    ],
)
def test_a_training_step_on_a_stream(options, schedule, tolerance):
    host, gpu, lengths = Host(), Gpu(), np.array([4, 0, 2])
    expected = Step(host, **options).run(lengths)
    step = Step(gpu, schedule=schedule, **options)
    marker = gpu.fetch(gpu.put(np.ones(1, np.float32)))
    actual = step.run(lengths)
    # The simulator runs nothing until the host waits for it.
    assert not is_simulated() or marker[0] == 0
    for name, tensor in expected.items():
        np.testing.assert_allclose(gpu.get(actual[name]), host.get(tensor), tolerance, tolerance, err_msg=name)
    assert marker[0] == 1


def test_unpacked_weights_are_those_of_each_call():
    host, gpu, lengths = Host(), Gpu(), np.array([4, 0, 2])
    steps = Step(host), Step(gpu, unpacked=True)
    for factor in 1, -0.5:
        weights = {name: factor * value for name, value in mixed_weights().items()}
        expected, actual = (step.run(lengths, **weights) for step in steps)
        for name, tensor in expected.items():
            np.testing.assert_allclose(gpu.get(actual[name]), host.get(tensor), 2e-5, 2e-5, err_msg=name)


@pytest.mark.parametrize("fault", ["token", "length"])
def test_a_bad_integer_spoils_its_row_and_the_next_call_raises(fault):
    gpu, lengths, tokens = Gpu(), np.array([4, 4, 4]), mixed_inputs(STEPS, BATCH)["token"]
    step = Step(gpu)
    if fault == "token":
        tokens[0, 1] = 10**9
    else:
        lengths[1] = 10**9
    y = gpu.get(step.run(lengths, token=tokens)["y"])
    assert np.isnan(y[:, 1]).any() and np.isfinite(y[:, ::2]).all()
    with pytest.raises(rnnc.Error, match=r"is 1000000000.*in an earlier call"):
        step.run(np.array([4, 4, 4]))
    assert np.isfinite(gpu.get(step.run(np.array([4, 4, 4]))["y"])).all()


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", c_void_p))


class GpuArray:
    """An f32 or i64 array of another library, which notes the streams that its consumers name."""

    def __init__(self, array):
        self.address, self.shape = Gpu().put(array)
        self.dtype = (0, 64, 1, 0) if array.dtype == np.int64 else (2, 32, 1, 0)
        self.streams, self.exports = [], []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        shape = (ctypes.c_int64 * len(self.shape))(*self.shape)
        self.exports.append(managed := Managed(DLTensor(self.address, (2, 0), len(shape), self.dtype, shape)))
        make = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)
        return make(("PyCapsule_New", ctypes.pythonapi))(ctypes.addressof(managed), b"dltensor", None)


def tensor_of(array):
    """Its address, its shape and its type."""
    assert array.__dlpack_device__() == (2, 0)
    capsule = array.__dlpack__()
    pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    tensor = DLTensor.from_address(pointer(capsule, b"dltensor"))
    dtype = {(2, 32): np.float32, (0, 64): np.int64}[tuple(tensor.dtype[:2])]
    return tensor.data + tensor.byte_offset, tensor.shape[: tensor.ndim], dtype


def to_numpy(array):
    *place, dtype = tensor_of(array)
    return Gpu().get(place, dtype)


def test_token_states_are_filled_on_the_gpu_and_checked_before_the_call_overwrites_them():
    weights, inputs, lengths = sampler_weights(), sampler_inputs(STEPS, BATCH), [4, 0, 2]
    model, on_gpu = rnnc.compile(SAMPLER, weights), {name: GpuArray(values) for name, values in inputs.items()}
    outputs, state = model(**on_gpu, lengths=GpuArray(np.array(lengths)))
    results = {name: to_numpy(array) for name, array in (outputs._asdict() | state).items()}
    assert_results(results, sampler(weights, inputs, lengths))

    model(**on_gpu, state={"picks.best": GpuArray(np.array([[0, 0], [0, 10**9], [0, 0]]))})
    with pytest.raises(rnnc.Error, match=r"'picks.best' is 1000000000 in element 1 of sequence 1.*in an earlier call"):
        model(**on_gpu)


def test_a_raw_call_fills_copies_and_checks_token_states():
    gpu, weights, inputs = Gpu(), sampler_weights(), sampler_inputs(STEPS, BATCH)
    compiled = _core.compile("", SAMPLER.encode(), cell="", sizes={}, device="cuda")
    program, signature = _core.RawProgram(compiled), signature_of(compiled)
    start = {"picks.best": np.array([[0, 1], [2, 0], [1, 1]])}
    expected = sampler(weights, inputs, [STEPS] * BATCH, start)

    def run(state):
        arrays, specs = weights | inputs | state, signature.params + signature.inputs + signature.states
        arguments = [gpu.put(arrays[spec.name]) if spec.name in arrays else None for spec in specs]
        results = {
            spec: gpu.empty(*expected[spec.name].shape, itemsize=8) for spec in signature.outputs + signature.states
        }
        workspace = gpu.empty(program.workspace_bytes(False, STEPS, BATCH, 1), itemsize=1)[0]
        call = _core.RawCall(STEPS, BATCH, None, 0, workspace, 1, gpu.stream)
        program.forward(call, arguments, [address for address, _ in results.values()])
        return {spec.name: gpu.get(place, "i8" if spec.is_token else "f4") for spec, place in results.items()}

    assert_results(run(start), expected)
    run({"token": np.array([0, 0, -7])})
    with pytest.raises(rnnc.Error, match=r"'token' is -7 for sequence 2.*in an earlier call"):
        run(start)


def test_slices_carry_tokens_on_the_gpu():
    weights, inputs, lengths = sampler_weights(), sampler_inputs(48, 2), [48, 20]
    model = rnnc.compile(SAMPLER, weights, time_slices=3, decay=0)
    outputs, state = model(**inputs, lengths=lengths)
    assert_results(outputs._asdict() | state, sampler(weights, inputs, lengths, decay=0))
    assert model.slice_report.slices == 3


def test_a_model_takes_host_and_gpu_arrays():
    weights, x = elman_weights(), normal(4, 2, 3)
    expected, _ = elman(weights, x)
    model = rnnc.compile(ELMAN, weights | {"R": GpuArray(weights["R"])})
    assert model.device == "cuda"
    np.testing.assert_allclose(model(x)[0], expected, atol=2e-5)

    first, state = model(start := GpuArray(x[:3]))
    second, _ = model(GpuArray(x[3:]), state=state)
    assert 1 in start.streams
    np.testing.assert_allclose(np.concatenate([to_numpy(first), to_numpy(second)]), expected, atol=2e-5)
    with pytest.raises(rnnc.Error, match="'x' is in device memory, but the program runs on the CPU"):
        rnnc.compile(ELMAN, weights, device="reference")(start)


def free_bytes():
    cuda("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
    return free.value


@pytest.mark.parametrize("mode", [0, 1, 2], ids=["global", "thread-local", "relaxed"])
@pytest.mark.parametrize("schedule", ["", "stepwise"])
def test_results_and_models_can_be_collected_during_a_capture(mode, schedule):
    model = rnnc.compile(ELMAN, elman_weights(), schedule=schedule)
    results, stream = model(GpuArray(normal(16, 2, 3))), c_void_p(Gpu().stream)
    cuda("cuStreamBeginCapture_v2", stream, mode)
    del model, results
    gc.collect()
    cuda("cuStreamEndCapture", stream, byref(c_void_p()))


def test_work_on_another_stream_still_reads_a_result_that_was_dropped():
    weights, x, gpu = elman_weights(), normal(4, 2, 3), Gpu()
    model = rnnc.compile(ELMAN, weights)
    y, _ = model(GpuArray(x))
    copy = gpu.empty(*(source := tensor_of(y))[1])
    cuda(
        "cuMemcpyDtoDAsync_v2",
        c_uint64(copy[0]),
        c_uint64(source[0]),
        c_size_t(4 * np.prod(copy[1])),
        c_void_p(gpu.stream),
    )
    del y
    for _ in range(40):
        model(GpuArray(-x))
    np.testing.assert_allclose(gpu.get(copy), elman(weights, x)[0], atol=2e-5)


def test_dropped_results_do_not_pile_up_and_empty_cache_frees_the_rest():
    if not is_simulated():
        pytest.skip("a real driver counts free memory in large pages, and for every process")
    model, x = rnnc.compile(ELMAN, elman_weights()), GpuArray(normal(4, 2, 3))
    model(x)
    rnnc.empty_cache()
    before, taken = free_bytes(), []
    for _ in range(100):
        model(x)
        taken.append(before - free_bytes())
    assert 0 < max(taken[50:]) <= max(taken[:50])
    rnnc.empty_cache()
    assert free_bytes() == before
