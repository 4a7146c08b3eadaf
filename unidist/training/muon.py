"""Muon (Jordan et al., 2024): a hidden layer's update is its momentum with all singular values set to about 1.

A small head learns several times as quickly with it as with AdamW alone. torch's own Muon always computes in bfloat16,
which most CPUs only emulate.
"""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEPS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
_UPDATE_RMS = 0.8  # of a weight's change at a rate of 1


class Muon(torch.optim.AdamW):
    """AdamW, except for the groups of matrices that have `is_orthogonalised`. That is done in `dtype`."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype = torch.float32) -> None:
        super().__init__(groups, fused=True)
        self._dtype = dtype
        self._step_supports_amp_scaling = False  # The gradient scaler must skip a step that overflows, for both.

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in group["params"] if group.get("is_orthogonalised") else ():
                if matrix.grad is not None:
                    self._update(matrix, matrix.grad, group["lr"], group["weight_decay"])
                    matrix.grad = None
        super().step()

    def _update(self, matrix: Tensor, gradient: Tensor, rate: float, decay: float) -> None:
        if not (state := self.state[matrix]):  # AdamW loads no state without a `step`.
            state |= {"step": torch.zeros(()), "momentum": torch.zeros_like(matrix)}
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).to(self._dtype)
        matrix.mul_(1 - rate * decay).add_(orthogonalised(ahead), alpha=-rate * _UPDATE_RMS * max(matrix.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values between about 0.7 and 1.2."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
