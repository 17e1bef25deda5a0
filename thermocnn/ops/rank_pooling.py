"""Rank pooling: represent a sequence by the weights of a linear function that orders its frames in time."""

import numpy as np
import torch
from torch import Tensor

from ..utils.numba_utils import map_chunks
from .kernels.hinge_solver import solve_hinge

_SVR_EPSILON = 0.1
_MAX_NEWTON_STEPS = 100


def rank_pool(x: Tensor, kappa: float = 1.0) -> Tensor:
    """Return the w that minimizes ½‖w‖² + κ·Σ max(0, 1 − w·(x_j − x_i)) over all pairs i < j.

    This is equation 7 of Abdel-Nasser et al., without smoothing or normalization. It is solved in float64 on the CPU,
    and differentiated implicitly through its optimality conditions.

    Args:
        x: Floating-point sequences [..., T, D], with T ≥ 2.
        kappa: Positive weight κ of the hinge loss.

    Returns:
        [..., D], with the dtype and device of `x`.
    """
    frames = _validate_and_flatten(x, kappa)
    frames = frames - frames.mean(1, keepdim=True)
    frame_count = frames.shape[1]

    # Closed form with all dual variables at their upper bound, which is optimal if no margin exceeds 1.
    w = kappa * torch.arange(1 - frame_count, frame_count, 2).to(frames) @ frames
    scores = (w[:, None] @ frames.mT)[:, 0]
    unsolved = (scores - scores.cummin(1).values > 1).any(1).nonzero()[:, 0]
    if len(unsolved):
        solutions = _solve_rank_svm(frames if len(unsolved) == len(frames) else frames[unsolved], kappa)
        w = w.index_copy(0, unsolved, solutions)
    return w.to(x.dtype).reshape(*x.shape[:-2], x.shape[-1])


def _solve_rank_svm(frames: Tensor, kappa: float) -> Tensor:
    """Solve `frames` [B, T, D] with the Numba kernel, and return w [B, D] with its implicit gradient."""
    batch_size, frame_count, feature_count = frames.shape
    solutions, duals = np.zeros((batch_size, feature_count)), np.zeros((batch_size, frame_count, frame_count))
    map_chunks(solve_hinge, (np.ascontiguousarray(frames.detach().cpu().numpy() * kappa**0.5), solutions, duals))
    w = torch.from_numpy(solutions).to(frames) * kappa**0.5
    if not (frames.requires_grad and torch.is_grad_enabled()):
        return w
    # Near the optimum, w is the sum over the violated pairs plus the minimum-norm correction that keeps the margins of
    # the active pairs equal to 1.
    violated, active = (torch.from_numpy(mask).to(frames) for mask in (duals == 1, (duals > 0) & (duals < 1)))
    violated_sum = kappa * (violated.sum(1) - violated.sum(2))[:, None] @ frames
    laplacian = (active.sum(1) + active.sum(2)).diag_embed() - active - active.mT
    residual = (active.sum(1) - active.sum(2))[..., None] - laplacian @ (frames @ violated_sum.mT)
    implicit_w = violated_sum[:, 0] + (torch.linalg.pinv(laplacian @ frames, rtol=1e-10) @ residual)[..., 0]
    return w + (implicit_w - implicit_w.detach())


def svr_pool(x: Tensor, kappa: float = 1.0) -> Tensor:
    """Return the w that minimizes ½‖w‖² + κ·Σ max(0, |w·x_t − t| − 0.1)² over t = 1…T.

    This regression on time (Fernando et al. 2015) is the most common implementation of rank pooling.

    Args:
        x: Floating-point sequences [..., T, D], with T ≥ 2.
        kappa: Positive weight κ of the squared ε-insensitive loss.

    Returns:
        [..., D], with the dtype and device of `x`.
    """
    frames = _validate_and_flatten(x, kappa)
    gram = frames @ frames.mT
    times = torch.arange(1, frames.shape[1] + 1, dtype=frames.dtype, device=x.device)
    ridge = torch.eye(len(times), dtype=frames.dtype, device=x.device) / (2 * kappa)

    def solve_coefficients(signs: Tensor) -> Tensor:
        """Return the frame coefficients [B, T], given the residual `signs` [B, T], which are 0 inside the ε-tube."""
        active = signs.abs()
        return torch.linalg.solve(
            gram * active[:, None] * active[..., None] + ridge, active * times - _SVR_EPSILON * signs
        )

    with torch.no_grad():  # Newton's method with a line search, until the active set is constant
        step_sizes = 0.5 ** torch.arange(20, dtype=frames.dtype, device=x.device)[:, None]
        coefficients, signs = torch.zeros_like(gram[:, 0]), torch.ones_like(gram[:, 0])
        for _ in range(_MAX_NEWTON_STEPS):
            candidates = coefficients[:, None] + step_sizes * (solve_coefficients(signs) - coefficients)[:, None]
            predicted = candidates @ gram
            slack = ((times - predicted).abs() - _SVR_EPSILON).clamp_min(0)
            objective = (0.5 * candidates * predicted + kappa * slack**2).sum(-1)
            best = torch.arange(len(gram), device=x.device), objective.argmin(1)
            coefficients, previous_signs = candidates[best], signs
            signs = (times - predicted[best]).sign() * (slack[best] > 0)
            if torch.equal(signs, previous_signs):
                break
    return (solve_coefficients(signs)[:, None] @ frames).to(x.dtype).reshape(*x.shape[:-2], x.shape[-1])


def _validate_and_flatten(x: Tensor, kappa: float) -> Tensor:
    """Validate the arguments of a pooling function, and return `x` as [B, T, D] float64."""
    if x.dim() < 2 or x.shape[-2] < 2 or x.shape[-1] < 1:
        raise ValueError(f"x must have shape [..., T, D] with T >= 2 and D >= 1, got {tuple(x.shape)}")
    if not x.is_floating_point():
        raise TypeError(f"x must have a floating-point dtype, got {x.dtype}")
    if not kappa > 0:
        raise ValueError(f"kappa must be positive, got {kappa}")
    return x.reshape(-1, *x.shape[-2:]).double()
