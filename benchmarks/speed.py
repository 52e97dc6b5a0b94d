"""The commands and public classes beside plain scripts: `python benchmarks/speed.py PHYSIONET [ROW ...] [--quick]`.

PHYSIONET is the folder that holds S001 to S008. A ratio is our time over the script's, in this run. Ours runs as it
comes. The script gets the better of two runs, one of them on a single BLAS thread, which small matrices prefer.
The column `usual` is the ratio to its other run, with the default threads.
A command is a whole process on a terminal, with an empty cache. A class is timed once everything is imported.
`replay` and `stream` are paced by the clock, so their processor time is compared.
`live` is paced by a person and has no plain script: `live.py` measures its delay.

The people are simulated strangers: the eight real ones, with each person's channels mixed at random, so that
nobody is a member of the public cohort. From the ninth on, the signal is also shifted in time, so that no trial is a
copy. Only `predict-members` and `reproduce` read the real files; the ninth person of the first is simulated.
"""

import argparse
import os
import pty
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any, NamedTuple

import edfio
import numpy as np
from threadpoolctl import threadpool_limits

RUNS = (4, 8, 12)
CUES = ["--events", "T1=left_hand,T2=right_hand"]
LOOPBACK = Path(__file__).resolve().parents[1] / "tests" / "online" / "loopback.cfg"
LEARNERS = ["MultitaskMetric", "MultitaskLMNN", "AnchorMetric", "FrobeniusMetric"]
KERNELS = ["TraceSSIKDR", "KernelLearner"]
CLASSES = ["load_trials", "MultitaskDecoder", "Cohort", "ReferenceDecoder", "steps", "evaluate()", "OnlineDecoder"]

READ = """
import glob, itertools, pathlib, pickle, sys
import mne, numpy as np
mne.set_log_level("error")
def people():
    files = [path for pattern in sys.argv[1:] for path in sorted(glob.glob(pattern))]
    for _, paths in itertools.groupby(files, lambda path: pathlib.Path(path).parent):
        yield mne.concatenate_raws([mne.io.read_raw_edf(path, preload=True) for path in paths])
def cut(raw, tmin, tmax):
    events, _ = mne.events_from_annotations(raw, {"T1": 1, "T2": 2})
    return mne.Epochs(raw, events, tmin=tmin, tmax=tmax, baseline=None, preload=True)
def trials():
    for raw in people():
        epochs = cut(raw.filter(8, 30, method="iir"), 0.5, 4)
        yield epochs.get_data(), epochs.events[:, 2]
"""
PIPELINE = """
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
pipeline = make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression())
"""
LOAD = "import pickle; pipeline = pickle.load(open('../model.pickle', 'rb'))\n"
SAVE = "pickle.dump(pipeline, open('model.pickle', 'wb'))\n"
FIT = READ + PIPELINE + "pipeline.fit(*map(np.concatenate, zip(*trials())))\n" + SAVE
PREDICT = READ + LOAD + "np.savetxt('out.csv', np.concatenate([pipeline.predict_proba(X) for X, _ in trials()]))"
RECENTRED = PREDICT.replace(LOAD, LOAD + "pipeline[1].tsupdate = True\n")
EVALUATE = """
from sklearn.model_selection import cross_val_score
print([cross_val_score(pipeline, X, y, cv=3).mean() for X, y in trials()])
"""
CHECKS = """
from sklearn.model_selection import cross_val_score
def score(epochs, tmin, tmax, picks=None):
    X = epochs.get_data(picks, tmin=tmin, tmax=tmax)
    print(cross_val_score(pipeline, X, epochs.events[:, 2], cv=3, scoring="roc_auc").mean())
MOTOR = [row + place for row in ("FC", "C", "CP") for place in "31z24"]
EYES, BACK = "Fp1 Fpz Fp2 AF7 AF8 F7 F8".split(), "P7 P8 PO7 PO3 POz PO4 PO8 O1 Oz O2".split()
hertz = np.arange(5.0, 36)
for raw in people():
    mne.datasets.eegbci.standardize(raw)
    epochs, in_band = cut(raw, -2, 4.5), cut(raw.copy().filter(8, 30, method="iir"), -2, 4)
    score(in_band, -2, 0)
    for picks in None, MOTOR, EYES, BACK:
        score(in_band, 0.5, 4, picks)
    score(epochs.copy().pick([*EYES, "T7", "T8", *BACK]).filter(35, None, method="iir"), 0.5, 4)
    for label in "12":
        epochs[label].compute_tfr("morlet", hertz, n_cycles=hertz / 2, picks=["C3", "Cz", "C4"], average=True)
        for start, stop in (-2, 0), (0.5, 4):
            epochs[label].compute_psd("welch", fmin=8, fmax=30, tmin=start, tmax=stop)
"""
MOABB = """
import sys
from moabb.datasets import PhysionetMI
from moabb.evaluations import WithinSessionEvaluation
from moabb.paradigms import LeftRightImagery
data = PhysionetMI(subjects=list(map(int, sys.argv[1].split(","))))
WithinSessionEvaluation(LeftRightImagery(), [data], random_state=0, hdf5_path=".").process({"ts-lr": pipeline})
"""
REPLAY = """
import sys, time
from mne_lsl.player import PlayerLSL
with PlayerLSL(sys.argv[2], annotations=True):
    time.sleep(float(sys.argv[1]))
"""
STREAM = """
import sys, time
import numpy as np
from brainflow import BoardShim, BrainFlowInputParams
from scipy import signal
pipeline.fit(np.random.default_rng(0).normal(size=(20, 16, 500)), [0, 1] * 10)
band, board = signal.butter(4, (8, 30), "bandpass", fs=250, output="sos"), BoardShim(-1, BrainFlowInputParams())
board.prepare_session(), board.start_stream(), time.sleep(2)
for _ in range(10 * (int(sys.argv[1]) - 2)):
    print(pipeline.predict_proba(signal.sosfilt(band, board.get_current_board_data(500)[1:17])[None]))
    time.sleep(0.1)
board.release_session()
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    silence: float
    megabytes: float


class Command(NamedTuple):
    words: list[str]  # the input's words follow these
    script: str
    inputs: dict[str, Callable[[], list[str]]]  # the small one first


class Study:
    def __init__(self, physionet: Path, folder: Path) -> None:
        self.physionet, self.folder = physionet, folder

    def environment(self) -> dict[str, str]:
        """In which MOABB finds the recordings, and leaves the user's settings alone."""
        link = self.folder / "MNE-eegbci-data/files/eegmmidb/1.0.0"
        if not link.exists():
            link.parent.mkdir(parents=True)
            link.symlink_to(self.physionet)
        homes = dict.fromkeys(["MNE_DATA", "_MNE_FAKE_HOME_DIR"], str(self.folder))
        return os.environ | homes | {"MOABB_DOWNLOAD_PROVIDER": "upstream", "LSLAPICFG": str(LOOPBACK)}

    def real(self, person: int) -> list[str]:
        return [str(self.physionet / f"S{person:03}" / f"S{person:03}R{run:02}.edf") for run in RUNS]

    def strangers(self, count: int, first: int = 0) -> list[str]:
        paths = []
        for person in range(first, first + count):
            mixing = np.eye(64) + np.random.default_rng(person).normal(0, 0.1, (64, 64))
            for run, source in enumerate(self.real(person % 8 + 1), 1):
                paths.append(path := self.folder / f"sub-{person + 101}" / f"sub-{person + 101}_run-{run}.edf")
                if not path.exists():
                    edf = edfio.read_edf(source)
                    for channel, samples in zip(edf.signals, mixing @ [one.data for one in edf.signals], strict=True):
                        channel.update_data(np.roll(samples, 777 * (person // 8)))
                    path.parent.mkdir(exist_ok=True)
                    edf.write(path)
        return list(map(str, paths))

    def run(self, *arguments: str, keep: bool = False, **variables: str) -> Cost:
        """A child's peak memory starts from its parent's, so commands are timed before the classes are imported."""
        with TemporaryDirectory(dir=self.folder) as scratch:
            environment = self.environment() | {"BCI_MTML_CACHE": f"{scratch}/cache"} | variables
            screen, terminal = pty.openpty()
            termios.tcsetwinsize(terminal, (24, 120))
            times, shown = [time.perf_counter()], b""
            streams: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
            child = subprocess.Popen(
                [sys.executable, *arguments], cwd=self.folder if keep else scratch, env=environment, **streams
            )
            os.close(terminal)
            with suppress(OSError):  # how Linux ends a terminal's output
                while text := os.read(screen, 65536):
                    times.append(time.perf_counter())
                    shown += text
            _, status, usage = os.wait4(child.pid, 0)
            times.append(time.perf_counter())
            os.close(screen)
        if status:
            sys.exit(f"{arguments[:4]} failed:\n{shown.decode()}")
        return Cost(times[-1] - times[0], usage.ru_utime + usage.ru_stime, np.diff(times).max(), usage.ru_maxrss / 1e3)

    def ours(self, *words: str, keep: bool = False) -> Cost:
        return self.run("-m", "bci_mtml", *words, keep=keep)


def commands(study: Study) -> dict[str, Command]:
    sizes = {"3 files": lambda: study.strangers(1), "27 files": lambda: study.strangers(9)}
    few = {"3 files": lambda: one_data_set(1), "12 files": lambda: one_data_set(4)}
    one = {"1 file": lambda: study.strangers(1)[:1], "3 files": sizes["3 files"]}
    members = {"27 files": lambda: [path for person in range(1, 9) for path in study.real(person)] + ninth()}
    model = {"1 model": list[str]}
    predict = ["predict", *CUES, "--out", "out.csv"]

    def one_data_set(count: int) -> list[str]:
        study.strangers(count)
        return [f"{study.folder}/sub-10[1-{count}]/*.edf"]

    def ninth() -> list[str]:
        (study.folder / "S109").mkdir(exist_ok=True)
        links = [study.folder / "S109" / f"S109R{run:02}.edf" for run in RUNS]
        for link, path in zip(links, study.strangers(1, first=8), strict=True):
            link.hardlink_to(path)
        return list(map(str, links))

    return {
        "predict-public": Command([*predict, "public"], RECENTRED, sizes),
        "predict-members": Command([*predict, "public"], RECENTRED, members),
        "predict-model": Command([*predict, "--allow-unknown", "--no-adapt", "../model.npz"], PREDICT, sizes),
        "inspect": Command(["inspect", *CUES], READ + "for raw in people(): print(raw, raw.annotations)", sizes),
        "inspect-report": Command(["inspect", *CUES, "--report", "out"], READ + PIPELINE + CHECKS, sizes),
        "inspect-model": Command(["inspect", "../model.npz"], LOAD + "print(pipeline)", model),
        "export": Command(["export", "../model.npz", "--out", "out.npz"], LOAD + SAVE, model),
        "fit": Command(["fit", *CUES, "--out", "out.npz"], FIT, sizes),
        "calibrate": Command(["calibrate", *CUES, "--out", "out.npz", "../model.npz"], FIT, one),
        "evaluate": Command(
            ["evaluate", *CUES, "--methods", "ts-lr", "--protocol", "by-run", "--train-runs", "2", "--out", "out"],
            READ + PIPELINE + EVALUATE,
            few,
        ),
        "reproduce": Command(
            ["reproduce", "moabb", "PhysionetMI", "--methods", "ts-lr", "--out", "out", "--subjects"],
            PIPELINE + MOABB,
            {"1 person": lambda: ["1"], "3 people": lambda: ["1,2,3"]},
        ),
        "replay": Command(["replay", "--duration"], REPLAY, {"3 s": lambda: ["3", study.real(1)[0]]}),
        "stream": Command(
            ["stream", "public", "--board", "synthetic", "--duration"], PIPELINE + STREAM, {"5 s": lambda: ["5"]}
        ),
    }


def classes(paths: list[str], n_vectors: int) -> dict[str, tuple[Callable[[], object], Callable[[], object]]]:
    """Ours and the plain way. The plain way to learn a metric is the one that scikit-learn has."""
    import mne
    from pyriemann.estimation import Covariances
    from pyriemann.tangentspace import TangentSpace
    from scipy import signal
    from sklearn.datasets import load_digits
    from sklearn.decomposition import KernelPCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score
    from sklearn.neighbors import KNeighborsClassifier, NeighborhoodComponentsAnalysis
    from sklearn.pipeline import make_pipeline

    import bci_mtml
    from bci_mtml import datasets, decoder, kernel, metric, online

    def load() -> datasets.Trials:
        return datasets.load_trials(paths, events=CUES[1], preparation=datasets.Preparation(), cache=False)

    def read() -> None:
        for path in paths:
            raw = mne.io.read_raw_edf(path, preload=True).filter(8, 30, method="iir")
            mne.Epochs(raw, mne.events_from_annotations(raw, {"T1": 1, "T2": 2})[0], None, 0.5, 2.5, None).get_data()

    def plain() -> Any:
        return make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression())

    def fitted(estimator: Any) -> Callable[[], object]:
        return lambda: estimator.fit(X[::2], y[::2]).predict(X[1::2])

    def push() -> None:
        live = online.OnlineDecoder(cohort, ch_names=raw.ch_names, sfreq=160)
        for start in range(0, samples.shape[1], 16):
            live.push(samples[:, start : start + 16])

    def slide() -> None:
        filtered = signal.sosfilt(signal.butter(4, (8, 30), "bandpass", fs=160, output="sos"), samples)
        for end in range(320, samples.shape[1], 16):
            pipeline.predict_proba(filtered[None, :, end - 320 : end])

    def nca() -> object:
        return make_pipeline(NeighborhoodComponentsAnalysis(), KNeighborsClassifier()).fit(V, digits).predict(V)

    def kernel_nca() -> object:
        return make_pipeline(KernelPCA(64, kernel="rbf"), NeighborhoodComponentsAnalysis()).fit_transform(V, digits)

    def learner(estimator: Any) -> Callable[[], object]:
        return lambda: metric.MultitaskMetricClassifier(estimator).fit(V, digits, tasks=tasks).predict(V, tasks=tasks)

    mne.set_log_level("error")
    trials = load()
    X, y, names = trials.X, trials.y, trials.ch_names
    people = [trials.subject == name for name in np.unique(trials.subject)]
    cohort, pipeline = bci_mtml.public_cohort(names), plain().fit(X[:20], y[:20])
    raw = mne.io.read_raw_edf(paths[0])
    samples = raw.get_data(tmax=3 * len(paths))
    V, digits = (values[:n_vectors] for values in load_digits(return_X_y=True))
    V, tasks = V / 16, np.arange(n_vectors) % 3  # on raw pixels, scikit-learn stops before its first step
    steps = decoder.BandCovariances(sfreq=160), decoder.Recentre(), decoder.CohortMetric(), LogisticRegression()
    return {
        "load_trials": (load, read),
        "MultitaskDecoder": (fitted(bci_mtml.MultitaskDecoder(sfreq=160)), fitted(plain())),
        "Cohort": (
            fitted(bci_mtml.MultitaskDecoder(cohort=bci_mtml.Cohort("public"), ch_names=names, sfreq=160)),
            fitted(plain()),
        ),
        "ReferenceDecoder": (fitted(bci_mtml.ReferenceDecoder("ts-lr")), fitted(plain())),
        "steps": (fitted(make_pipeline(*steps)), fitted(plain())),
        "evaluate()": (
            lambda: bci_mtml.evaluate(trials, ["ts-lr"], protocol="by-run", train_runs=2),
            lambda: [cross_val_score(plain(), X[rows], y[rows], cv=3) for rows in people],
        ),
        "OnlineDecoder": (push, slide),
        **{name: (learner(getattr(metric, name)()), nca) for name in LEARNERS},
        **{
            name: (
                lambda name=name: getattr(kernel, name)().fit(V, digits).transform(V),
                kernel_nca,
            )
            for name in KERNELS
        },
    }


def seconds(work: Callable[[], object]) -> float:
    """The least of as many calls as begin within a second."""
    times: list[float] = []
    while sum(times) < 1:
        times.append(timeit(work, number=1))
    return min(times)


def show(name: str, size: str, ours: float, usual: float, alone: float, more: str = "") -> None:
    ratios = f"{ours / min(usual, alone):6.2f} {ours / usual:6.2f}"
    print(f"{name:17} {size:12} {ours:6.2f} {min(usual, alone):6.2f} {ratios} {more}", flush=True)


def measure(study: Study, rows: list[str], quick: bool) -> None:
    if any("../model" in script + str(words) for name, (words, script, _) in commands(study).items() if name in rows):
        cohort = study.strangers(2, first=30)
        study.ours("fit", *cohort, *CUES, "--out", "model.npz", keep=True)
        study.run("-c", FIT, *cohort, keep=True)
    print(f"{'row':17} {'input':12} {'ours/s':>6} {'plain':>6} {'ratio':>6} {'usual':>6} longest silence")
    for name, (words, script, inputs) in commands(study).items():
        for size in list(inputs)[: 1 if quick else None] * (name in rows):
            given = inputs[size]()
            ours = study.ours(*words, *given)
            theirs = study.run("-c", script, *given), study.run("-c", script, *given, OPENBLAS_NUM_THREADS="1")
            taken = attrgetter("processor_seconds" if name in ("replay", "stream") else "seconds")
            show(name, size, taken(ours), *map(taken, theirs), f"{ours.silence:4.1f} s")
    if "ten-times" in rows:
        words = commands(study)["predict-public"].words
        few, many = (study.ours(*words, *study.strangers(count)) for count in (3, 30))
        print(
            f"predict public, 90 files over 9: {many.seconds / few.seconds:.1f} times the time, "
            f"{many.megabytes / few.megabytes:.2f} times the memory ({many.megabytes:.0f} MB), "
            f"silent for {many.silence:.1f} s"
        )
    chosen = [name for name in CLASSES + LEARNERS + KERNELS if name in rows]
    for n_people, n_vectors in [(1, 150), (3, 600)][: 1 if quick else None] * bool(chosen):
        pairs = classes(study.strangers(n_people), n_vectors)
        for name in chosen:
            if n_people == 1:  # some imports wait for the first call
                list(map(seconds, pairs[name]))
            size = f"{3 * n_people} files" if name in CLASSES else f"{n_vectors} vectors"
            mine, plain = pairs[name]
            with threadpool_limits(1):
                alone = seconds(plain)
            show(name, size, seconds(mine), seconds(plain), alone)


def main() -> None:
    with TemporaryDirectory() as folder:
        known = [*commands(Study(Path(), Path(folder))), "ten-times", *CLASSES, *LEARNERS, *KERNELS]
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("physionet", type=Path)
        parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(known)}")
        parser.add_argument("--quick", action="store_true", help="only the small inputs")
        args = parser.parse_args()
        if unknown := set(args.rows) - set(known):
            parser.error(f"no row is called {', '.join(unknown)}")
        rows = args.rows or [name for name in known if not (args.quick and name in ("ten-times", "predict-members"))]
        measure(Study(args.physionet.resolve(), Path(folder)), rows, args.quick)


if __name__ == "__main__":
    main()
