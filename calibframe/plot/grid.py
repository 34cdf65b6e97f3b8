"""A FacetGrid with room for a legend above it and a caption below."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import seaborn as sns
from matplotlib.lines import Line2D

#: A legend's labels, each with the style of its line.
Entries: TypeAlias = Sequence[tuple[str, dict[str, Any]]]

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


def _handles(entries: Entries) -> list[Line2D]:
    return [Line2D([], [], markersize=5, **style) for _, style in entries]


def draw_legend(owner: Any, entries: Entries, **options: Any) -> Any:
    # matplotlib drops labels that start with an underscore, so they are filled in afterwards.
    legend = owner.legend(
        _handles(entries), ["-"] * len(entries), frameon=False, handlelength=2.6, **options
    )
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **AS_TYPED)
    return legend


class Grid(sns.FacetGrid):  # type: ignore[misc]
    """It is laid out once, when it is full. Its usual methods keep that layout sound."""

    _is_filled = False
    _entries: Entries = ()
    #: Points kept free between each panel and its title.
    headroom = 0.0

    def tight_layout(self, *args: Any, **kwargs: Any) -> "Grid":
        if self._is_filled:
            super().tight_layout(*args, **kwargs)
        return self

    def set_titles(self, *args: Any, **kwargs: Any) -> "Grid":
        super().set_titles(*args, **{"pad": self.headroom + 6} | kwargs)
        return self

    def add_legend(self, legend_data: Any = None, *args: Any, **kwargs: Any) -> "Grid":
        """Replace the legend with one in seaborn's usual place."""
        if legend_data is None and self._entries:
            self._legend.remove()
            legend_data = dict(zip(dict(self._entries), _handles(self._entries), strict=True))
            kwargs.setdefault("label_order", list(legend_data))
        super().add_legend(legend_data, *args, **kwargs)
        return self

    def lay_out_roughly(self) -> None:
        """Give the panels about their final size, against which notes are measured."""
        width, height = self.figure.get_size_inches()
        edges = min(0.6 / width, 0.4), min(0.5 / height, 0.4), 0.99, 1 - min(0.25 / height, 0.4)
        self.figure.subplots_adjust(*edges, wspace=0.06, hspace=0.16)

    def lay_out(self, entries: Entries, caption: Any, **legend_options: Any) -> None:
        figure, self._entries, self._is_filled = self.figure, entries, True
        if entries:
            self._legend = draw_legend(figure, entries, loc="upper center", **legend_options)
        above, below = (
            0 if each is None else each.get_window_extent().height / figure.dpi + 0.08
            for each in (self.legend, caption)
        )
        height = figure.get_figheight() + above + below + self.headroom / 72 * self._nrow
        figure.set_figheight(height)
        self._tight_layout_rect = [0, below / height, 1, 1 - above / height]
        self.tight_layout(pad=0.7)
