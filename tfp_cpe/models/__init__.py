"""Plain Keras networks that end in logits. Each is called as `f(input_shape, num_outputs)`, after any preset."""

from tfp_cpe.models.cnn import large_cnn, small_cnn
from tfp_cpe.models.dense import linear, mlp, tabular
from tfp_cpe.models.hub import pretrained
from tfp_cpe.models.resnet import resnet18, resnet20, resnet50
from tfp_cpe.models.vgg import vgg16

__all__ = [
    "large_cnn",
    "linear",
    "mlp",
    "pretrained",
    "resnet18",
    "resnet20",
    "resnet50",
    "small_cnn",
    "tabular",
    "vgg16",
]
