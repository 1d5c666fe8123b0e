"""Choosing outputs prunes what they do not need, and nothing else."""

import pytest
import torch
from torch.nn.utils import parametrizations

import bundler
from tests.support.exports import LABELLED, ROWS, Memory, Trainer, both_ways, close, parameters
from tests.support.programs import stock
from tests.support.saving import lite

pytestmark = pytest.mark.filterwarnings("error::bundler.BundleWarning")


@pytest.mark.slow
@both_ways
@pytest.mark.parametrize("method", ["forward", "pair", "optional"])
def test_choosing_outputs_prunes_the_loss_its_label_and_its_weights(mode, method):
    model, x = Trainer().eval(), torch.randn(3, 4)
    exported = bundler.export(model, {method: LABELLED}, outputs="logits", mode=mode)
    assert parameters(exported, method) == ["x"]
    assert {key.partition(".")[0] for key in exported.state_dict()} == {"body"}
    close(lite(exported).run_method(method, x), model.body(x))


@both_ways
def test_pruning_is_a_choice_and_a_needed_input_stays(mode):
    model, x = Trainer().eval(), torch.randn(3, 4)
    whole = bundler.export(model, LABELLED, outputs=["best", "logits"], prune=False, mode=mode)
    assert (parameters(whole), list(whole.state_dict())) == (
        ["x", "label"],
        list(model.state_dict()),
    )
    assert list(whole(x, x[:, :3])) == ["best", "logits"]
    with pytest.raises(bundler.Error, match="cannot do without its input 'label'"):
        bundler.export(model, LABELLED, outputs=["loss"], drop=["label"], mode=mode)


def test_pruning_keeps_the_checks_on_what_stays():
    exported = bundler.export(Trainer(), LABELLED, outputs="logits")
    with pytest.raises(torch.jit.Error, match="four, please"):
        exported(torch.ones(2, 5))


@pytest.mark.slow
@both_ways
def test_state_is_not_lost_to_a_dtype_or_to_pruning(mode):
    model, x = Memory(), torch.randn(3, 4)
    specs = {"forward": ROWS, "write": ROWS, "learn": [ROWS, ROWS]}
    exported = bundler.export(model, specs, outputs={"learn": 0}, dtype="float16", mode=mode)
    exported.write(x), exported.learn(x), model.write(x), model.learn(x, x)
    close(exported(x), model(x))


@pytest.mark.slow
def test_executorch_gets_the_same_pruning_sizes_and_constants(tmp_path):
    model, x = Trainer().eval(), torch.randn(3, 4)
    parametrizations.spectral_norm(model.body[0]).eval()
    labelled = [bundler.InputSpec(((1, 5), 4)), bundler.InputSpec(((1, 5), 3))]
    specs = {"forward": labelled, "loss": [labelled[1]] * 2}
    exported = bundler.export(
        model, specs, outputs="logits", constants={"version": 3}, mode="executorch"
    )
    close(stock(exported.buffer, "forward", x), [model.body(x)])
    assert stock(exported.buffer, "version") == [3]
    with pytest.raises(bundler.Error, match=r"\.x is"):
        bundler.bundle(exported, [(torch.ones(1, 3),)])
    alone = bundler.export(model, labelled, outputs="logits", mode="executorch")
    assert model.weights.numpy().tobytes() not in alone.buffer
    assert model.critic[0].weight.detach().numpy().tobytes() not in alone.buffer
