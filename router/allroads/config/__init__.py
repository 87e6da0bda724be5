"""The configuration file: its keys, and how it is read."""

from allroads.config.root import Config, load_config

__all__ = ["Config", "load_config"]
