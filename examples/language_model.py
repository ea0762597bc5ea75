"""Scores a text with a published Mamba or Mamba-2 language model, and continues it.

The models are mamba_lm.rnn and mamba2_lm.rnn. transformers only reads the checkpoint's settings and its tokenizer.
"""

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import cached_file

import rnnc
from harness import positive

SIZES = {"V": "vocab_size", "L": "num_hidden_layers", "M": "hidden_size", "N": "state_size", "K": "conv_kernel"}
SIZES_OF = {
    "mamba": SIZES | {"E": "intermediate_size", "R": "time_step_rank"},
    "mamba2": SIZES | {"H": "num_heads", "P": "head_dim", "G": "n_groups"},
}
AS_WRITTEN = {"use_bias": False, "use_conv_bias": True, "hidden_act": "silu"}
LARGEST_FLOAT = 3e38


def sizes_and_consts(config: Any) -> dict[str, float]:
    if config.model_type not in SIZES_OF:
        raise ValueError(f"the checkpoint is a {config.model_type}, not a {' or '.join(SIZES_OF)}")
    for setting, value in AS_WRITTEN.items():
        if getattr(config, setting) != value:
            raise ValueError(f"the checkpoint has {setting} = {getattr(config, setting)}, but the cell has {value}")
    numbers = {size: getattr(config, setting) for size, setting in SIZES_OF[config.model_type].items()}
    numbers["backbone.eps"] = config.layer_norm_epsilon
    if config.model_type == "mamba2":
        for layer in range(config.num_hidden_layers):
            for const, limit in zip(("least_dt", "most_dt"), config.time_step_limit, strict=True):
                numbers[f"backbone.layers.{layer}.mixer.{const}"] = min(limit, LARGEST_FLOAT)
    return numbers


def read_weights(checkpoint: str, ties_embeddings: bool) -> dict[str, torch.Tensor]:
    """From one file, or from the shards that an index names. The hub's files are downloaded once."""
    try:
        files = [cached_file(checkpoint, "model.safetensors")]
    except OSError as error:
        try:
            index = Path(cached_file(checkpoint, "model.safetensors.index.json"))
        except OSError:
            raise error from None
        files = [cached_file(checkpoint, name) for name in set(json.loads(index.read_bytes())["weight_map"].values())]
    # Some checkpoints have the name that the authors' own code gives the table.
    weights = {
        name.replace("backbone.embedding.", "backbone.embeddings."): value
        for file in files
        for name, value in load_file(file).items()
    }
    if ties_embeddings and "backbone.embeddings.weight" in weights:
        weights.setdefault("lm_head.weight", weights["backbone.embeddings.weight"])
    return weights


class LanguageModel:
    """`checkpoint` is a folder or a name on the Hugging Face hub, and `options` are those of `rnnc.compile`."""

    def __init__(self, checkpoint: str, chunk: int | None = None, **options: Any) -> None:
        self.config = AutoConfig.from_pretrained(checkpoint, trust_remote_code=False)
        sizes, source = sizes_and_consts(self.config), Path(__file__).with_name(f"{self.config.model_type}_lm.rnn")
        weights = read_weights(checkpoint, self.config.tie_word_embeddings)
        self._reader = rnnc.compile(source, weights, sizes, cell="Reader", chunk=chunk, **options)
        self._writer = rnnc.compile(source, weights, sizes, cell="Writer", **options)

    def read(self, tokens: list[int]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The logits by which each token but the first was foretold, and the states from which to `write`."""
        column = np.array(tokens)[:, None]
        logits, state = self._reader(column[:-1])
        return logits[:, 0], {**state, "token": column[-1]}

    def write(self, state: dict[str, np.ndarray], count: int, temperature: float = 0, seed: int = 0) -> list[int]:
        """All in one call, and then cut after the first token that ends a text."""
        noise = np.zeros((count, 1, self.config.vocab_size), np.float32)
        if temperature:
            noise[...] = np.random.default_rng(seed).gumbel(0, temperature, noise.shape)
        written = self._writer(noise, state=state)[0][:, 0]
        ends = np.flatnonzero(np.isin(written, self.config.eos_token_id))
        return [int(token) for token in written[: ends[0] + 1 if len(ends) else None]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("text", help="what to score and continue")
    parser.add_argument("--tokens", type=positive, default=50, help="the most to write (default: 50)")
    parser.add_argument("--temperature", type=float, default=0, help="0, the default, takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0, help="of the draws")
    parser.add_argument("--chunk", type=positive, help="read Mamba-2's text in chunks of this many tokens")
    parser.add_argument("--device", default="auto", help="cpu or cuda (default: a GPU if there is one)")
    parser.add_argument("--precision", default="f32", help="of the products: f32, tf32, bf16, f16 or int8")
    parser.add_argument("--threads", type=positive, help="on the CPU (default: all)")
    args = parser.parse_args()
    if not 0 <= args.temperature < math.inf:
        parser.error("the temperature must be finite, and not negative")
    try:
        model = LanguageModel(
            args.checkpoint, args.chunk, device=args.device, precision=args.precision, threads=args.threads
        )
        tokenizer = AutoTokenizer.from_pretrained(args.checkpoint, trust_remote_code=False)
        if not (tokens := tokenizer.encode(args.text)):
            raise ValueError("the checkpoint's tokenizer makes no token of this text")
        logits, state = model.read(tokens)
        written = model.write(state, args.tokens, args.temperature, args.seed)
    except (OSError, ValueError, SafetensorError, rnnc.Error) as error:
        sys.exit(f"{args.checkpoint}: {error}")
    if tokens[1:]:
        loss = torch.nn.functional.cross_entropy(torch.as_tensor(logits), torch.tensor(tokens[1:]))
        print(f"{len(tokens)} tokens: {loss:.4f} nats for each after the first, a perplexity of {loss.exp():.2f}")
    print(tokenizer.decode(tokens + written, skip_special_tokens=True))


if __name__ == "__main__":
    main()
