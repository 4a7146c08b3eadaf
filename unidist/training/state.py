"""All that changes in training, and so all that a checkpoint holds."""

from itertools import chain

import torch
from torch import Tensor, nn

from unidist.models.protocol import Model
from unidist.training.recipe import Recipe

OBJECTS = "objects"  # in a checkpoint: what `Model.make_room` was given
_ADAMW_DECAY, _LARGEST_NORM = 0.05, 5.0
_SGD_DECAY, _MOMENTUM, _LARGEST_VALUE = 1e-4, 0.9, 1.0

_ByRate = dict[float, list[nn.Parameter]]


class State:
    """The model, its optimiser and gradient scaler, and the curves so far."""

    def __init__(self, model: Model, recipe: Recipe, datasets: int, objects: int = 0) -> None:
        self._model, self._recipe, self._objects = model, recipe, objects
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        by_rate: _ByRate = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                by_rate.setdefault(model.rate_factor(name), []).append(parameter)
        self._optimizer = _sgd(by_rate) if recipe.optimizer == "sgd" else _adamw(by_rate)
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
            nn.utils.clip_grads_with_norm_(self._parameters, _LARGEST_NORM, norm, foreach=True)
        for group in self._optimizer.param_groups:
            group["lr"] = group["rate_factor"] * self._recipe.rate_at(step)
        self.scaler.step(self._optimizer)
        self.scaler.update()
        self._optimizer.zero_grad()
        self.curve[step] = on_host[:-1]
        return True

    def tensors(self) -> dict[str, Tensor]:
        """Return a copy of the state on the CPU, which further steps leave alone."""
        tensors = {f"model/{name}": tensor for name, tensor in self._model.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()}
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
        self._optimizer.load_state_dict(optimizer)
        self.scaler.load_state_dict(scaler)
        self.curve.copy_(tensors["curve"])
        self.validation = tensors["validation"].clone()


def _laid_out_as(parameter: Tensor, stored: Tensor) -> Tensor:
    """Return a copy. A fused step pairs a moment with its parameter by their order in memory, which files lose."""
    return torch.empty_like(parameter).copy_(stored) if stored.shape == parameter.shape else stored.clone()


def _sgd(by_rate: _ByRate) -> torch.optim.Optimizer:
    groups = [{"params": parameters, "rate_factor": factor} for factor, parameters in by_rate.items()]
    optimizer = torch.optim.SGD(groups, momentum=_MOMENTUM, weight_decay=_SGD_DECAY, fused=True)
    for parameter in chain(*by_rate.values()):  # The fused step cannot start some later than others, or skip the first.
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _adamw(by_rate: _ByRate) -> torch.optim.Optimizer:
    groups = []
    for factor, parameters in by_rate.items():
        weights = [parameter for parameter in parameters if parameter.ndim > 1]
        biases = [parameter for parameter in parameters if parameter.ndim <= 1]
        groups.append({"params": weights, "weight_decay": _ADAMW_DECAY, "rate_factor": factor})
        groups.append({"params": biases, "weight_decay": 0.0, "rate_factor": factor})
    return torch.optim.AdamW(groups, fused=True)
