"""Measures how long Ctrl-C takes to end endless compiled loops, with Python's own handler and with another."""

import argparse
import os
import signal
import sys
import threading
import time

import gradix as gx
import gradix.numpy as gnp
from gradix import lax

MOST_SECONDS = 0.1


def spin(x):
    return lax.while_loop(lambda x: x.max() < 2, gnp.sin, x)


LOOPS = {
    "one scalar": (spin, ()),
    "an example in each lane": (gx.vmap(spin), (100_000,)),
    "a large array": (spin, (1_000_000,)),
}


def own_handler(number, frame):
    raise KeyboardInterrupt


def latency(call, x, delay: float) -> float:
    """The seconds from a signal, sent `delay` after the start of a call, until its exception."""
    sent = []

    def send() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    try:
        threading.Timer(delay, send).start()
        gx.block_until_ready(call(x))
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]
    raise AssertionError("The loop ended by itself.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="default: %(default)s")
    delays, worst = [0.05 + 0.003 * k for k in range(parser.parse_args().repeats)], []
    for name, (f, shape) in LOOPS.items():
        x = gnp.ones(shape)
        call = gx.jit(f).lower(x).compile()
        for handler in (signal.default_int_handler, own_handler):
            signal.signal(signal.SIGINT, handler)
            worst.append(max(latency(call, x, delay) for delay in delays))
            print(f"{name}, {handler.__name__}: at most {1000 * worst[-1]:.0f} ms")
    return int(max(worst) > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
