"""examples/language_model.py against transformers, on small random models that transformers saves."""

import importlib
import json
import re
import shutil

import numpy as np
import pytest
import torch

from command_line import command
from devtool.shell import ROOT
from pinned_transformers import import_transformers

WORDS = [f"w{number}" for number in range(40)]
TOKENS = np.random.default_rng(0).integers(len(WORDS), size=21).tolist()
COMMON = {"vocab_size": len(WORDS), "hidden_size": 12, "num_hidden_layers": 2, "state_size": 5}
NO_SPECIAL_TOKENS = {"eos_token_id": None, "pad_token_id": None}
SETTINGS = {
    "mamba": {"time_step_rank": 3, "layer_norm_epsilon": 0.01},
    "mamba2": {"num_heads": 6, "head_dim": 4, "n_groups": 2, "conv_kernel": 3, "time_step_limit": (0.05, 0.5)},
}


@pytest.fixture(scope="module")
def example():
    import_transformers()
    return importlib.import_module("language_model")


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Mamba ties its embeddings, and Mamba-2 is stored in shards of bf16."""
    transformers, saved = import_transformers(), {}
    tokenizers = importlib.import_module("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, WORDS[0]))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    for kind, settings in SETTINGS.items():
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(kind)
        config = transformers.AutoConfig.for_model(kind, **COMMON, **NO_SPECIAL_TOKENS, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
        for param in model.parameters():
            param += 0.4 * torch.randn_like(param)
        if kind == "mamba2":
            model.bfloat16().save_pretrained(folder, max_shard_size="2KB")
        else:
            model.save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
        saved[kind] = folder, model.float()
    return saved


def greedy(model, tokens, count):
    # With a cache, Mamba-2 would not limit the time step.
    return model.generate(torch.tensor([tokens]), max_new_tokens=count, do_sample=False, use_cache=False)[0].tolist()


@pytest.mark.parametrize(("kind", "chunk"), [("mamba", None), ("mamba2", 8)])
def test_logits_and_greedy_tokens_are_those_of_transformers(kind, chunk, example, checkpoints):
    folder, theirs = checkpoints[kind]
    ours = example.LanguageModel(str(folder), chunk, device="cpu")
    logits, state = ours.read(TOKENS)
    np.testing.assert_allclose(logits, theirs(torch.tensor([TOKENS])).logits[0, :-1], atol=1e-4, rtol=0)
    written = ours.write(state, 12)
    assert TOKENS + written == greedy(theirs, TOKENS, 12)
    assert len(set(written)) > 3
    assert ours.write(ours.read(TOKENS[:1])[1], 4) == greedy(theirs, TOKENS[:1], 4)[1:]
    assert ours.write(state, 12, 2, seed=1) == ours.write(state, 12, 2, seed=1) != ours.write(state, 12, 2, seed=2)
    ours.config.eos_token_id = [written[5]]
    assert ours.write(state, 12) == written[: written.index(written[5]) + 1]


def test_every_layer_of_mamba2_has_a_chunked_form():
    notes = command("explain", ROOT / "examples/mamba2_lm.rnn", "--device", "cpu", "--chunk", "4", "-D", "G=2").stdout
    assert re.findall(r"'backbone.layers.(\d).mixer.S' is chunked", notes) == ["0", "1"]


def test_the_script_prints_the_score_and_the_text(example, checkpoints, monkeypatch, capsys):
    folder, theirs = checkpoints["mamba2"]
    text = " ".join(WORDS[token] for token in TOKENS)
    monkeypatch.setattr("sys.argv", ["", str(folder), text, "--tokens", "6", "--device", "cpu"])
    example.main()
    score, whole = capsys.readouterr().out.splitlines()
    tokens = torch.tensor([TOKENS])
    assert float(score.split()[2]) == pytest.approx(theirs(tokens, labels=tokens).loss.item(), abs=2e-4)
    assert whole.split() == [WORDS[token] for token in greedy(theirs, TOKENS, 6)]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"use_bias": True}, "has use_bias = True, but the cell has False"),
        ({"model_type": "falcon_mamba"}, "is a falcon_mamba, not a mamba or mamba2"),
        ({"state_size": 6}, "x_proj.weight"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        (None, "model.safetensors"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(change, cause, example, checkpoints, tmp_path, monkeypatch):
    folder = shutil.copytree(checkpoints["mamba"][0], tmp_path / "changed")
    if change:
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    else:
        (folder / "model.safetensors").unlink()
    monkeypatch.setattr("sys.argv", ["", str(folder), "w1 w2", "--device", "cpu"])
    with pytest.raises(SystemExit, match=cause):
        example.main()
