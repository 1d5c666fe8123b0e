"""Trains a small model, stops, resumes, and exports two methods without the loss branch."""

import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

import bundler
from samples.common import inspect_verify_bench, output

LABELS = ["horizontal", "vertical"]


class Stripes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.labels = LABELS
        self.conv = spectral_norm(nn.Conv2d(1, 8, 3))
        self.norm = nn.BatchNorm2d(8)
        self.head = nn.Linear(8, len(LABELS))
        self.centres = nn.Embedding(len(LABELS), 8)  # only the loss needs these

    def embed(self, image: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.norm(self.conv(image))
        return features.relu().mean([2, 3])

    def forward(self, image: torch.Tensor, label: torch.Tensor) -> dict[str, torch.Tensor]:
        features = self.embed(image)
        logits = self.head(features)
        spread = nn.functional.mse_loss(features, self.centres(label))
        return {"logits": logits, "loss": nn.functional.cross_entropy(logits, label) + 0.1 * spread}


def batch(step: int, size: int = 32) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy stripes. Each step has its own, so that a resumed run sees the same ones."""
    generator = torch.Generator().manual_seed(step)
    label = torch.randint(2, (size,), generator=generator)
    rows = torch.randn(size, 1, 16, 1, generator=generator).expand(-1, -1, -1, 16)
    image = torch.where(label[:, None, None, None] == 0, rows, rows.mT)
    return image + 0.3 * torch.randn(image.shape, generator=generator), label


def start() -> tuple[Stripes, torch.optim.Optimizer]:
    model = Stripes()
    return model, torch.optim.Adam(model.parameters(), lr=0.02)


def train(model: Stripes, optimizer: torch.optim.Optimizer, steps: range) -> None:
    for step in steps:
        optimizer.zero_grad()
        model(*batch(step))["loss"].backward()
        optimizer.step()


def main() -> None:
    torch.manual_seed(0)
    checkpoint, path = output("stripes.ckpt"), output("stripes.ptl")
    first, optimizer = start()
    train(first, optimizer, range(30))
    state = {"model": first.state_dict(), "optimizer": bundler.optimizer_state(optimizer)}
    torch.save(state, checkpoint)
    train(first, optimizer, range(30, 60))

    model, optimizer = start()
    bundler.load_weights(model, checkpoint)
    bundler.load_optimizer(optimizer, checkpoint)
    train(model, optimizer, range(30, 60))
    pairs = zip(first.state_dict().values(), model.state_dict().values(), strict=True)
    print("Resuming equals continuing:", all(torch.equal(*pair) for pair in pairs))

    images, labels = bundler.InputSpec((None, 1, 16, 16)), bundler.InputSpec((None,), torch.int64)
    specs = {"forward": [images, labels], "embed": [images]}
    exported = bundler.export(model, specs, outputs="logits", constants=["labels"])
    image, label = batch(1000, 200)
    print(f"Right on new images: {(exported(image).argmax(1) == label).float().mean():.0%}")
    print("Weights:", ", ".join(sorted(dict(exported.named_parameters()))))
    bundler.save(exported, path)
    inspect_verify_bench(path)


if __name__ == "__main__":
    main()
