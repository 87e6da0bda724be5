"""The configuration file: its keys, and how it is read.

Start at `root`, which has `Config` and `load_config`. The other modules have the sections, and
`starter.yaml` is the file that `allroads init` writes.
"""

from allroads.config.root import Config, load_config

__all__ = ["Config", "load_config"]
