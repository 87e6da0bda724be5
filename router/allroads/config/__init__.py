"""The configuration file: its keys, and how it is read."""

from allroads.config.loading import load_config
from allroads.config.root import Config

__all__ = ["Config", "load_config"]
