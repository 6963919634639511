"""The logger "gradix"."""


def warn(message: str, *values: object) -> None:
    import logging  # Slow to import, and most programs have nothing to log.

    logging.getLogger("gradix").warning(message, *values, stacklevel=2)
