"""`load_optimizer`, with an optimizer that never stopped as the reference."""

import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn, optim

import bundler
from tests.support.optimizers import KINDS, either_form, model, refusal, stepped, train
from tests.support.values import facts


@either_form
@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_resuming_equals_continuing(kind, steps, save, tmp_path):
    module, resumed, path = model(), model(), tmp_path / "checkpoint.pt"
    optimizer = train(module, kind(module.parameters()), steps)
    torch.save({"model": module.state_dict(), "optimizer": save(optimizer)}, path)
    train(module, optimizer, 3)
    fresh = train(resumed, kind(resumed.parameters()), 1)  # what it had must not linger
    bundler.load_weights(resumed, path)
    with warnings.catch_warnings(action="error"):
        bundler.load_optimizer(fresh, path)
    train(resumed, fresh, 3)
    assert facts(resumed.state_dict()) == facts(module.state_dict())
    assert facts(fresh.state_dict()) == facts(optimizer.state_dict())


def test_the_state_is_shared_with_neither_optimizer():
    module = model()
    first = train(module, optim.Adam(module.parameters()), 1)
    state = bundler.optimizer_state(first)
    before = facts(state)
    bundler.load_optimizer(second := optim.Adam(module.parameters()), state)
    train(module, first, 1)
    train(module, second, 1)
    assert facts(state) == before


def test_torch_reads_our_state_without_unpickling(tmp_path):
    optimizer, other = stepped(lr=np.float64(0.5)), stepped(steps=0)
    torch.save(bundler.optimizer_state(optimizer), tmp_path / "state.pt")
    other.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert other.param_groups[0]["lr"] == 0.5
    assert facts(other.state_dict()["state"]) == facts(optimizer.state_dict()["state"])
    optimizer.param_groups[0]["schedule"] = print
    with pytest.raises(bundler.Error, match=r"\['param_groups'\]\[0\]\['schedule'\]"):
        bundler.optimizer_state(optimizer)


@either_form
def test_every_other_kind_is_refused(save):
    names = "SGD Adam AdamW Adamax RAdam NAdam RMSprop Adagrad Adadelta ASGD Rprop Adafactor"
    optimizers = [stepped(getattr(optim, name)) for name in names.split()]
    for source in optimizers:
        for optimizer in optimizers:
            if optimizer is source:
                bundler.load_optimizer(optimizer, save(source))
            else:
                assert "It comes from" in refusal(optimizer, save(source))


def test_a_state_from_an_older_torch_or_a_scheduler_is_the_same_kind():
    source, optimizer = stepped(optim.AdamW), stepped(optim.AdamW)
    optim.lr_scheduler.StepLR(source, 5)
    state = source.state_dict()
    for name in ("foreach", "fused", "maximize", "capturable", "decoupled_weight_decay"):
        del state["param_groups"][0][name]
    bundler.load_optimizer(optimizer, {"optimizer_states": [state]})
    assert facts(optimizer.state_dict()["state"]) == facts(state["state"])


def test_another_version_is_refused():
    state = bundler.optimizer_state(stepped())
    state["model_bundler"]["version"] = 2
    assert "version 2" in refusal(stepped(), state)


@either_form
def test_other_parameters_are_refused(save):
    state, module = save(stepped()), model()
    assert "4 parameters, and the optimizer has 2" in refusal(
        optim.Adam(module[0].parameters()), state
    )
    grouped = optim.Adam([{"params": module[index].parameters()} for index in (0, 2)])
    assert "groups of 2, 2" in refusal(grouped, state)
    assert "['params'][0] has shape [5, 3]" in refusal(stepped(width=5), state)
    assert "[5, 3]" in refusal(stepped(optim.Adafactor, 5), save(stepped(optim.Adafactor)))


def test_our_state_knows_shapes_before_the_first_step():
    state = bundler.optimizer_state(stepped(steps=0))
    assert "saved with [4, 3]" in refusal(stepped(width=5), state)


@either_form
def test_names_must_agree_but_for_wrappers(save):
    module = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False))
    state = save(train(module, optim.Adam(nn.DataParallel(module).named_parameters()), 1))
    named = list(module.named_parameters())
    assert "1.weight stands where module.0.weight" in refusal(optim.Adam(named[::-1]), state)
    bundler.load_optimizer(optimizer := optim.Adam(named), state)
    assert optimizer.param_groups[0]["param_names"] == ["0.weight", "1.weight"]


@either_form
def test_changed_hyperparameters_warn_with_both_values(save):
    state, optimizer = save(stepped(lr=0.5, betas=(0.5, 0.75))), stepped(lr=0.25)
    before = facts(optimizer.state_dict())
    with warnings.catch_warnings(action="error"), pytest.raises(bundler.BundleWarning):
        bundler.load_optimizer(optimizer, state)
    assert facts(optimizer.state_dict()) == before
    with pytest.warns(bundler.HyperparameterWarning) as caught:
        bundler.load_optimizer(optimizer, state)
    changes = [pickle.loads(pickle.dumps(warning.message)) for warning in caught]
    assert [(change.name, change.group, change.old, change.new) for change in changes] == [
        ("lr", 0, 0.25, 0.5),
        ("betas", 0, (0.9, 0.999), (0.5, 0.75)),
    ]
    assert "lr from 0.25 to 0.5" in str(changes[0])
    assert caught[0].filename == __file__
    assert optimizer.param_groups[0]["lr"] == 0.5
