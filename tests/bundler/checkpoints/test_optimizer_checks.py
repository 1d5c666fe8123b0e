"""Optimizer states that would not train on are refused."""

import copy

import pytest
import torch
from torch import nn, optim

import bundler
from tests.support.optimizers import KINDS, either_form, model, refusal, stepped, train
from tests.support.values import facts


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


@pytest.mark.slow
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
