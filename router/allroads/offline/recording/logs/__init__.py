"""Readers for the formats of request logs, one module each.

To add a format, write such a module and list it in `formats.LOG_FORMATS`; `helicone` is the shortest example.
`logged` has what a reader returns and the helpers that readers share. `checks` then validates the result in
the same way for every format.
"""
