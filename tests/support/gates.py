"""Small projects for `gate`: their models, their config and their git repositories."""

import json
import subprocess
from pathlib import Path

import torch
from torch import nn

import bundler
import inflaters
from tests.support.commands import run
from tests.support.models import script

BRIEFLY = {"processes": 2, "runs": 4, "warmup": 1}  # for tests that do not judge speed
SAMPLES = {"noise": inflaters.randn(1, 64), "ones": inflaters.ones(1, 64)}


class Scorer(nn.Module):
    """Each option changes one thing about the file. Only `seed` changes its answers."""

    def __init__(self, seed=0, rounds=1, padding=None):
        super().__init__()
        random = torch.Generator().manual_seed(seed)
        self.weight = nn.Parameter(torch.randn(64, 64, generator=random))
        self.padding = torch.zeros(20_000) if padding is None else padding
        self.rounds = rounds

    def forward(self, x):
        scores = x
        for _ in range(self.rounds):
            scores = x @ self.weight
        return scores


class ClampedScorer(Scorer):
    def forward(self, x):
        return (x @ self.weight).clamp(-1e9, 1e9)


def save(path, module=None, samples=SAMPLES, note=None, **options):
    named = [bundler.Sample((x,), name=name, note=note) for name, x in samples.items()]
    model = script(module or Scorer())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    bundler.save(bundler.bundle(model, named, **options) if named else model, path)
    return Path(path)


def table(kind="gate", **keys):
    lines = [f"{key.replace('_', '-')} = {json.dumps(value)}" for key, value in keys.items()]
    return "\n".join([f"[[tool.model-bundler.{kind}]]", *lines, ""])


def configure(*further, **keys):
    keys = {"path": "models/*.ptl", "against": "git:main", **BRIEFLY, **keys}
    given = {key: value for key, value in keys.items() if value is not None}
    Path("pyproject.toml").write_text("".join([table(**given), *further]))


def gate(*arguments, status):
    """Return the rows of the report by their models."""
    report = json.loads(run("gate", "--json", *arguments, status=status).stdout)
    assert report["ok"] == (status == 0)
    return {row["model"]: row for row in report["models"]}


def stopped(rows):
    """Return the kinds of reason that stopped each model."""
    return {
        name: {reason["kind"] for reason in row["reasons"] if not reason["allowed"]}
        for name, row in rows.items()
        if not row["ok"]
    }


def said(row):
    return " ".join(reason["message"] for reason in row["reasons"])


def git(*words):
    done = subprocess.run(["git", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(message="Change the models"):
    git("add", "-A")
    git("commit", "-q", "--allow-empty", "-m", message)


def isolate_git(monkeypatch, folder):
    """Keep git from the settings of whoever runs the tests, and from any enclosing repository."""
    settings = folder / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@invalid\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(folder))
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)
