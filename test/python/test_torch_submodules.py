"""What is done to the layers of an rnnc.torch.Module acts as it does on torch.nn's modules, or raises."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.modules import module as registry
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.flop_counter import FlopCounterMode

import rnnc.torch
from small_cells import LAYERED
from torch_loop import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is dep", "ignore::DeprecationWarning")

AGENT = """
cell Heads(H) {
  input h: [H]
  layer actor = Linear(H, 2)
  layer critic = Linear(H, 1)
  output logits = actor(h)
  output value = critic(h)
}
cell Agent(H = 4) {
  input token: int
  layer embedding = Embedding(7, 3)
  layer core = Gru(3, H)
  layer heads = Heads(H)
  output logits, value = heads(core(embedding(token)))
}
"""
TOKENS = torch.tensor([[0, 1], [5, 6], [2, 0]])


class Twin(nn.Module):
    """AGENT in torch.nn. Like the cell's, its forward takes one call of each layer."""

    def __init__(self):
        super().__init__()
        self.embedding, self.core = nn.Embedding(7, 3), nn.GRUCell(3, 4)
        self.heads = nn.ModuleDict({"actor": nn.Linear(4, 2), "critic": nn.Linear(4, 1)})

    def forward(self, token):
        h, steps = None, []
        for x in self.embedding(token):
            steps.append(h := self.core(x, h))
        return (self.heads.actor(torch.stack(steps)), self.heads.critic(torch.stack(steps))), {"core.h": h}


@pytest.fixture
def ours():
    torch.manual_seed(0)
    return rnnc.torch.Module(AGENT)


@pytest.fixture
def theirs(ours):
    twin = Twin()
    twin.load_state_dict(ours.state_dict())
    return twin


def both_outputs(outputs, state):
    return outputs[0].square().sum() + outputs[1].sum()


def trained(module, losses=(both_outputs,) * 3, call=None):
    """The gradients of each step, and the last state_dict."""
    optimizer, history = torch.optim.SGD(module.parameters(), 0.05, momentum=0.9, weight_decay=0.1), []
    for loss in losses:
        optimizer.zero_grad()
        (loss(*module(TOKENS)) if call is None else call(loss)).backward()
        history.append({name: copy.deepcopy(param.grad) for name, param in module.named_parameters()})
        optimizer.step()
    return history, dict(module.state_dict())


def prune_twice(module):
    prune.l1_unstructured(module.core, "weight_hh", 0.3)
    prune.ln_structured(module.core, "weight_hh", 2, n=2, dim=0)


COMPUTED_WEIGHTS = {
    "prune": prune_twice,
    "spectral_norm": lambda module: nn.utils.spectral_norm(module.heads.actor, dim=0),
    "weight_norm": lambda module: nn.utils.weight_norm(module.core, "weight_ih"),
    "parametrize": lambda module: parametrizations.weight_norm(module.heads.actor),
}
REMOVERS = {
    "prune": lambda module: prune.remove(module.core, "weight_hh"),
    "spectral_norm": lambda module: nn.utils.remove_spectral_norm(module.heads.actor),
    "weight_norm": lambda module: nn.utils.remove_weight_norm(module.core, "weight_ih"),
    "parametrize": lambda module: parametrize.remove_parametrizations(module.heads.actor, "weight"),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("method", COMPUTED_WEIGHTS)
def test_computed_weights_train_as_in_torch(ours, theirs, method, compiled):
    for module in (ours, theirs):
        torch.manual_seed(1)
        COMPUTED_WEIGHTS[method](module)
    if compiled:
        torch.compiler.reset()
        ours.compile(fullgraph=True, backend="aot_eager")
    assert_close(trained(ours), trained(theirs))


@pytest.mark.parametrize("method", COMPUTED_WEIGHTS)
def test_the_hint_for_computed_weights_leads_to_the_same_model(ours, method):
    COMPUTED_WEIGHTS[method](ours)
    trained(ours)
    with pytest.raises(rnnc.Error, match=r"is not the result.* eval\(\) and then torch\.nn\.utils\.") as error:
        rnnc.compile(AGENT, ours.state_dict(), device="reference")
    assert method in str(error.value).rpartition("utils.")[2]
    expected = ours.eval()(TOKENS)
    REMOVERS[method](ours)
    assert_close(rnnc.compile(AGENT, ours.state_dict(), device="reference")(TOKENS), expected)


@pytest.mark.parametrize("kind", ["forward_pre", "forward", "full_backward_pre", "full_backward"])
@pytest.mark.parametrize("layer", ["core", "heads", "heads.critic", None])
def test_a_hook_that_would_never_run_is_refused(ours, kind, layer):
    if layer is None:
        register = getattr(registry, f"register_module_{kind}_hook")
    else:
        register = getattr(ours.get_submodule(layer), f"register_{kind}_hook")
    with register(lambda *_: None), pytest.raises(RuntimeError, match=f"hook cannot run on layer '{layer or 'emb'}"):
        ours(TOKENS)
    ours(TOKENS)


def test_hooks_on_the_module_itself_and_trackers_work(ours):
    seen = []
    ours.register_forward_hook(lambda module, inputs, results: seen.append(results))
    with FlopCounterMode(display=False):
        assert ours(TOKENS) is seen[0]


def test_a_layer_may_be_replaced_by_its_equivalent(ours, theirs):
    for module in (ours, theirs):
        torch.manual_seed(1)
        module.embedding = nn.Embedding.from_pretrained(torch.randn(7, 3))
        module.core = nn.GRUCell(3, 4)
        module.heads.actor = parametrizations.weight_norm(nn.Linear(4, 2))
    assert_close(trained(ours), trained(theirs))


class Shifted(nn.Linear):
    def forward(self, x):
        return super().forward(x) + 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m.heads, "actor", Shifted(4, 2)), r"forward of layer 'heads.actor' \(Shifted\) cannot run"),
        (lambda m: setattr(m.heads, "actor", nn.Sequential(m.heads.actor)), r"\(Sequential\) cannot run"),
        (lambda m: setattr(m.heads, "critic", nn.Identity()), r"\(Identity\) cannot run"),
        (lambda m: setattr(m.heads, "forward", lambda h: h), "forward of layer 'heads' "),
        (lambda m: setattr(m, "embedding", nn.Linear(3, 7)), r"\(Linear\) cannot run"),
        (lambda m: setattr(m, "embedding", nn.Embedding(7, 3, padding_idx=0)), "has padding_idx=0"),
        (lambda m: setattr(m, "embedding", nn.Embedding(7, 3, max_norm=1)), "has max_norm=1"),
    ],
)
def test_a_layer_that_would_compute_something_else_is_refused(ours, change, message):
    change(ours)
    with pytest.raises(RuntimeError, match=message):
        ours(TOKENS)


def test_a_cell_of_the_users_is_not_taken_for_the_library_cell_of_its_name():
    module = rnnc.torch.Module(
        """cell Linear { input x: [2]; param weight: [2, 2]; param bias: [2]; output y = relu(weight @ x + bias) }
        cell Net { input x: [2]; layer head = Linear; output y = head(x) }"""
    )
    module.head = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="forward of layer 'head'"):
        module(torch.zeros(1, 1, 2))


@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_outside_the_loss_has_no_gradient_and_stays_put(ours, theirs, compiled):
    losses = (both_outputs, lambda outputs, _: outputs[0].sum(), lambda _, state: state["core.h"].sum())
    torch.compiler.reset()
    call = torch.compile(lambda loss: loss(*ours(TOKENS)), fullgraph=True, backend="aot_eager") if compiled else None
    history, weights = trained(ours, losses, call)
    assert [sum(gradient is None for gradient in step.values()) for step in history] == [0, 2, 4]
    assert_close((history, weights), trained(theirs, losses))


def test_layers_can_be_called_as_torchs_are(ours, theirs):
    for module in (ours, theirs):
        prune.l1_unstructured(module.heads.actor, "weight", 0.3)
        module.heads.actor.weight_orig.data.mul_(2)
    x, h = torch.randn(2, 3), torch.randn(2, 4)

    def results(module, heads):
        found = [module.embedding(TOKENS), module.core(x, h), module.core(x[0]), module.heads.critic(h), *heads(h[0])]
        return found, torch.autograd.grad(sum(y.sin().sum() for y in found), list(module.parameters()))

    assert_close(results(ours, ours.heads), results(theirs, lambda h: (theirs.heads.actor(h), theirs.heads.critic(h))))
    with pytest.raises(rnnc.Error, match=r"'h' has shape \[2, 3\], but must end in \[4\]"):
        ours.heads(x)


@torch.no_grad()
def test_layers_with_modifiers_consts_and_states_make_up_their_module():
    module = copy.deepcopy(rnnc.torch.Module(LAYERED, sizes={"blocks.1.gain": 0.25}))
    x, state = torch.randn(5, 2, 3, 4), torch.randn(2, 3, 4)
    outputs, final = module(x, lengths=[5, 3], state={"bands.h": state})
    z, bands = module.bands(module.across(x), lengths=[5, 3], state={"h": state})
    y, block = module.blocks[1](module.blocks[0](z.sum(2))[0], lengths=[5, 3])
    assert_close((z, y, bands["h"], block["taps.past"]), (*outputs, final["bands.h"], final["blocks.1.taps.past"]))


def test_a_layer_of_statics_and_one_that_reads_the_last_step():
    module = rnnc.torch.Module(
        """cell Scale { static s: [2]; param g: [2] = 3; output y = g * s }
        cell Pool { input x: [2]; param g: [2] = 2; output y = g * last(x) }
        cell Net { input x: [2]; static s: [2]; layer a = Scale; layer b = Pool; output y = a(s) + b(x) }"""
    )
    x = torch.randn(4, 3, 2)
    assert_close((module.a(x), module.b(x)), (3 * x, (2 * x[-1], {})))
