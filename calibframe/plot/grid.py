"""A FacetGrid with room for a legend above it and a caption below."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import seaborn as sns
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.lines import Line2D

from calibframe.plot.lettering import Lettering

#: A legend's labels, each with the style of its line.
Entries: TypeAlias = Sequence[tuple[str, dict[str, Any]]]

_GAP_INCHES = 0.08


def _handles(entries: Entries) -> list[Line2D]:
    return [Line2D([], [], markersize=5, **style) for _, style in entries]


def draw_legend(owner: Any, entries: Entries, lettering: Lettering, **options: Any) -> Any:
    # matplotlib drops labels that start with an underscore, so they are filled in afterwards.
    legend = owner.legend(
        _handles(entries), ["-"] * len(entries), frameon=False, handlelength=2.6, **options
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **lettering.style(name))
    return legend


class Grid(sns.FacetGrid):  # type: ignore[misc]
    """It is laid out once, when it is full. Its usual methods keep that layout sound."""

    is_filled = False
    entries: Entries = ()
    caption: Any = None
    #: Points kept free between each panel and its title.
    headroom = 0.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A theme's layout engine knows nothing of the caption. Only this order removes one fully.
        self.figure.set_layout_engine("tight")
        self.figure.set_layout_engine("none")
        # About the panels' final size, against which notes are measured.
        width, height = self.figure.get_size_inches()
        edges = min(0.6 / width, 0.4), min(0.5 / height, 0.4), 0.99, 1 - min(0.25 / height, 0.4)
        self.figure.subplots_adjust(*edges, wspace=0.06, hspace=0.16)

    @property
    def legend(self) -> Any:
        return self.figure.legends[-1] if self.figure.legends else None

    def _inches(self, artist: Any, side: str) -> float:
        size = 0 if artist is None else getattr(artist.get_window_extent(), side)
        return float(size and size / self.figure.dpi + _GAP_INCHES)

    def tight_layout(self, *args: Any, **kwargs: Any) -> "Grid":
        if self.is_filled:
            width, height = self.figure.get_size_inches()
            above, beside = (self.legend, None) if self.entries else (None, self.legend)
            right, top = self._inches(beside, "width"), self._inches(above, "height")
            free = (
                0,
                self._inches(self.caption, "height") / height,
                1 - right / width,
                1 - top / height,
            )
            usual: dict[str, Any] = {"pad": 0.7, "rect": free}
            TightLayoutEngine(*args, **usual | kwargs).execute(self.figure)
        return self

    def set_titles(self, *args: Any, **kwargs: Any) -> "Grid":
        super().set_titles(*args, **{"pad": self.headroom + 6} | kwargs)
        return self

    def add_legend(self, legend_data: Any = None, *args: Any, **kwargs: Any) -> "Grid":
        """Replace the legend with one in seaborn's usual place."""
        if legend_data is None and self.entries:
            self.legend.remove()
            legend_data = dict(zip(dict(self.entries), _handles(self.entries), strict=True))
            kwargs.setdefault("label_order", list(legend_data))
        self.entries = ()
        super().add_legend(legend_data, *args, **kwargs)
        return self

    def lay_out(self, entries: Entries, caption: Any, title_inches: float) -> None:
        """Grow by the height of the legend, the caption and any long titles, and fit the panels."""
        self.entries, self.caption, self.is_filled = entries, caption, True
        n_rows = self.axes.flat[0].get_gridspec().nrows
        more = self._inches(self.legend, "height") + self._inches(caption, "height")
        more += n_rows * (self.headroom / 72 + title_inches)
        self.figure.set_figheight(self.figure.get_figheight() + more)
        self.tight_layout()
