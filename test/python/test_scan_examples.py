"""The examples of reinforcement learning get better at their tasks within a few updates."""

import re
import sys

import pytest

import ppo
import world_model

pytestmark = pytest.mark.filterwarnings("error::rnnc.torch.SlowPathWarning")


def test_ppo_remembers_the_sign(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ppo", "--updates", "12", "--longest", "4"])
    ppo.main()
    first, *_, last = map(int, re.findall(r"(\d+)%", capsys.readouterr().out))
    assert first < 60 and last > 90


def test_the_actor_learns_in_the_world_model(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["world_model", "--rounds", "2"])
    world_model.main()
    first, _, last = map(float, re.findall(r"end (\S+) from", capsys.readouterr().out))
    assert last < first / 3
