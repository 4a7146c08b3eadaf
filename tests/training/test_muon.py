import pytest
import torch

from unidist.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(40, 100), (100, 40)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalised(left * torch.logspace(0, 1.5, 40) @ right) @ right.T
    torch.testing.assert_close(values, values.diagonal().diag(), atol=1e-4, rtol=0)
    assert 0.65 < values.diagonal().min() < values.diagonal().max() < 1.25


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_moves_a_matrix_as_torchs_muon_does_and_the_rest_as_adamw(dtype):
    torch.manual_seed(0)
    ours, theirs = ([torch.nn.Parameter(torch.ones(shape)) for shape in ((40, 60), (7,))] for _ in range(2))
    groups = [{"params": ours[:1], "is_orthogonalised": True}, {"params": ours[1:]}]
    optimizers = [
        Muon([group | {"lr": 0.01, "weight_decay": 0.2} for group in groups], dtype),
        torch.optim.Muon(theirs[:1], lr=0.04, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1:], lr=0.01, weight_decay=0.2),
    ]
    for _ in range(5):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)  # torch rounds to bfloat16.
    assert (ours[0] - 1).abs().max() > 0.03
