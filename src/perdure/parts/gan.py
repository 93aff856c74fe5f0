"""A small GAN on whitened coordinates. Its two players take turns, which the engine's one loss cannot express."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from perdure.errors import DivergedError

HIDDEN, BATCH, RATE, BETAS = 128, 128, 2e-4, (0.5, 0.999)


def _mlp(inputs: int, outputs: int) -> nn.Sequential:
    body = (nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2), nn.Linear(HIDDEN, HIDDEN), nn.LeakyReLU(0.2))
    return nn.Sequential(*body, nn.Linear(HIDDEN, outputs))


def fit_gan(points: Tensor, steps: int) -> dict[str, Tensor]:
    """The weights of a forger that maps standard normal z to z + g(z). It starts near the Gaussian of the points."""
    width = points.shape[1]
    forger, critic = _mlp(width, width).to(points.device), _mlp(width, 1).to(points.device)
    forging, judging = (torch.optim.Adam(each.parameters(), RATE, BETAS, fused=True) for each in (forger, critic))
    for _ in range(steps):
        real = points[torch.randint(len(points), (BATCH,))]
        noise = torch.randn_like(real)
        fake = noise + forger(noise)
        _descend(judging, critic, F.softplus(-critic(real)) + F.softplus(critic(fake.detach())))
        _descend(forging, forger, F.softplus(-critic(fake)))
    if not all(weight.isfinite().all() for weight in forger.parameters()):
        raise DivergedError("A GAN's loss stopped being finite. Use generator.kind=gaussian. No model was changed.")
    return forger.state_dict()


def _descend(optimiser: torch.optim.Optimizer, player: nn.Module, losses: Tensor) -> None:
    optimiser.zero_grad()
    losses.mean().backward(inputs=list(player.parameters()))
    optimiser.step()


def forge(weights: Mapping[str, Tensor], noise: Tensor) -> Tensor:
    with torch.device("meta"):
        forger = _mlp(noise.shape[1], noise.shape[1])
    return noise + functional_call(forger, dict(weights), (noise,))
