"""The fan-in prior for each kind of layer and each method, and the check of a prior's own draws."""

import math

import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.problems import BLOBS, LINEAR_REFERENCE, linear_model, planned, sweep_reference
from tfp_cpe.cli.main import main
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.likelihoods import Categorical, Gaussian
from tfp_cpe.priors import FanIn, Normal
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.priors.term import prior_terms
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.study.planning.prior_check import prior_notices
from tfp_cpe.study.summarising import next_steps

# A layer, the shape of its inputs, and the fan-in of each of its kernels.
KINDS = {
    "dense": (lambda: layers.Dense(3), (7,), [7]),
    "convolution": (lambda: layers.Conv2D(4, (3, 2)), (6, 6, 5), [30]),
    "grouped": (lambda: layers.Conv1D(4, 3, groups=2), (6, 8), [12]),
    "depthwise": (lambda: layers.DepthwiseConv2D(3, depth_multiplier=2), (6, 6, 5), [9]),
    "separable": (lambda: layers.SeparableConv1D(4, 3, depth_multiplier=2), (6, 5), [3, 10]),
    "transposed": (lambda: layers.Conv1DTranspose(2, 3), (12, 5), [15]),
    "strided transposed": (lambda: layers.Conv2DTranspose(2, 4, strides=2), (6, 6, 5), [20]),
    "einsum to heads": (lambda: layers.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="de"), (6, 5), [5]),
    "einsum from heads": (lambda: layers.EinsumDense("...cd,cde->...e", 4), (2, 3), [6]),
    "einsum by position": (lambda: layers.EinsumDense("abc,bcd->abd", (6, 4)), (6, 5), [5]),
    "lstm": (lambda: layers.LSTM(3), (6, 5), [5, 3]),
    "bidirectional gru": (lambda: layers.Bidirectional(layers.GRU(3)), (6, 5), [5, 3, 5, 3]),
    "embedding": (lambda: layers.Embedding(50, 4), (6,), [1]),
    "prelu": (layers.PReLU, (6, 5), []),
}
LINEAR = [name for name in KINDS if name not in ("separable", "lstm", "bidirectional gru", "embedding", "prelu")]


def built(name):
    make, shape, _ = KINDS[name]
    return keras.Sequential([keras.Input(shape), make()])


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_layer_has_its_fan_in_plain_and_variational(name):
    model, prior = built(name), FanIn(gain=3, bias_scale=0.01, scale=2)
    plain = [term.scale for term in prior_terms(prior, model)]
    assert [scale for scale in plain if scale != 0.02] == pytest.approx([6 / math.sqrt(n) for n in KINDS[name][2]])
    assert [own.own_prior.scale for own in gaussian_weights(cpe.to_variational(model, prior=prior))] == plain


@pytest.mark.parametrize("name", LINEAR)
def test_the_fan_in_is_the_number_of_inputs_that_an_inner_output_sums(name):
    model = built(name)
    model.set_weights([np.full(w.shape, float(w.role == "kernel")) for w in weight_infos(model, model.weights)])
    assert np.max(model(np.ones((1, *KINDS[name][1])))) == weight_infos(model)[0].fan_in


def test_attention_and_lora_factors():
    attention, lora = layers.MultiHeadAttention(2, 3), layers.Embedding(50, 4, lora_rank=2)
    attention(np.ones((1, 4, 5)), np.ones((1, 4, 5)))
    lora.build()
    found = weight_infos(attention) + weight_infos(lora)
    assert [info.fan_in for info in found if info.role == "kernel"] == [5, 5, 5, 6, 1, 2]


def test_it_survives_a_saved_model(tmp_path):
    model = cpe.to_variational(built("depthwise"), prior=FanIn(scale=0.5))
    model.save(tmp_path / "net.keras")
    assert float(cpe.kl_divergence(keras.saving.load_model(tmp_path / "net.keras"))) == float(cpe.kl_divergence(model))
    assert [repr(FanIn()), repr(FanIn(1, scale=2))] == ["FanIn()", "FanIn(gain=1.0, scale=2.0)"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "mfvi", "laplace-kfac", "swag", "sgld", "mclmc", "hmc"])
def test_every_method_takes_it_for_the_normal_prior_that_it_is(method):
    scale = LINEAR_REFERENCE["orthogonal"]["prior_scale"]
    options = {"lams": [1], "point_fit": False, "num_draws": 8, "epochs": None if method == "exact" else 60}
    study = sweep_reference("orthogonal", method, prior=[Normal(scale), FanIn(gain=scale, scale=2)], **options)
    assert study.table["bayes_test"][1] == pytest.approx(study.table["bayes_test"][0], rel=1e-6)


def codes(model, prior, x, y, likelihood, is_centred=False):
    prior = prior.centred_on(model) if is_centred else prior
    return [said.code for said in prior_notices(model, prior, likelihood, Examples(x, y))]


@pytest.mark.slow
def test_a_prior_whose_outputs_are_absurd_is_named():
    cnn, (x, y) = cpe.models.small_cnn((28, 28, 1), 10), (part[:50] for part in cpe.data.demo().train)
    for model in (cnn, cpe.to_variational(cnn)):
        assert codes(model, Normal(), x, y, Categorical()) == ["absurd-prior"]
        assert codes(model, Normal(0.1), x, y, Categorical()) == codes(model, FanIn(), x, y, Categorical()) == []
    assert codes(cnn, FanIn(), 1000 * x, y, Categorical()) == ["absurd-outputs"]
    # A regression's outputs are judged by its targets.
    linear, x = cpe.models.linear((2,), 1), BLOBS[0].astype("float32")
    assert codes(linear, Normal(1000), x, 1000 * x[:, 0], Gaussian(1.0)) == []
    assert codes(linear, Normal(1000), x, x[:, 0], Gaussian(1.0)) == ["absurd-prior"]


@pytest.mark.slow
def test_the_command_says_so_before_training_and_its_flags_make_the_priors(tmp_path, capsys):
    np.savez(tmp_path / "blobs.npz", x=BLOBS[0], y=BLOBS[1])
    flags = "--prior normal fan-in --prior-scale 2 --lambda 1 --epochs 1 --draws 3 --workers 1 --no-point-fit"
    assert main(["sweep", "--data", str(tmp_path / "blobs.npz"), "--out", str(tmp_path / "run"), *flags.split()]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert said.count("before it has seen any") == 1
    assert said.index("Under Normal(scale=2.0)") < said.index("pass `--prior fan-in`") < said.index("Wrote report")
    assert "mlp, fan-in prior × 2, by mfvi" in said
    table = cpe.Study(tmp_path / "run").table
    assert table[["prior", "prior_scale"]].to_numpy().tolist() == [["Normal(scale=2.0)", 2], ["FanIn(scale=2.0)", 2]]


@pytest.mark.parametrize("prior", [Normal(2), FanIn(), FanIn(1, scale=3), cpe.priors.StudentT(df=5)])
def test_a_suggested_prior_differs_only_in_its_scale(prior):
    (setting,) = planned(linear_model(2, 3), BLOBS, BLOBS, prior=prior)
    (step,) = next_steps._other_priors("next-wider", [0.25], setting, is_scaling_ours=False)
    suggested = Frontend(False).suggest(step.command, step.changes)
    (made,) = eval(suggested.partition("prior=")[2][:-1], {"tfp_cpe": cpe})
    assert (type(made), made.get_config()) == (type(prior), prior.get_config() | {"scale": prior.scale / 4})
