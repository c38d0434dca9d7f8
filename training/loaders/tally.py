"""What a read found and what it lost."""

from collections import Counter
from dataclasses import dataclass, field

from veristream.events import Label

ByClass = Counter[Label | None]


@dataclass
class Tally:
    """Counts by class, because a model learns from what is missing more often in one class."""

    rows: ByClass = field(default_factory=Counter)
    missing_rows: ByClass = field(default_factory=Counter)
    images: ByClass = field(default_factory=Counter)  # that the rows name, the missing ones included
    missing_images: ByClass = field(default_factory=Counter)
    bad_lines: int = 0
    without_post: int = 0  # events, such as likes

    def losses(self) -> dict[str, object]:
        """The counts of what was missing, as JSON values."""
        missing = {"missing_rows": self.missing_rows, "missing_images": self.missing_images}
        return {"bad_lines": self.bad_lines} | {
            name: {label or "unlabelled": count for label, count in counts.items()}
            for name, counts in missing.items()
        }

    def summary(self) -> str:
        parts = [f"Read {_counted(self.rows, 'row')}"]
        if self.images.total():
            parts[0] += f" naming {_counted(self.images, 'image')}"
        parts.append(
            f"Missing: {_counted(self.missing_rows, 'row')}, {_counted(self.missing_images, 'image')}"
        )
        if self.without_post:
            parts.append(f"Events without a post: {self.without_post:,}")
        if self.bad_lines:
            parts.append(f"Bad lines: {self.bad_lines:,}")
        return ". ".join(parts) + "."


def _counted(counts: ByClass, noun: str) -> str:
    total = counts.total()
    text = f"{total:,} {noun}{'' if total == 1 else 's'}"
    if total == counts[None]:
        return text
    unlabelled = f", {counts[None]:,} unlabelled" if counts[None] else ""
    return f"{text} ({counts['fake']:,} fake, {counts['real']:,} real{unlabelled})"
