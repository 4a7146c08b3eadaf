"""All that changes in training, and so all that a checkpoint holds."""

import copy
import math
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from unidist.models.protocol import Model
from unidist.training.muon import Muon
from unidist.training.recipe import Recipe

OBJECTS = "objects"  # in a checkpoint: what `Model.make_room` was given
_AVERAGE_DECAY, _AVERAGE_WARM_UP = 0.9999, 2000  # RT-DETR's; the second is in steps
_MUON_DECAY, _NARROWEST_HIDDEN = 0.2, 32  # A narrower matrix gives outputs, such as a box.
_SGD_DECAY, _MOMENTUM, _LARGEST_VALUE = 1e-4, 0.9, 1.0

_ByRate = dict[float, list[nn.Parameter]]


class State:
    """The model, its optimiser and gradient scaler, and the curves so far.

    Attributes:
        result: the model to validate and to save: the one that learns, or the moving average of its weights.
    """

    def __init__(self, model: Model, recipe: Recipe, datasets: int, objects: int = 0) -> None:
        self._model, self._recipe, self._objects = model, recipe, objects
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.result, self._averages = model, []
        if recipe.averages_weights:
            self.result = copy.deepcopy(model)
            self._averages = [average for average in self.result.parameters() if average.requires_grad]
        self._optimizer = _new_optimizer(model, recipe)
        self.scaler = torch.GradScaler(model.mean.device.type, enabled=recipe.precision == "float16")
        # For each step: the family's losses; then for each data set its images, and their summed class and box losses.
        self.curve = torch.zeros(recipe.steps, len(recipe.family.losses) + 3 * datasets)
        self.validation = torch.zeros(0, 1 + datasets, dtype=torch.float64)  # the step, and each data set's AP

    def update(self, step: int, record: Tensor) -> bool:
        """Apply the gradients, and add `record` to the curve. If either is not finite, only return False."""
        self.scaler.unscale_(self._optimizer)
        gradients = [parameter.grad for parameter in self._parameters if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        on_host = torch.cat([record, norm[None]]).cpu()  # in one copy, since each waits for the device
        # In float16 a gradient may overflow: the scaler then skips the step, and scales less, while it can.
        must_be_finite = on_host[:-1] if self.scaler.get_scale() > 1 else on_host
        if not must_be_finite.isfinite().all():
            return False
        if self._recipe.optimizer == "sgd":
            nn.utils.clip_grad_value_(self._parameters, _LARGEST_VALUE, foreach=True)
        else:
            nn.utils.clip_grads_with_norm_(self._parameters, self._recipe.largest_norm, norm, foreach=True)
        for group in self._optimizer.param_groups:
            group["lr"] = group["rate_factor"] * self._recipe.rate_at(step)
        self.scaler.step(self._optimizer)
        self.scaler.update()
        self._optimizer.zero_grad()
        if self._averages:
            decay = _AVERAGE_DECAY * (1 - math.exp(-(step + 1) / _AVERAGE_WARM_UP))
            get_ema_multi_avg_fn(decay)(self._averages, self._parameters, step)
        self.curve[step] = on_host[:-1]
        return True

    def tensors(self) -> dict[str, Tensor]:
        """Return a copy of the state on the CPU, which further steps leave alone."""
        tensors = {f"model/{name}": tensor for name, tensor in self._model.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
        tensors |= {f"average/{index}": average.detach() for index, average in enumerate(self._averages)}
        tensors |= {f"scaler/{name}": torch.tensor(value) for name, value in self.scaler.state_dict().items()}
        tensors |= {"curve": self.curve, "validation": self.validation, OBJECTS: torch.tensor(self._objects)}
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go back to what `tensors` returned."""
        weights, scaler = {}, {}
        optimizer = self._optimizer.state_dict()
        parameters = [parameter for group in self._optimizer.param_groups for parameter in group["params"]]
        for key, tensor in tensors.items():
            match key.split("/"):
                case ["model", name]:
                    weights[name] = tensor
                case ["optimizer", index, name]:
                    optimizer["state"].setdefault(int(index), {})[name] = _laid_out_as(parameters[int(index)], tensor)
                case ["scaler", name]:
                    scaler[name] = tensor.item()
        self._model.load_state_dict(weights)
        for number, average in enumerate(self._averages):  # A checkpoint without averages begins them here.
            average.detach().copy_(tensors.get(f"average/{number}", self._parameters[number].detach()))
        self._optimizer.load_state_dict(optimizer)
        self.scaler.load_state_dict(scaler)
        self.curve.copy_(tensors["curve"])
        self.validation = tensors["validation"].clone()


def _laid_out_as(parameter: Tensor, stored: Tensor) -> Tensor:
    """Return a copy. A fused step pairs a moment with its parameter by their order in memory, which files lose."""
    return torch.empty_like(parameter).copy_(stored) if stored.shape == parameter.shape else stored.clone()


def _new_optimizer(model: Model, recipe: Recipe) -> torch.optim.Optimizer:
    by_rate: _ByRate = {}
    hidden: list[nn.Parameter] = []
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        is_hidden = parameter.ndim == 2 and min(parameter.shape) >= _NARROWEST_HIDDEN and not model.is_classifier(name)
        if recipe.optimizer == "muon" and is_hidden and model.rate_factor(name) == 1:
            hidden.append(parameter)
        else:
            by_rate.setdefault(model.rate_factor(name), []).append(parameter)
    if recipe.optimizer == "sgd":
        return _sgd(by_rate)
    if not hidden:
        return torch.optim.AdamW(_adamw_groups(by_rate, recipe.weight_decay), fused=True)
    of_muon = {"params": hidden, "weight_decay": _MUON_DECAY, "rate_factor": 1, "is_orthogonalised": True}
    dtype = torch.bfloat16 if recipe.precision == "bfloat16" else torch.float32
    return Muon([*_adamw_groups(by_rate, recipe.weight_decay), of_muon], dtype)


def _sgd(by_rate: _ByRate) -> torch.optim.Optimizer:
    groups = [{"params": parameters, "rate_factor": factor} for factor, parameters in by_rate.items()]
    optimizer = torch.optim.SGD(groups, momentum=_MOMENTUM, weight_decay=_SGD_DECAY, fused=True)
    for parameter in chain(*by_rate.values()):  # The fused step cannot start some later than others, or skip the first.
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _adamw_groups(by_rate: _ByRate, decay: float) -> list[dict[str, Any]]:
    groups = []
    for factor, parameters in by_rate.items():
        weights = [parameter for parameter in parameters if parameter.ndim > 1]
        biases = [parameter for parameter in parameters if parameter.ndim <= 1]
        groups.append({"params": weights, "weight_decay": decay, "rate_factor": factor})
        groups.append({"params": biases, "weight_decay": 0.0, "rate_factor": factor})
    return groups
