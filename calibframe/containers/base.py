"""What every container offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np

from calibframe.core import status
from calibframe.core.errors import warn
from calibframe.core.roles import Roles
from calibframe.core.schema import Job, Table


class Source(ABC):
    """A user's data with its roles: jobs go in, labelled results come out."""

    data: Any
    roles: Roles
    is_lazy = False

    @abstractmethod
    def run(self, job: Job) -> Any: ...

    @property
    def keys(self) -> tuple[Hashable, ...]:
        """The key columns or dimensions of a result."""
        return self.roles.keys

    def merged_over(self, over: tuple[Hashable, ...]) -> "Source":
        """The same data with some keys no longer telling groups apart."""
        by = [name for name in self.roles.by if name not in over]
        return self.with_roles(self.roles.updated({"by": by}))

    @abstractmethod
    def with_roles(self, roles: Roles) -> "Source": ...

    def shares_outcomes(self, key: Hashable) -> bool:
        """Whether the levels of a key are assessed on the very same outcomes."""
        return key in self.roles.keys and key not in self.roles.by


def warn_if_contradicted(table: Table) -> None:
    if "status" in table.fields and np.count_nonzero(table.fields["status"] == status.CONTRADICTED):
        warn(
            "The outcomes contradict some predictions of exactly 0 or 1, so results on the log or "
            "logit scale are NaN or infinite, with status 'contradicted'. Use unrounded "
            "predictions, or set a prespecified bound such as clip=1e-3."
        )
