"""Figures beside their targets."""

from contextlib import contextmanager

import psutil


def target(label, value, *, at_least=None, under=None):
    met = value >= at_least if under is None else value < under
    aim = f"at least {at_least:g}" if under is None else f"under {under:g}"
    print(f"  {label:<42}{value:>9.2f}   {aim}: {'met' if met else 'MISSED'}", flush=True)


@contextmanager
def noting_stolen_time():
    """A virtual machine's host may keep it waiting, which lengthens every wake-up."""
    before = psutil.cpu_times()
    yield
    after = psutil.cpu_times()
    stolen, worked = after.steal - before.steal, after.user + after.system - before.user - before.system
    print(f"  The host withheld {stolen / (stolen + worked):.0%} of the CPU time that was asked for.", flush=True)
