"""A small study whose work can be counted, failed and held up from outside, through files."""

import os
import sys
import threading
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from bci_mtml.report.results import Variant


@dataclass
class ToyStudy:
    control: Path
    seed: int = 0
    subjects: tuple = ("007", "=A1", "NA")
    units = [f"split {index}" for index in range(6)]
    variants = {"plain": Variant("plain", None, "plain"), "low rank": Variant("low rank", 2, "low rank")}

    @property
    def cells(self):
        return [(unit, variant) for unit in self.units for variant in self.variants]

    @property
    def settings(self):
        return {"seed": self.seed, "subjects": self.subjects, "notes": []}

    def group(self, unit):
        return unit

    def run(self, unit, variant):
        with (self.control / "calls").open("a") as calls:
            calls.write(f"{unit},{variant},{os.getpid()}\n")
        if unit == "split 4":
            (self.control / f"reached-{os.getpid()}").touch()
            wait_for(lambda: not (self.control / "hold").exists())
        if variant == "low rank":
            self._misbehave(unit)
        assert all(pool["num_threads"] == 1 for pool in threadpool_info())
        split = self.units.index(unit)
        random = np.random.default_rng([self.seed, split, len(variant)])
        shared = {"protocol": "random-split", "train_ratio": 0.1, "split": split}
        shared |= {"n_train": np.int64(8), "n_test": 40}
        shared |= {"fit_seconds": 0.5, "data": "toy", "confusion": np.eye(2, dtype=int)}
        accuracies = random.random(len(self.subjects)) * (np.nan if (self.control / "nan").exists() else 1)
        return [
            self.variants[variant].row(**shared, subject=subject, accuracy=accuracy)
            for subject, accuracy in zip(self.subjects, accuracies, strict=True)
        ]

    def _misbehave(self, unit):
        if (self.control / "fail").exists():
            raise np.linalg.LinAlgError("singular")
        if (self.control / "warn").exists():
            warnings.warn(f"No convergence on {unit}", stacklevel=1)
        if (self.control / "crash").exists() and unit == "split 5":
            os._exit(1)

    def calls(self):
        return [tuple(line.split(",")) for line in (self.control / "calls").read_text().splitlines()]

    def held_process(self):
        wait_for(lambda: any(self.control.glob("reached-*")))
        return int(next(self.control.glob("reached-*")).name.split("-")[1])


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


class SlowToEnd:
    """As on a busy machine: the thread that sends this to a worker takes its time to end."""

    def __init__(self):
        self.threads = set()

    def __reduce__(self):
        def linger(frame, event, _):
            if event == "return" and frame.f_code is threading.Thread.run.__code__:
                time.sleep(0.3)

        if threading.current_thread() is not threading.main_thread():
            self.threads.add(threading.current_thread())
            sys.setprofile(linger)
        return str, ()


if __name__ == "__main__":
    from bci_mtml.evaluation.runner import run_study

    study = ToyStudy(Path(sys.argv[1]))
    study.cargo = SlowToEnd()
    try:
        run_study(study, sys.argv[2], jobs=int(sys.argv[3]), progress=False)
    except KeyboardInterrupt:
        sys.exit("A thread is still cleaning up." if study.cargo.threads & set(threading.enumerate()) else 130)
