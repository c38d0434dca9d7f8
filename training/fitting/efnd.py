"""Training `efnd` from nothing: cross-entropy on the MLP (eq. 18) plus the capsules' margin loss (eq. 2)."""

import numpy as np
import torch
from more_itertools import chunked
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils.extmath import randomized_svd
from torch import Tensor
from torch.nn import functional

from veristream.models import words
from veristream.models.batches import Floats, image_batch
from veristream.models.efnd.network import WORD_WIDTH, Article, Efnd, margin_loss
from veristream.models.efnd.preparation import UNKNOWN, Vocabulary, prepare
from veristream.models.efnd.scorer import article, inputs, opening
from veristream.models.samples import Picture
from veristream.models.tensors import Hardware, restore, stored
from veristream.models.text import clean
from veristream.training.examples import Example, hold_out
from veristream.training.fitting.familiarity import fit_letters
from veristream.training.fitting.loop import Loop, shuffled
from veristream.training.fitting.recipe import Fitted, Recipe

EPOCHS = 8
BATCH = 32  # the paper's
LEARNING_RATE = 5e-3
CAPSULE_PACE = 0.02  # of the learning rate: wide convolutions without normalisation diverge at more
VOCABULARY = 20_000
BODY_SENTENCES = 24  # a step sees a run of this many; validation and serving read them all

Step = list[tuple[Example, Article]]


def fit(examples: list[Example], recipe: Recipe) -> Fitted:
    hardware = Hardware.choose()
    torch.manual_seed(recipe.seed)
    taught, held = hold_out(examples, recipe.split, recipe.seed)
    if start := recipe.start:
        weights = start.weights("head")
        known = weights["vocabulary"].tobytes().decode().split("\n")
        network = Efnd(len(Vocabulary(known)), recipe.parts)
        restore(network, weights)
    else:
        known, vectors = _word_vectors(taught, recipe.seed)
        network = Efnd(len(Vocabulary(known)), recipe.parts)
        network.text.embedding.weight.data[UNKNOWN] = 0
        network.text.embedding.weight.data[UNKNOWN + 1 :, : vectors.shape[1]] = torch.from_numpy(vectors)
    vocabulary = Vocabulary(known)
    lessons, checks = ([(one, article(one.sample, vocabulary)) for one in some] for some in (taught, held))

    def see(pictures: list[Picture]) -> Tensor:
        visual: Tensor = network.image(*hardware.tensors(image_batch(pictures).inputs))
        return visual

    def forward(step: Step) -> tuple[Tensor, Tensor]:
        visual, owner, author = inputs(network, [one.sample for one, _ in step], see, recipe.network_start)
        logits, _ = network(
            [_excerpt(text) if network.training else text for _, text in step], visual, owner, author
        )
        fake = logits.new_tensor([one.fake for one, _ in step])
        loss = functional.binary_cross_entropy_with_logits(logits, fake)
        if network.training and (seen := visual.any(1)).any():
            loss = loss + margin_loss(visual[seen], fake[owner][seen])
        return logits, loss

    losses = Loop(
        network,
        hardware,
        batches=lambda random: shuffled(lessons, BATCH, random),
        loss=lambda step: forward(step)[1],
        validate=lambda: (
            sum(forward(step)[1].item() * len(step) for step in chunked(checks, BATCH)) / len(checks)
        ),
        epochs=recipe.epochs or EPOCHS,
        learning_rate=LEARNING_RATE,
        pace=lambda name: CAPSULE_PACE if name.startswith("image.") else 1.0,
        seed=recipe.seed,
        checkpoint=recipe.checkpoint(examples),
    ).run()

    with torch.no_grad(), hardware.autocast():
        logits = torch.cat([forward(step)[0] for step in chunked(checks, BATCH)]).double().cpu().numpy()
    head = stored(network) | {"vocabulary": np.frombuffer("\n".join(known).encode(), np.uint8)}
    openings = words.letters([opening(one.sample) for one in held + taught])
    parts = {"head": head, "familiar": fit_letters(openings, np.arange(len(examples)) < len(held))}
    return Fitted(None, {"parts": list(recipe.parts)}, parts, held, logits, {"validation_loss": list(losses)})


def _word_vectors(examples: list[Example], seed: int) -> tuple[list[str], Floats]:
    """The paper names no embeddings. These start from a latent semantic analysis of the training rows."""
    posts = (one.sample.post for one in examples)
    documents = [
        ["post", *(word for line in prepare(clean(f"{p.text}\n{p.body}")) for word in line)] for p in posts
    ]
    counter = TfidfVectorizer(analyzer=list, min_df=2, max_features=VOCABULARY, sublinear_tf=True)
    counts = counter.fit_transform(documents)
    vectors = (
        randomized_svd(counts, min(WORD_WIDTH, *counts.shape), random_state=seed)[2].T * counter.idf_[:, None]
    )
    return list(counter.get_feature_names_out()), np.tanh(0.3 * vectors / vectors.std()).astype(np.float32)


def _excerpt(text: Article) -> Article:
    first = int(torch.randint(max(len(text.body) - BODY_SENTENCES, 0) + 1, ()))
    return Article(text.headline, text.body[first : first + BODY_SENTENCES])
