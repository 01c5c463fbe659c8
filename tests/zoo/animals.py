"""Small models that between them hold every kind of Keras layer with weights or state, and users' own layers.

Each function returns a built model with three logits, at the end or for each token, and inputs for it.
"""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tfp_cpe.networks.layer_state import can_reload_tf_idf

ROWS = 8
ANIMALS, REFUSED = {}, {}
TEXTS = np.array(["good film", "bad film indeed", "very good", "bad", "good good", "so bad", "a film", "déjà vu"])


def animal(make):
    ANIMALS[make.__name__] = make
    return make


def refused(cause):
    def register(make):
        REFUSED[make.__name__] = make, cause
        return make

    return register


def numbers(*shape):
    return np.random.default_rng(1).normal(1, 1, (ROWS, *shape)).astype("float32")


def tokens(length=5):
    """Padded with 0 at the end, each to its own extent."""
    return np.where(
        np.arange(length) < 1 + np.arange(ROWS)[:, None] % 4, 1 + np.arange(ROWS * length).reshape(ROWS, -1) % 4, 0
    )


def adapted(layer, data):
    layer.adapt(data)
    return layer


def input_like(x):
    return keras.Input(x.shape[1:], dtype="string" if x.dtype.kind == "U" else x.dtype)


def chain(x, *stack, flatten=True):
    return keras.Sequential([input_like(x), *stack, *[layers.Flatten()] * flatten, layers.Dense(3)]), x


def side_by_side(x, *branches):
    """One model for many layers, since a model costs seconds and a layer next to nothing."""
    inputs = input_like(x)
    parts = [layers.Flatten()(ops.cast(branch(inputs), "float32")) for branch in branches]
    return keras.Model(inputs, layers.Dense(3)(layers.Concatenate()(parts))), x


def if_present(name, *arguments, **options):
    """Layers that older versions of Keras lack."""
    return getattr(layers, name)(*arguments, **options) if hasattr(layers, name) else layers.Identity()


def moved(model, x):
    """With every weight away from its initial value, so that one that is not copied shows."""
    rng = np.random.default_rng(2)
    for weight in (weight for weight in model.weights if "float" in weight.dtype):
        weight.assign_add(rng.uniform(0.05, 0.2, weight.shape))
    return model, x


@animal
def dense():
    einsum = layers.EinsumDense("abc,cd->abd", (3, 2), bias_axes="d")
    timed = layers.TimeDistributed(layers.Dense(2))
    return moved(
        *side_by_side(numbers(3, 2), layers.Dense(2), einsum, layers.PReLU(), timed, if_present("TernaryDense", 2))
    )


@animal
def convolutions_1d():
    kinds = layers.Conv1D, layers.Conv1DTranspose, layers.SeparableConv1D
    causal = layers.Conv1D(2, 2, padding="causal", dilation_rate=2)
    return moved(*side_by_side(numbers(4, 2), *(kind(2, 2) for kind in kinds), layers.DepthwiseConv1D(2), causal))


@animal
def convolutions_2d():
    kinds = layers.Conv2D, layers.Conv2DTranspose, layers.SeparableConv2D
    return moved(*side_by_side(numbers(3, 3, 2), *(kind(2, 2) for kind in kinds), layers.DepthwiseConv2D(2)))


@animal
def convolutions_3d():
    return moved(*side_by_side(numbers(2, 2, 2, 1), layers.Conv3D(2, 2), layers.Conv3DTranspose(1, 2)))


@animal
def spectrograms():
    frames = {"frame_length": 4, "frame_step": 2, "fft_length": 4}
    learned, fixed = (layers.STFTSpectrogram("real", **frames, trainable=flag) for flag in (True, False))
    return moved(*side_by_side(numbers(8, 1), learned, fixed))


@animal
def normalisations():
    kinds = layers.BatchNormalization, layers.LayerNormalization, layers.RMSNormalization
    return moved(*side_by_side(numbers(3, 4), *(kind() for kind in kinds), layers.GroupNormalization(2)))


@animal
def attention():
    def on_itself(layer):
        return lambda x: layer(x, x)

    def on_a_list(layer):
        return lambda x: layer([x, x])

    heads = layers.MultiHeadAttention(2, 2), layers.GroupQueryAttention(2, 2, 1)
    scored = layers.Attention(use_scale=True, score_mode="concat"), layers.AdditiveAttention()
    return moved(*side_by_side(numbers(3, 4), *map(on_itself, heads), *map(on_a_list, scored)))


@animal
def recurrent():
    stacked = layers.RNN(layers.StackedRNNCells([layers.SimpleRNNCell(2), layers.GRUCell(2), layers.LSTMCell(2)]))
    return moved(*side_by_side(numbers(2, 2), layers.SimpleRNN(2), layers.LSTM(2), stacked))


@animal
def convolutional_recurrent():
    def in_dimensions(count):
        shape = layers.Reshape((2, *[1] * (count - 1), 2, 1))
        return keras.Sequential([shape, getattr(layers, f"ConvLSTM{count}D")(1, 1, unroll=True)])

    return moved(*side_by_side(numbers(2, 2), *map(in_dimensions, (1, 2, 3))))


@animal
def tagger():
    recurrent = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    recurrent.supports_masking = True
    return moved(*chain(tokens(), layers.Embedding(5, 2, mask_zero=True), recurrent, flatten=False))


@animal
def masked_transformer():
    inputs = input_like(tokens())
    x = layers.Embedding(5, 4, mask_zero=True)(inputs)
    x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(1, 2)(x, x, use_causal_mask=True)]))
    return moved(keras.Model(inputs, layers.Dense(3)(x)), tokens())


@animal
def masked_values():
    x = numbers(5, 2) * (tokens() > 0)[..., None]
    return moved(*chain(x, layers.Masking(), layers.Dense(2), layers.GlobalAveragePooling1D(), flatten=False))


@animal
def reversible_embedding():
    kind = getattr(layers, "ReversibleEmbedding", None)
    return moved(*chain(tokens(), kind(5, 2, tie_weights=False) if kind else layers.Embedding(5, 2)))


@animal
def adapted_numbers():
    x = 100 * numbers(2)
    binned = adapted(layers.Discretization(num_bins=3), x)
    return side_by_side(
        x, adapted(layers.Normalization(), x), binned, layers.Pipeline([adapted(layers.Normalization(), x)])
    )


@animal
def integer_lookups():
    x = 2**40 + tokens()[:, :2]
    looked_up = keras.Sequential([adapted(layers.IntegerLookup(), x), layers.Embedding(7, 2)])
    return side_by_side(x, looked_up, layers.Hashing(4))


def shout(texts):
    return tf.strings.upper(texts)


@animal
def text():
    sequence = adapted(layers.TextVectorization(standardize=shout, output_sequence_length=4), TEXTS)
    pooled = [layers.Embedding(14, 2, mask_zero=True), layers.GlobalAveragePooling1D()]
    return chain(TEXTS, sequence, *pooled, flatten=False)


@animal
def bags_of_words():
    modes = ["tf_idf"] * can_reload_tf_idf() + ["multi_hot"]
    counted = (adapted(layers.TextVectorization(output_mode=mode), TEXTS) for mode in modes)
    with_breaks = np.char.add(TEXTS, "\n")
    characters = adapted(layers.TextVectorization(split="character", output_mode="count"), with_breaks)
    return side_by_side(with_breaks[:, None], *counted, characters, adapted(layers.StringLookup(), with_breaks))


@animal
def text_beside_numbers():
    x = {"town": TEXTS[:, None], "area": numbers(1)}
    inputs = {"town": keras.Input((1,), dtype="string", name="town"), "area": keras.Input((1,), name="area")}
    town = adapted(layers.StringLookup(output_mode="one_hot"), TEXTS)(inputs["town"])
    joined = layers.Concatenate()([ops.cast(town, "float32"), inputs["area"]])
    return keras.Model(inputs, layers.Dense(3)(joined)), x


@animal
def low_rank_adaptation():
    stack = layers.Embedding(5, 2), layers.Conv1D(2, 2), layers.EinsumDense("abc,cd->abd", (4, 2)), layers.Dense(2)
    model, x = chain(tokens(), *stack)
    for layer in stack:
        layer.enable_lora(1)
    return moved(model, x)


@animal
def partly_frozen():
    body = keras.Sequential([layers.Dense(2), layers.BatchNormalization()])
    model, x = moved(*chain(numbers(2), body, layers.Dense(2)))
    body.trainable = model.layers[1].kernel.trainable = False
    return model, x


@animal
def quantised():
    model, x = moved(*chain(numbers(4), layers.Dense(4)))
    model.layers[0].quantize("int8")
    return model, x


@animal
def mixed_precision():
    stack = layers.Embedding(5, 2, mask_zero=True, dtype="mixed_float16"), layers.Dense(2, dtype="mixed_float16")
    return moved(*chain(tokens(), *stack, flatten=False))


@animal
def noise_and_dropout():
    kinds = layers.Dropout, layers.SpatialDropout1D, layers.AlphaDropout, layers.GaussianDropout, layers.GaussianNoise
    flat = [
        keras.Sequential([layers.Reshape((*[1] * n, 2, 2)), kind(0.3)])
        for n, kind in enumerate((layers.SpatialDropout2D, layers.SpatialDropout3D), 1)
    ]
    return side_by_side(numbers(2, 2), *(kind(0.3) for kind in kinds), *flat)


@animal
def augmentation():
    return chain(numbers(4, 4, 3), layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomCrop(4, 4))


@animal
def softmax():
    model = keras.Sequential([keras.Input((2,)), layers.Dense(2, "tanh"), layers.Dense(3, "softmax")])
    return model, numbers(2)


class WithBuild(layers.Layer):
    """A trainable weight with a normalisation's name, beside a frozen random one."""

    def __init__(self, width, **options):
        super().__init__(**options)
        self.width = width

    def build(self, shape):
        self.projection = self.add_weight(shape=(shape[-1], self.width), initializer="random_normal", trainable=False)
        self.gamma = self.add_weight(name="gamma", shape=(self.width,), initializer="ones")

    def call(self, x):
        return self.gamma * ops.sin(x @ self.projection)


@keras.saving.register_keras_serializable("zoo")
class Registered(WithBuild):
    pass


class WithoutBuild(layers.Layer):
    def __init__(self):
        super().__init__()
        self.shift, self.inner = self.add_weight(shape=(), initializer="random_normal"), layers.Dense(2)

    def call(self, x):
        return self.inner(x + self.shift)


class WithConstants(layers.Layer):
    """Random features, and statistics from an `adapt` of its own. None of them is a weight."""

    def __init__(self, **options):
        super().__init__(**options)
        self.centre, self.spread = None, 1.0

    def adapt(self, x):
        self.centre, self.spread = x.mean(axis=0), float(x.std())

    def build(self, shape):
        self.frequencies = tf.random.normal((shape[-1], 3))
        self.phases = tf.Variable(np.random.default_rng().normal(size=3), dtype="float32", trainable=False)

    def call(self, x):
        centred = x if self.centre is None else x - self.centre
        return tf.cos(centred / self.spread @ self.frequencies + self.phases)


def cube(x):
    return x**3


@animal
def own_layers():
    x = numbers(2)
    parts = WithBuild(2), Registered(2), WithoutBuild(), layers.Dense(2, cube), adapted(WithConstants(), 3 * x)
    return moved(*side_by_side(x, *parts))


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.scaler, self.own = layers.Normalization(), WithBuild(2)
        self.frozen, self.head = layers.Dense(2), layers.Dense(3)

    def call(self, x):
        return self.head(self.frozen(self.own(self.scaler(x))))


@animal
def subclassed():
    model, x = Subclassed(), numbers(2)
    model.scaler.adapt(x)
    model(x)
    model.frozen.trainable = False
    return model, x


class SubclassedTagger(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.words = layers.TextVectorization(max_tokens=9, output_sequence_length=4)
        self.embedding, self.head = layers.Embedding(9, 2, mask_zero=True), layers.Dense(3)

    def call(self, x):
        return self.head(self.embedding(self.words(x)))


@animal
def subclassed_on_text():
    model = SubclassedTagger()
    model.words.adapt(TEXTS)
    model(tf.constant(TEXTS))
    return model, TEXTS


class Pinned(layers.Layer):
    """Calls a layer as in inference, also in training, as fine-tuning does with BatchNorm."""

    def __init__(self, layer, **options):
        super().__init__(**options)
        self.layer = layer

    def build(self, shape):
        if not self.layer.built:
            self.layer.build(shape)

    def call(self, x):
        return self.layer(x, training=False)

    def get_config(self):
        return super().get_config() | {"layer": keras.saving.serialize_keras_object(self.layer)}

    @classmethod
    def from_config(cls, config):
        return cls(**config | {"layer": keras.saving.deserialize_keras_object(config["layer"])})


@animal
def pinned_to_inference():
    norm = layers.BatchNormalization()
    model, x = chain(numbers(2), layers.Dense(2), Pinned(norm), Pinned(layers.Dropout(0.5)))
    norm.moving_mean.assign([5.0, -1.0])
    norm.moving_variance.assign([4.0, 0.5])
    return model, x


class SeededInBuild(layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], 2), initializer=keras.initializers.RandomNormal(0, 0.5, seed=3))

    def call(self, x):
        return ops.matmul(x, self.kernel)


@animal
def seeded_initializers():
    first = layers.Dense(2, "tanh", kernel_initializer=keras.initializers.GlorotUniform(seed=1))
    return chain(numbers(2), first, SeededInBuild())


@refused("stateful")
def stateful():
    rnn = layers.Bidirectional(layers.SimpleRNN(2, stateful=True))
    return keras.Sequential([keras.Input((2, 2), batch_size=ROWS), rnn, layers.Dense(3)]), numbers(2, 2)


@refused("rewrites its own weights")
def spectral_normalisation():
    return chain(numbers(2), layers.SpectralNormalization(layers.Dense(2)))


class Forgetful(layers.Layer):
    def __init__(self, order=(0, 1), **options):
        super().__init__(**options)
        self.order = order

    def call(self, x):
        return tf.gather(x, self.order, axis=1)

    def get_config(self):
        return {"name": self.name}


@refused("copy of 'forgetful' gives other outputs")
def incomplete_config():
    return chain(numbers(2), layers.Dense(2), Forgetful((1, 0), name="forgetful"))
