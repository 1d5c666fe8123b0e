"""Small models that keep state, feed each other or generate tokens."""

import torch
from torch import nn

from tests.support.programs import lowered_once, program

WORDS, WIDTH, LONGEST = 7, 8, 24


class Smoother(nn.Module):
    """Keeps its state inside. With `forgets_from`, it loses that state from this call on."""

    def __init__(self, forgets_from=10**9):
        super().__init__()
        self.register_buffer("level", torch.zeros(1, 1))
        self.register_buffer("calls", torch.zeros(1))
        self.forgets_from = forgets_from

    def forward(self, x):
        kept = self.level * (self.calls < self.forgets_from)
        self.level.copy_(0.8 * kept + x.abs().mean(-1, keepdim=True))
        self.calls.add_(1)
        return self.level + 0


class Recurrent(nn.Module):
    """Takes its state as an argument, and gives the next."""

    def __init__(self, decay=0.8):
        super().__init__()
        self.decay = decay

    def forward(self, x, hidden):
        hidden = self.decay * hidden + x.abs().mean(-1, keepdim=True)
        return torch.tanh(hidden), hidden


class Pipeline(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.scale = nn.Linear(4, 300), nn.Linear(300, 5), scale

    @torch.jit.export
    def encode(self, x):
        return {"features": self.first(x), "size": x.sum()}

    @torch.jit.export
    def decode(self, features):
        return self.second(features) * self.scale


class Plain(nn.Module):
    """A language model that is given all tokens each time."""

    def __init__(self, seed=3):
        super().__init__()
        torch.manual_seed(seed)
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LONGEST, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, input_ids):
        places = self.places(torch.arange(input_ids.shape[1]))
        return self.head(torch.sin(self.words(input_ids).cumsum(1) + places))

    def greedy(self, prompt, count):
        tokens = list(prompt)
        for _ in range(count):
            tokens.append(int(Plain.forward(self, torch.tensor([tokens]))[0, -1].argmax()))
        return tokens[len(prompt) :]


class Cached(Plain):
    """The same with a static cache, as transformers exports one."""

    def __init__(self, seed=3):
        super().__init__(seed)
        self.register_buffer("cache", torch.zeros(LONGEST, WIDTH))

    def forward(self, input_ids, cache_position):
        self.cache.index_copy_(0, cache_position, self.words(input_ids)[0])
        visible = (torch.arange(24)[None] <= cache_position[:, None]).float()
        return self.head(torch.sin(visible @ self.cache + self.places(cache_position)))[None]


class Llama(Cached):
    """The same as ExecuTorch's LLM runner calls it: a start position in, and the last row out."""

    def forward(self, tokens, input_pos):
        return Cached.forward(self, tokens, input_pos + torch.arange(tokens.shape[1]))[:, -1]


@lowered_once
def language_program(model, *, dynamic=True, metadata=None):
    length = 3 if dynamic else 1
    tokens, size = torch.zeros(1, length).long(), torch.export.Dim("size", max=LONGEST - 1)
    inputs = {
        Plain: [(tokens, {1: size})],
        Cached: [(tokens, {1: size}), (torch.arange(length), {0: size})],
        Llama: [(tokens, {1: size}), (torch.zeros(1).long(), None)],
    }[type(model)]
    args, shapes = zip(*inputs, strict=True)
    options = {"dynamic_shapes": shapes} if dynamic else {}
    model.requires_grad_(False)
    return program({"forward": (model, args, options)}, constant_methods=metadata)


@lowered_once
def smoother_program(model, chunk=10):
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    passes = [InitializedMutableBufferPass(["level", "calls"])]
    return program({"forward": (model, (torch.ones(1, chunk),))}, passes=passes)


class Stage(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, input_pos):
        return self.model(tokens, input_pos)


def two_methods(share):
    from executorch.exir.passes import MemoryPlanningPass

    stage, start = Stage(Llama().requires_grad_(False)), torch.zeros(1).long()
    shapes = {"dynamic_shapes": ({1: torch.export.Dim("size", max=3)}, None)}
    methods = {
        "prefill": (stage, (torch.zeros(1, 3).long(), start), shapes),
        "decode": (stage, (torch.zeros(1, 1).long(), start)),
    }
    planning = MemoryPlanningPass(share_mutable_buffers=share)
    stated = {"get_max_seq_len": 3, "get_max_context_len": LONGEST}
    return program(methods, constant_methods=stated, memory_planning_pass=planning)
