"""Writes the case voice_activity from seeded tensors, by PyTorch in f64. It uses nothing of rnnc."""

from pathlib import Path

import torch
from safetensors.torch import save_file

STEPS, HIDDEN = 70, 32

torch.manual_seed(0)
# Drawn in f32, so that the files hold the very values that are evaluated.
model = torch.nn.ModuleDict({"lstm": torch.nn.LSTMCell(HIDDEN, HIDDEN), "head": torch.nn.Linear(HIDDEN, 1)}).double()
features = torch.randn(STEPS, 1, HIDDEN).double().requires_grad_()

state, outputs = None, []
for frame in features:
    state = model["lstm"](frame, state)
    outputs.append(model["head"](state[0].relu()).sigmoid())
results = {"speech": torch.stack(outputs), "lstm.h": state[0], "lstm.c": state[1]}
output_grads = {name: torch.randn(result.shape).double() for name, result in results.items()}
leaves = {"features": features, **dict(model.named_parameters())}
grads = torch.autograd.grad(list(results.values()), list(leaves.values()), list(output_grads.values()))

files = {
    "weights": model.state_dict(),
    "inputs": {"features": features},
    "output_grads": output_grads,
    "expected": results | {f"grad.{name}": grad for name, grad in zip(leaves, grads, strict=True)},
}
for stem, tensors in files.items():
    path = Path(__file__).with_name("voice_activity") / f"{stem}.safetensors"
    save_file({name: tensor.detach().float() for name, tensor in tensors.items()}, path)
