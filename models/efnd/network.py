"""The network of EFND's section 3. Equation numbers are the paper's."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from veristream.models import credibility
from veristream.models.efnd.preparation import UNKNOWN

IMAGE_SIZE = 256
WIDTH = 32  # of the visual, textual and fused vectors
WORD_WIDTH = 64
PARTS = ("image", "text", "similarity", "credibility")


class Article(NamedTuple):
    """Word ids, by sentence."""

    headline: list[list[int]]
    body: list[list[int]]
    cut: bool = False  # whether some of the text was past a limit


def squash(y: Tensor) -> Tensor:
    """Eq. 1."""
    square = y.square().sum(-1, keepdim=True)
    return y * (square + 1e-9).sqrt() / (1 + square)


def margin_loss(visual: Tensor, fake: Tensor) -> Tensor:
    """Eq. 2: the capsule of the right class is longer than 0.9, and the other shorter than 0.1."""
    lengths = visual.unflatten(1, (2, -1)).norm(dim=-1)
    right = torch.stack([1 - fake, fake], 1)
    short, long = (0.9 - lengths).relu().square(), (lengths - 0.1).relu().square()
    loss: Tensor = (right * short + 0.5 * (1 - right) * long).sum(1).mean()
    return loss


class Capsules(nn.Module):
    """Section 3.1: five convolutions, a primary layer of 32 capsule types, and one capsule for each class."""

    def __init__(self, iterations: int = 3) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after, size in (3, 16, 5), (16, 32, 5), (32, 64, 5), (64, 128, 5), (128, 256, 9):
            convolution = nn.Conv2d(before, after, size, padding=size // 2)
            nn.init.kaiming_normal_(convolution.weight)
            layers += [convolution, nn.MaxPool2d(2), nn.ReLU()]
        self.convolutions = nn.Sequential(*layers)
        self.primary = nn.Conv2d(256, 512, 9, padding=1)  # padded: five poolings leave only 8 x 8
        self.votes = nn.Parameter(0.05 * torch.randn(2 * 2 * 32, 2, WIDTH // 2, 16))  # W_ij
        self.iterations = iterations

    def forward(self, pixels: Tensor) -> Tensor:  # [batch, 256, 256, 3] bytes
        maps = self.primary(self.convolutions((pixels.float() / 127.5 - 1).permute(0, 3, 1, 2))).float()
        children = squash(maps.permute(0, 2, 3, 1).reshape(len(pixels), -1, 16))
        votes = (self.votes * children[:, :, None, None]).sum(-1)  # Z: [batch, child, parent, 16]
        agreement = torch.zeros_like(votes[..., :1])  # M
        for _ in range(self.iterations):
            parents = squash((agreement.softmax(2) * votes).sum(1))  # X
            agreement = agreement + (votes * parents[:, None]).sum(-1, keepdim=True)
        return parents.flatten(1)


class AttentiveGru(nn.Module):
    """A BiGRU (eq. 3 to 6, 8) whose states are pooled by attention (eq. 7, 9)."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.gru = nn.GRU(before, after // 2, bidirectional=True, batch_first=True)
        self.attention = nn.Sequential(nn.Linear(after, after), nn.Tanh(), nn.Linear(after, 1, bias=False))

    def forward(self, padded: Tensor, lengths: list[int]) -> Tensor:
        packed = pack_padded_sequence(padded, lengths, batch_first=True, enforce_sorted=False)
        states, ends = pad_packed_sequence(self.gru(packed)[0], batch_first=True)
        padding = (torch.arange(states.shape[1]) >= ends[:, None]).to(states.device)
        alpha = self.attention(states).masked_fill(padding[..., None], -torch.inf).softmax(1)
        pooled: Tensor = (alpha * states).sum(1)
        return pooled


class Semantics(nn.Module):
    """Sections 3.2 and 3.3: words to sentences to a document, and the headline against the body."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, WORD_WIDTH, padding_idx=0)
        self.dropout = nn.Dropout(0.3)
        self.words = AttentiveGru(WORD_WIDTH, WORD_WIDTH)
        self.sentences = AttentiveGru(WORD_WIDTH, WIDTH)

    def forward(self, articles: Sequence[Article]) -> tuple[Tensor, Tensor]:
        documents = [article.headline + article.body or [[UNKNOWN]] for article in articles]
        sentences = [sentence for document in documents for sentence in document]
        longest, sizes = max(map(len, sentences)), [len(document) for document in documents]
        ids = torch.tensor([sentence + [0] * (longest - len(sentence)) for sentence in sentences])
        embedded = self.embedding(ids.to(self.embedding.weight.device))
        vectors = self.words(self.dropout(embedded), [len(sentence) for sentence in sentences])
        textual = self.sentences(pad_sequence(list(vectors.split(sizes)), batch_first=True), sizes)
        similarity = [
            functional.cosine_similarity(
                bags[: len(one.headline)].sum(0), bags[len(one.headline) :].sum(0), 0
            )
            for one, bags in zip(articles, embedded.detach().sum(1).split(sizes), strict=True)
        ]  # eq. 10, and 0 without both
        return textual, torch.stack(similarity)[:, None]


class Mfb(nn.Module):
    """Eq. 16 and 17: multimodal factorised bilinear pooling."""

    def __init__(self, factors: int = 5) -> None:
        super().__init__()
        self.u = nn.Linear(WIDTH, WIDTH * factors)
        self.v = nn.Linear(WIDTH, WIDTH * factors)
        nn.init.normal_(self.v.bias)  # so that the text passes where there is no picture

    def forward(self, textual: Tensor, visual: Tensor) -> Tensor:
        pooled = (self.u(textual) * self.v(visual)).unflatten(1, (WIDTH, -1)).sum(2)
        return functional.normalize(pooled * (pooled.abs() + 1e-3).rsqrt())


class Efnd(nn.Module):
    """`parts` names the inputs in use, for the paper's ablations. An input that is missing is zero."""

    def __init__(self, vocabulary: int, parts: Collection[str] = PARTS) -> None:
        super().__init__()
        self.parts = parts
        self.image = Capsules() if "image" in parts else nn.Identity()
        self.text = Semantics(vocabulary)
        self.mfb = Mfb()
        inputs = WIDTH + 1 + credibility.FEATURES
        self.mlp = nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))  # section 3.6

    def forward(
        self, articles: Sequence[Article], visual: Tensor, owner: Tensor, author: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each article's logit and similarity. `visual` has a row a picture, or one of zeros."""
        with torch.autocast(visual.device.type, enabled=False):
            textual, similarity = visual.new_zeros(len(articles), WIDTH), visual.new_zeros(len(articles), 1)
            if "text" in self.parts:
                textual, similarity = self.text(articles)
            context = torch.cat(
                [similarity * ("similarity" in self.parts), author * ("credibility" in self.parts)], 1
            )
            logits = self.mlp(torch.cat([self.mfb(textual[owner], visual), context[owner]], 1))[:, 0]
            worst = logits.new_zeros(len(articles)).scatter_reduce(
                0, owner, logits, "amax", include_self=False
            )
        return worst, similarity[:, 0]
