"""Each private name of Keras is taken away in turn, as a new version might, and must be missed loudly."""

import ast
import importlib
import random
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import DATA_A, model_a
from tfp_cpe._backend import keras_internals

LOUD = r"Keras .* has changed. It is tested with Keras 3\.12 and 3\.16"


def private(module):
    return importlib.import_module(f"keras.src.{module}")


def seed():
    with keras_internals.seeding_from(0):
        pass


@pytest.mark.parametrize(
    ("owner", "name", "use"),
    [
        (lambda: private("backend.common.masking"), "get_keras_mask", lambda: keras_internals.mask_of(tf.ones(1))),
        (lambda: private("backend.common.masking"), "set_keras_mask", lambda: keras_internals.with_mask(tf.ones(1), 1)),
        (lambda: private("backend.common.symbolic_scope"), "in_symbolic_scope", keras_internals.is_inferring_shapes),
        (lambda: private("saving.serialization_lib"), "SafeModeScope", keras_internals.trusting_lambdas),
        (lambda: private("random.seed_generator"), "python_random", seed),
        (lambda: keras.Layer, "_flatten_layers", lambda: keras_internals.all_layers(keras.layers.Identity())),
        (
            lambda: private("optimizers.base_optimizer").BaseOptimizer,
            "_get_variable_index",
            lambda: keras_internals.variable_index(keras.optimizers.SGD(), None),
        ),
    ],
)
def test_a_missing_function_is_named(owner, name, use, monkeypatch):
    monkeypatch.delattr(owner(), name)
    with pytest.raises(RuntimeError, match=f"`{name}`, which {LOUD}"):
        use()


@pytest.mark.parametrize("name", ["_compile_loss", "_compile_metrics", "_seed_generators"])
def test_a_missing_attribute_of_a_model_is_named(name):
    del vars(model := model_a())[name]
    uses = keras_internals.compiled_loss, keras_internals.compiled_metrics, keras_internals.seed_states
    with pytest.raises(RuntimeError, match=f"`{name}`, which {LOUD}"):
        [use(model) for use in uses]


@pytest.mark.parametrize("name", ["_call_signature", "_convert_input_args", "_allow_non_tensor_positional_args"])
def test_a_setting_that_keras_no_longer_has_is_not_set_in_vain(name):
    del vars(wrapper := keras.layers.Identity())[name]
    with pytest.raises(RuntimeError, match=LOUD):
        keras_internals.take_calls_like(wrapper, keras.layers.Dense(1))


def test_a_softmax_that_no_longer_keeps_its_logits_is_not_taken_for_logits(monkeypatch):
    monkeypatch.setattr(keras.activations, "softmax", lambda x: tf.nn.softmax(x) * 1)
    with pytest.raises(RuntimeError, match=f"`_keras_logits`, which {LOUD}"):
        cpe.likelihoods.Categorical()(np.zeros(1), keras.activations.softmax(tf.zeros((1, 3))))


def test_a_renamed_call_context_does_not_give_a_shared_layer_two_draws(monkeypatch):
    model = model_a()
    model.layers[0].call(tf.constant(DATA_A[0]))  # No context, and rightly so.
    monkeypatch.setattr(
        keras_internals, "_call_context", lambda: private("backend.common.global_state").get_global_attribute("renamed")
    )
    with pytest.raises(RuntimeError, match=f"`current_call_ctx`, which {LOUD}"):
        model(DATA_A[0])


def test_seeds_from_another_source_do_not_leave_fits_unseeded(monkeypatch):
    monkeypatch.setattr(keras.initializers, "RandomNormal", random.random)
    with pytest.raises(RuntimeError, match=LOUD):
        seed()
    assert keras_internals.seed_source() is random


@pytest.mark.slow
def test_no_other_module_imports_from_kerass_source():
    def imports(path):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        return [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]

    lines = [line for path in Path(cpe.__file__).parent.rglob("*.py") for line in imports(path)]
    assert "import keras" in lines
    assert [line for line in lines if "keras.src" in line] == []
