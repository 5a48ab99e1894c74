"""Small problems, and the SAM family written from the papers on one flat vector."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.func import functional_call
from torch.nn.utils import parameters_to_vector

from steadfit.sharpness import SAM, Batch, Sharpness, bisam_loss

VARIANTS = {
    "sam": Sharpness(rho=0.3),
    "asam": Sharpness(adaptive=True),
    "bisam-log": Sharpness(rho=0.3, ascent="log"),
    "bisam-tanh": Sharpness(rho=0.3, ascent="tanh"),
    "bisam-mix": Sharpness(rho=0.3, ascent="mix"),
    "bisam-asam": Sharpness(ascent="log", adaptive=True),
    "esam": Sharpness(rho=0.2, perturb_share=0.6, row_share=0.5),
    "bisam-esam": Sharpness(rho=0.2, ascent="log", perturb_share=0.6, row_share=0.5),
    "gsam": Sharpness(rho=0.3, gap_weight=0.4, rho_min=0.1),
    "looksam": Sharpness(rho=0.3, every=3),
    "rsam": Sharpness(rho=0.3, weight_noise=0.05),
    "m-sam": Sharpness(rho=0.3, scope="micro_batch"),
    "m-gsam": Sharpness(rho=0.3, gap_weight=0.4, scope="micro_batch"),
    "m-looksam": Sharpness(rho=0.3, every=2, scope="micro_batch"),
}


def network(*middle, dtype=torch.float64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3)).to(dtype)


def stateful_network(dtype=torch.float64):
    return network(nn.BatchNorm1d(6), nn.Dropout(0.3), dtype=dtype)


def sgd(model, settings, lr=0.5, **options):
    return SAM(torch.optim.SGD(model.parameters(), lr=lr), model, settings, **options)


def rows(count=16, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 4, generator=generator).to(dtype)
    return x, (x[:, :3] + 0.5 * torch.randn(count, 3, generator=generator)).argmax(1)


def batches(x, y, size=10):
    return [Batch(*part) for part in zip(x.split(size), y.split(size), strict=True)]


def flat(model):
    return parameters_to_vector(model.parameters()).detach().clone()


def closure_for(model, x, y, loss=F.cross_entropy):
    def closure():
        model.zero_grad()
        value = loss(model(x), y)
        value.backward()
        return value

    return closure


def closures_for(model, x, y, settings):
    def ascent(logits, targets):
        return bisam_loss(logits, targets, phi=settings.ascent)

    return closure_for(model, x, y), settings.ascent and closure_for(model, x, y, ascent)


def assert_same(actual, expected, tolerance=0.0):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def paper_bound(logits, labels, phi):
    """BiSAM's q for each row, letter for letter."""
    margins = logits - logits[range(len(labels)), labels][:, None]
    if phi == "tanh":
        return torch.exp(10 * torch.tanh(0.1 * margins)).sum(1).log() / 10
    if phi == "log":
        return torch.exp(1 - F.softplus(math.log(math.e - 1) - margins)).sum(1).log()
    log, tanh = (
        paper_bound(logits, labels, name) - math.log(logits.shape[1]) / mu
        for name, mu in [("log", 1), ("tanh", 10)]
    )
    return log if log.mean() >= tanh.mean() else tanh


class Reference:
    """Plain gradient descent with any variant, for a model without buffers or dropout."""

    def __init__(self, model, settings, lr):
        self.model, self.settings, self.lr = model, settings, lr
        self.shapes = {name: p.shape for name, p in model.named_parameters()}
        self.w, self.steps = flat(model), 0

    def step(self, chunks, tensor_mask=None, noise=0):
        self.noise = noise
        s, total = self.settings, sum(len(y) for _, y in chunks)
        g = self.gradient(lambda w: sum(self.losses(w, *c).sum() for c in chunks) / total, self.w)
        if self.steps % s.every:
            d = g + s.reuse_weight * g.norm() / self.v.norm() * self.v
        else:
            groups = [[chunk] for chunk in chunks] if s.scope == "micro_batch" else [chunks]
            d = sum(self.sharp_sum(group, tensor_mask) for group in groups) / total
            self.v = d - (g @ d) / (g @ g) * g
            d = d - s.gap_weight * (g - (g @ d) / (d @ d) * d)
        self.w, self.steps = self.w - self.lr * d, self.steps + 1

    def sharp_sum(self, chunks, tensor_mask):
        s = self.settings
        g = self.gradient(
            lambda w: sum(self.losses(w, *c, s.ascent).sum() for c in chunks), self.w + self.noise
        )
        if s.weight_noise:
            g = self.noise + s.gradient_weight * g / sum(len(y) for _, y in chunks)
        if tensor_mask is not None:
            g = g * self.spread(tensor_mask)
        scale = torch.ones_like(g)
        if s.adaptive:
            is_bias = self.spread(["bias" in name for name in self.shapes]).bool()
            scale = torch.where(is_bias, 1.0, self.w.abs() + s.adaptive_floor)
        length = (scale * g).norm()
        moved = self.w + s.rho / s.perturb_share * scale**2 * g / length if length else self.w
        result = 0
        for x, y in chunks:
            rise = self.losses(moved, x, y) - self.losses(self.w, x, y)
            kept = rise.topk(max(1, int(s.row_share * len(y)))).indices
            mean = self.gradient(lambda w, x=x[kept], y=y[kept]: self.losses(w, x, y).mean(), moved)
            result = result + len(y) * mean
        return result

    def losses(self, w, x, y, phi=None):
        parts = w.split([shape.numel() for shape in self.shapes.values()])
        named = {n: p.view(s) for (n, s), p in zip(self.shapes.items(), parts, strict=True)}
        logits = functional_call(self.model, named, x)
        return paper_bound(logits, y, phi) if phi else F.cross_entropy(logits, y, reduction="none")

    def spread(self, per_tensor):
        sizes = torch.tensor([shape.numel() for shape in self.shapes.values()])
        return torch.tensor(per_tensor, dtype=self.w.dtype).repeat_interleave(sizes)

    @staticmethod
    def gradient(function, w):
        w = w.clone().requires_grad_()
        return torch.autograd.grad(function(w), w)[0]


class Spy:
    """A `forward` that records the weights of each pass."""

    def __init__(self, model):
        self.model, self.seen = model, []

    def __call__(self, x):
        self.seen.append([p.detach().clone() for p in self.model.parameters()])
        return self.model(x)

    def moved(self):
        """Tell for each tensor whether any pass saw it perturbed."""
        return [any(not t.equal(ts[0]) for t in ts) for ts in zip(*self.seen, strict=True)]
