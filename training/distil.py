"""The compact encoder: SigLIP at a third of its work, taught by the full one through LoRA.

Only the wording score sees labels, and only those of its own file. So validation on others is fair.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from more_itertools import chunked
from sklearn.cluster import AgglomerativeClustering
from torch import Tensor
from torch.nn import functional

from veristream.errors import InputError, SettingsError
from veristream.events import digest
from veristream.models.batches import MERGE_PLAN, Floats, TextLayout
from veristream.models.bundle import EncoderSpec, Lora, Weights
from veristream.models.embeddings import Embeddings
from veristream.models.encoder import DualEncoder, describe
from veristream.models.engines.plain import PlainEngine
from veristream.models.hub import DEFAULT_BACKBONE
from veristream.models.samples import Picture
from veristream.models.tensors import Hardware, stored
from veristream.models.text import WINDOW_TOKENS, Tokens, clean
from veristream.models.token_merging import TOKEN_MERGES, schedule
from veristream.paths import cache_path
from veristream.training.examples import hashes, load_examples
from veristream.training.features import embed_all, stored_embeddings, with_ranges
from veristream.training.fitting.loop import Loop, shuffled
from veristream.training.fitting.recipe import Recipe
from veristream.training.loaders import Reader
from veristream.training.progress import progress, say
from veristream.training.train import Encoder

IMAGE_SIZE = 112
LORA = Lora(rank=16, alpha=32, targets=r".*\.layers\.\d+\..*(_proj|fc1|fc2)|image\.model\.head\.mlp\.fc\d")
IMAGE_EPOCHS = 5
FILE_TEXTS, FILE_LEADS = 3000, 300  # from each file, for the full encoder to teach
PLAN_TEXTS = 16  # for each length
HELD_OUT = 25  # one item in this many validates


@dataclass(frozen=True)
class Lesson:
    tokens: Tokens
    target: Floats | None = None
    fake: bool | None = None


class Distiller:
    def __init__(self, full: EncoderSpec, seed: int) -> None:
        if full.family != "siglip":
            raise SettingsError("only a SigLIP backbone can be distilled")
        self.spec = full.model_copy(update={"image_size": IMAGE_SIZE, "compact": True, "lora": LORA})
        self._seed = seed
        self._hardware = Hardware.choose()
        self._full = DualEncoder(full)
        self._teacher: Embeddings = stored_embeddings(full, {}, PlainEngine(self._full, self._hardware))
        self.windows = self._teacher.windows
        torch.manual_seed(seed)
        self._student = DualEncoder(self.spec)

    def images(self, pictures: Sequence[Picture]) -> Weights:
        """Teach the image tower, from pictures at the full encoder's size."""
        found, _ = embed_all(self._teacher, pictures, [])
        targets = _Targets(list(found.values()), self._hardware)

        def loss(batch: list[Picture]) -> Tensor:
            pixels = torch.cat([_view(picture, self._student.image.training) for picture in batch])
            output = self._student.image(pixels.to(self._hardware.device))
            return targets.error(output, [found[picture.key] for picture in batch]).mean()

        held, taught = pictures[::HELD_OUT], [p for i, p in enumerate(pictures) if i % HELD_OUT]
        say(f"Distilling the image tower on {len(taught):,} pictures")
        Loop(
            self._student.image,
            self._hardware,
            batches=lambda random: shuffled(taught, 16, random),
            loss=loss,
            validate=lambda: float(np.mean([loss(batch).item() for batch in chunked(held, 16)])),
            epochs=IMAGE_EPOCHS,
            learning_rate=1e-3,
            seed=self._seed,
            checkpoint=cache_path("runs") / digest(self.spec.model_dump(), self._seed, list(found)),
        ).run()
        config = self._student.image.model.config
        merges = schedule(config.num_hidden_layers, (IMAGE_SIZE // config.patch_size) ** 2)
        return {TOKEN_MERGES: np.array(merges, np.uint8)} | {
            name: value for name, value in stored(self._student).items() if name.startswith("image.")
        }

    def text(self, texts: Sequence[str], labelled: dict[str, bool]) -> Weights:
        """Teach the full tower's embeddings of `texts`, and the wording score of `labelled`."""
        _, found = embed_all(self._teacher, [], texts)
        targets = _Targets(list(found.values()), self._hardware)
        tokens = self.windows.tokens
        lessons = [Lesson(tokens(text), found.get(text), labelled.get(text)) for text in found | labelled]
        plan = {MERGE_PLAN: self._merge_plan([lesson.tokens for lesson in lessons])}
        layout = TextLayout(self.spec, plan)

        def batches(some: list[Lesson], random: np.random.Generator) -> list[list[Lesson]]:
            groups = ([some[i] for i in group] for group in layout.groups([one.tokens for one in some]))
            steps = [batch for group in groups for batch in shuffled(group, 32, random)]
            return [steps[index] for index in random.permutation(len(steps))]

        def loss(batch: list[Lesson]) -> Tensor:
            inputs = layout.batch([lesson.tokens for lesson in batch]).inputs
            output = self._student.text(*self._hardware.tensors(inputs))
            total: Tensor = output.new_zeros(())
            if copied := {i: one.target for i, one in enumerate(batch) if one.target is not None}:
                total += 4 * targets.error(output[list(copied), :-1], list(copied.values())).sum()
            if judged := {i: float(one.fake) for i, one in enumerate(batch) if one.fake is not None}:
                labels = output.new_tensor(list(judged.values()))
                total += functional.binary_cross_entropy_with_logits(
                    output[list(judged), -1], labels, reduction="sum"
                )
            return total / len(batch)

        held, taught = lessons[::HELD_OUT], [one for i, one in enumerate(lessons) if i % HELD_OUT]
        checks = batches(held, np.random.default_rng(self._seed))
        say(f"Distilling the text tower on {len(taught):,} texts")
        Loop(
            self._student.text,
            self._hardware,
            batches=lambda random: batches(taught, random),
            loss=loss,
            validate=lambda: sum(loss(batch).item() * len(batch) for batch in checks) / len(held),
            epochs=1,
            learning_rate=4e-4,
            seed=self._seed,
            checkpoint=cache_path("runs") / digest(self.spec.model_dump(), self._seed, list(found), labelled),
        ).run()
        return plan | {
            name: value for name, value in stored(self._student).items() if name.startswith("text.")
        }

    def _merge_plan(self, texts: Sequence[Tokens]) -> np.ndarray:
        """For each length, cluster the positions whose states are alike in the full tower."""
        random = np.random.default_rng(self._seed)
        plan = np.zeros((WINDOW_TOKENS + 1, WINDOW_TOKENS), np.uint8)
        for length in progress(range(1, WINDOW_TOKENS + 1), "Planning merges", WINDOW_TOKENS):
            examples = []
            for picks in random.integers(len(texts), size=(PLAN_TEXTS, length)):
                words = [token for pick in picks for token in texts[pick][:-1]]
                examples.append((*words[: length - 1], texts[0][-1]))
            [ids] = self._hardware.tensors(self._teacher.layout.batch(examples).inputs)
            states = []
            with torch.no_grad(), self._hardware.autocast():
                x = self._full.text.model.embeddings(ids)
                for layer in self._full.text.model.encoder.layers[:8]:
                    x = layer(x, None)
                    states.append(functional.layer_norm(x.float(), x.shape[-1:]))
            positions = torch.cat(states[::3]).transpose(0, 1).flatten(1)[:-1].cpu().numpy()
            slots = min(48, -(-(length + 8) // 4) * 4)
            plan[length] = [*AgglomerativeClustering(slots - 1).fit_predict(positions), slots - 1]
        return plan


class _Targets:
    """Squared error between directions, as a share of the targets' variance."""

    def __init__(self, vectors: list[Floats], hardware: Hardware) -> None:
        self._hardware = hardware
        self._variance = self._directions(vectors).var(0).sum()

    def error(self, output: Tensor, vectors: list[Floats]) -> Tensor:
        return (functional.normalize(output) - self._directions(vectors)).square().sum(1) / self._variance

    def _directions(self, vectors: list[Floats]) -> Tensor:
        return functional.normalize(self._hardware.tensors([np.stack(vectors)])[0])


def _view(picture: Picture, jitter: bool) -> Tensor:
    """The picture at the compact size. Trimming its edges at random keeps the tower from memorising it."""
    size = len(picture.pixels)
    top, bottom, left, right = torch.randint(size // 12 if jitter else 1, (4,)).tolist()
    pixels = torch.tensor(picture.pixels[top : size - bottom, left : size - right]).permute(2, 0, 1)[None]
    small = functional.interpolate(pixels.float(), (IMAGE_SIZE, IMAGE_SIZE), mode="bilinear", antialias=True)
    return small.permute(0, 2, 3, 1)


def distil(reader: Reader, files: Sequence[Path], wording: Path, recipe: Recipe) -> Encoder:
    """Make a compact encoder from the posts in `files` and `wording`, and the labels in `wording` alone."""
    full = describe(recipe.backbone or DEFAULT_BACKBONE)
    distiller = Distiller(full, recipe.seed)
    sets = [load_examples(reader, [file], full.image_size, recipe.reposts) for file in (*files, wording)]
    samples = [one.sample for examples in sets[:-1] for one in examples]
    pictures = list({picture.key: picture for sample in samples for picture in sample.pictures}.values())
    if len(pictures) < HELD_OUT:
        raise InputError(
            f"distilling needs at least {HELD_OUT} distinct pictures, and does well with thousands"
        )
    texts = []
    for examples in sets:
        posts = [one.sample.post for one in examples]
        texts += [window for post in posts for window in distiller.windows.split(clean(post.text))][
            :FILE_TEXTS
        ]
        texts += [clean(post.body[:1000]) for post in posts if post.body][:FILE_LEADS]
    labelled = {text: one.fake for one in sets[-1] if (text := clean(one.sample.post.text))}
    adapter = distiller.images(pictures) | distiller.text(texts, labelled)
    return Encoder(distiller.spec, with_ranges(distiller.spec, adapter, samples), frozenset(hashes(sets[-1])))
