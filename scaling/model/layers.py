"""Linear layers and norms, as a spec asks for them."""

from torch import Tensor, nn

from scaling.model import kernels
from scaling.spec.model import NORM_EPSILON, ModelSpec


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return kernels.linear(x, self.weight, self.bias)


def linear(spec: ModelSpec, inputs: int, outputs: int, residual: bool = False) -> nn.Linear:
    layer = Linear(inputs, outputs, bias=spec.bias)
    nn.init.normal_(layer.weight, std=spec.residual_std if residual else spec.initial_std)
    if spec.bias:
        nn.init.zeros_(layer.bias)
    return layer


def norm(spec: ModelSpec) -> nn.Module:
    kind = nn.RMSNorm if spec.norm == "rmsnorm" else nn.LayerNorm
    return kind(spec.width, eps=NORM_EPSILON)
