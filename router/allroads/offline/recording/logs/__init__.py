"""Readers for the formats of request logs, one module each.

To add a format, write a module with `recognises(row)` and `read(row, where)`; `helicone` is a short example.
List it in `formats.LOG_FORMATS`, where the first format that recognises a row wins. If the file wraps its
rows in a new kind of envelope, also make `formats.unwrapped()` take them out.

`logged` has what a reader returns and the helpers that readers share. `checks` then validates the result in
the same way for every format.
"""
