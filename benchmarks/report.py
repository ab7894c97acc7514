"""Figures beside their targets."""


def target(label, value, *, at_least=None, under=None):
    met = value >= at_least if under is None else value < under
    aim = f"at least {at_least:g}" if under is None else f"under {under:g}"
    print(f"  {label:<42}{value:>9.2f}   {aim}: {'met' if met else 'MISSED'}", flush=True)
