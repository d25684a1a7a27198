"""Figures beside their targets."""


class Table:
    def __init__(self):
        self.all_met = True
        print(f"{'':46} {'measured':>11} {'against':>11} {'ratio':>6} {'at most':>8}", flush=True)

    def row(self, title, measured, reference, unit, limit):
        ratio = measured / reference
        self.all_met &= ratio <= limit
        figures = "".join(f" {f'{value:.2f} {unit}':>11}" for value in (measured, reference))
        print(
            f"{title:46}{figures} {ratio:6.2f} {limit:8.2f}{'' if ratio <= limit else '  MISSED'}",
            flush=True,
        )
