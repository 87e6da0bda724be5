"""A fault in one line."""


def describe(fault: BaseException) -> str:
    """Of several tasks that failed together, the first speaks for all."""
    if isinstance(fault, BaseExceptionGroup):
        return describe(fault.exceptions[0])
    if isinstance(fault, MemoryError):
        return "out of memory. Use a smaller file, or give the command more memory."
    if isinstance(fault, OSError) and fault.strerror:
        return f"{fault.filename}: {fault.strerror}" if fault.filename else fault.strerror
    return str(fault) or type(fault).__name__
