"""A PyTorch model that draws its own inputs and exports itself."""

import torch
from torch import nn


class Net(nn.Module):
    """`inputs` maps each name to its axes: T, B, or a size. Tokens and lengths are known by their names."""

    def __init__(self, forward, inputs, **layers):
        super().__init__()
        self.step, self.inputs = forward, inputs
        for name, layer in layers.items():
            setattr(self, name, layer)
            if isinstance(layer, nn.LayerNorm | nn.BatchNorm1d):  # Their ones and zeros would hide a mistake.
                for tensor in layer.state_dict().values():
                    tensor.copy_(torch.rand(tensor.shape) + 0.5)
        self.eval()

    def forward(self, *inputs):
        return self.step(self, *inputs)

    def draw(self, steps, batch):
        def tensor(name, axes):
            shape = [{"T": steps, "B": batch}.get(axis, axis) for axis in axes]
            if name == "lengths":
                return torch.tensor([1 + (2 * row - 3) % steps for row in range(batch)]).index_fill(
                    0, torch.tensor(batch // 2), steps
                )
            return torch.randint(11, shape) * (torch.rand(shape) < 0.8) if name == "tokens" else torch.randn(shape)

        return {name: tensor(name, axes) for name, axes in self.inputs.items()}

    def expected(self, inputs):
        outputs = self(*inputs.values())
        return {f"y{i}": y.detach().numpy() for i, y in enumerate(outputs if isinstance(outputs, tuple) else [outputs])}

    def export(self, path, example, open_axes="TB", opset=20):
        axes = {k: {i: axis for i, axis in enumerate(v) if str(axis) in open_axes} for k, v in self.inputs.items()}
        names = {"input_names": list(example), "output_names": list(self.expected(example))}
        torch.onnx.export(
            self, tuple(example.values()), path, dynamo=False, dynamic_axes=axes, opset_version=opset, **names
        )
        return path


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}
