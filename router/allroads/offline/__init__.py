"""The work behind the commands that run on recorded traffic: `record`, `eval`, `tune` and `demo`.

Each part imports only from those above it:

- `recording`: the recording format, the readers of request logs, and `allroads record`. Start here.
- `replay`: runs a policy on recorded replies in place of live models.
- `report`: measures quality and cost, recommends an option, and lays the results out.
- `tuning`: `allroads tune`, and the simulation of a promise.
- `evaluation`: `allroads eval`.
- `demo`: `allroads demo`, and its sample recording.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

Track = Callable[[Sequence[Any], str], Iterable[Any]]
"""Takes the items of a long loop and its description, and yields the items while it shows the progress."""
