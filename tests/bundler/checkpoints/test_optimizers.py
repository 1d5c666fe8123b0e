"""`load_optimizer`, with an optimizer that never stopped as the reference."""

import copy
import functools
import pickle
import warnings

import numpy as np
import pytest
import torch
from torch import nn, optim

import bundler
from tests.support.values import facts

KINDS = {
    "SGD": functools.partial(optim.SGD, lr=0.1),
    "momentum": functools.partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True),
    "Adam": optim.Adam,
    "amsgrad": functools.partial(optim.Adam, amsgrad=True, weight_decay=0.1),
    "AdamW": optim.AdamW,
    "RMSprop": optim.RMSprop,
    "Adafactor": optim.Adafactor,
    "LBFGS": functools.partial(optim.LBFGS, lr=0.01, max_iter=2),
}
either_form = pytest.mark.parametrize(
    "save", [bundler.optimizer_state, optim.Optimizer.state_dict], ids=["ours", "torch's"]
)


def model(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.Tanh(), nn.Linear(width, 1))


def train(module, optimizer, steps):
    def loss():
        optimizer.zero_grad()
        value = (module(torch.eye(3)) - 1).square().mean()
        value.backward()
        return value

    for _ in range(steps):
        optimizer.step(loss)
    return optimizer


def stepped(kind=optim.Adam, width=4, steps=2, **settings):
    module = model(width)
    return train(module, kind(module.parameters(), **settings), steps)


def refusal(optimizer, state):
    """The message, once the optimizer is seen to be as it was."""
    before = facts(optimizer.state_dict())
    with pytest.raises(bundler.Error) as caught:
        bundler.load_optimizer(optimizer, state)
    assert facts(optimizer.state_dict()) == before
    return str(caught.value)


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


@either_form
@pytest.mark.parametrize(
    ("entry", "bad", "told"),
    [
        ("exp_avg", torch.nan, "4 NaN values"),
        ("exp_avg_sq", torch.inf, "4 infinite values"),
        ("step", torch.nan, "NaN"),
    ],
)
def test_a_state_that_diverged_is_refused(entry, bad, told, save):
    state = save(stepped())
    state["state"][1][entry].fill_(bad)
    assert f"{entry} of param_groups[0]['params'][1] has {told}" in refusal(stepped(), state)


def test_nan_is_found_in_settings_and_histories():
    state = stepped().state_dict()
    state["param_groups"][0]["lr"] = torch.nan
    assert "['lr'] is NaN" in refusal(stepped(), state)
    state = stepped(KINDS["LBFGS"]).state_dict()
    state["state"][0]["old_dirs"].append(torch.tensor([torch.nan]))
    assert "old_dirs" in refusal(stepped(KINDS["LBFGS"]), state)


def test_infinities_that_are_no_moments_load():
    state, optimizer = stepped().state_dict(), stepped()
    state["param_groups"][0]["max_norm"] = torch.inf
    state["state"][0]["best"] = torch.tensor(torch.inf)
    bundler.load_optimizer(optimizer, state)
    assert optimizer.param_groups[0]["max_norm"] == torch.inf
    assert facts(optimizer.state_dict()["state"]) == facts(state["state"])


def test_moments_must_fit_the_parameters_dtype():
    state = stepped().state_dict()
    state["state"][0]["exp_avg_sq"].fill_(1e6)
    assert "overflows torch.float16" in refusal(optim.Adam(model().half().parameters()), state)


def test_moments_that_are_part_of_a_graph_load():
    state, optimizer = stepped().state_dict(), stepped()
    state["state"][0]["exp_avg"] = torch.ones(4, 3, requires_grad=True) * 2
    bundler.load_optimizer(optimizer, state)
    assert torch.equal(optimizer.state_dict()["state"][0]["exp_avg"], torch.full((4, 3), 2.0))


def test_hooks_may_adapt_the_state_or_fail():
    def first_layer(optimizer, state):
        state["param_groups"][0]["params"] = [0, 1]
        state["state"] = {key: state["state"][key] for key in (0, 1)}

    state, optimizer = stepped().state_dict(), optim.Adam(model()[0].parameters())
    before = copy.deepcopy(state)
    optimizer.register_load_state_dict_pre_hook(first_layer)
    assert "[4, 3]" in refusal(optimizer, stepped(width=5).state_dict())
    with optimizer.register_load_state_dict_post_hook(lambda _: 1 / 0):
        assert "ZeroDivisionError" in refusal(optimizer, state)
    bundler.load_optimizer(optimizer, state)
    assert facts(optimizer.state_dict()["state"][1]) == facts(state["state"][1])
    assert facts(state) == facts(before)


def test_what_is_no_optimizer_state_is_named(tmp_path):
    optimizer = stepped()
    state = optimizer.state_dict()
    assert "no param_groups" in refusal(optimizer, model().state_dict())
    assert "from NoneType" in refusal(optimizer, None)
    assert "no such file" in refusal(optimizer, tmp_path / "absent.pt")
    assert "2 optimizers" in refusal(optimizer, {"optimizer_states": [state, state]})
    for damage in ({"state": None}, {"param_groups": [{}]}, {"model_bundler": {"version": 1}}):
        assert "not laid out" in refusal(optimizer, state | damage)
    with pytest.raises(TypeError, match="Expected an optimizer"):
        bundler.load_optimizer(model(), state)


def edits(value):
    """Copies of a state, each with one part replaced or left out."""
    yield from (None, "text", 7, [], [[]], {}, {7: None}, torch.ones(2), torch.ones(()).to("meta"))
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: edit} for edit in edits(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], edit, *value[index + 1 :]] for edit in edits(item))


@either_form
@pytest.mark.filterwarnings("ignore::bundler.HyperparameterWarning")
def test_an_edited_state_loads_or_is_refused_whole(save):
    source = nn.Linear(3, 1)
    state, refusals = save(train(source, optim.Adam(source.named_parameters()), 1)), 0
    for edit in edits(state):
        module = nn.Linear(3, 1)
        optimizer = train(module, optim.Adam(module.named_parameters()), 1)
        before = facts(optimizer.state_dict())
        try:
            bundler.load_optimizer(optimizer, edit)
        except bundler.Error:
            refusals += 1
            assert facts(optimizer.state_dict()) == before
    assert refusals > 100


@either_form
@pytest.mark.parametrize(
    ("part", "name", "value", "words"),
    [
        ("param_groups", "lr", "1e-3", r"\['lr'\] is '1e-3', and must be a number"),
        ("param_groups", "betas", 0.9, "must be a sequence of 2"),
        ("state", "exp_avg", None, "exp_avg of .* is not a tensor"),
        ("state", "step", torch.ones(2), "step of .* is not a number"),
        ("state", "exp_avg", torch.ones(4, 3, device="meta"), "meta device"),
    ],
)
def test_what_the_next_step_would_fail_on_is_refused(save, part, name, value, words):
    module = model()
    state = save(train(module, optim.Adam(module.parameters()), 1))
    state[part][0][name] = value
    with pytest.raises(bundler.Error, match=words):
        bundler.load_optimizer(optim.Adam(module.parameters()), state)


def test_a_label_or_a_switch_that_is_nearly_right_is_refused():
    optimizer = optim.Adam(model().parameters())
    ours, plain = bundler.optimizer_state(optimizer), optimizer.state_dict()
    for edit, words in (({"version": "1"}, "version '1'"), ({"kind": ""}, "not laid out")):
        with pytest.raises(bundler.Error, match=words):
            bundler.load_optimizer(
                optimizer, ours | {"model_bundler": ours["model_bundler"] | edit}
            )
    plain["param_groups"][0]["decoupled_weight_decay"] = 1
    with pytest.raises(bundler.Error, match="comes from AdamW"):
        bundler.load_optimizer(optimizer, plain)
