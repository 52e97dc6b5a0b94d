"""The public cohort's costs and its gain under MOABB: `python benchmarks/cohort.py [PART ...]`.

PhysioNet 1-8 is read from MNE's data folder. `everyone` stands for the other 101 people with links to those eight.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import mne
import numpy as np
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from bci_mtml import Cohort, MultitaskDecoder, public_cohort
from bci_mtml.datasets import Preparation
from bci_mtml.evaluation.reproductions import EIGHT_CHANNELS
from bci_mtml.online import OnlineDecoder

MOTOR = "Fz FC3 FC1 FCz FC2 FC4 C5 C3 C1 Cz C2 C4 C6 CP3 CP1 CPz CP2 CP4 P1 Pz P2 POz".split()  # noqa: SIM905
FILES = "MNE-eegbci-data/files/eegmmidb/1.0.0"


def cache() -> None:
    """Each call is in a new process, and is timed after the imports. The package serves no band as wide as 4-40 Hz."""
    script = (
        "import time; from bci_mtml import public_cohort; from bci_mtml.datasets import Preparation; "
        "start = time.process_time(); public_cohort({}, preparation=Preparation({})); "
        "print(time.process_time() - start)"
    )
    with tempfile.TemporaryDirectory() as folder:

        def seconds(band: tuple[float, float]) -> float:
            variables = os.environ | {"BCI_MTML_CACHE": folder}
            return float(subprocess.check_output([sys.executable, "-c", script.format(MOTOR, band)], env=variables))

        packaged, cold, cached = map(seconds, [Preparation().band, (4, 40), (4, 40)])
        size = sum(path.stat().st_size for path in Path(folder).rglob("*.npz")) / 8e6
    print(f"22 channels from the package: {packaged:.2f} s, {cold / packaged:.0f} times faster than from the files")
    print(f"another band from the cache: {cached:.2f} s, {cold / cached:.0f} times faster; {size:.2f} MB a person")


def everyone() -> None:
    real = Path(mne.get_config("MNE_DATA") or Path.home() / "mne_data") / FILES
    with tempfile.TemporaryDirectory() as folder:
        for number in range(1, 110):
            (person := Path(folder, FILES, f"S{number:03}")).mkdir(parents=True)
            for path in real.glob(f"S{(number - 1) % 8 + 1:03}/*.edf"):
                (person / f"S{number:03}{path.name[4:]}").symlink_to(path)
        os.environ.update(MNE_DATASETS_EEGBCI_PATH=folder, BCI_MTML_CACHE=folder)
        start = time.process_time()
        public_cohort(subjects="all")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"109 people on 64 channels: {time.process_time() - start:.0f} s, process peak {peak:.2f} GB")


def bands() -> None:
    """What the narrow bands cost in a fit's memory and in a decision's time."""
    trials = Cohort().trials()
    peaks = []
    for features in ("auto", "covariance"):
        tracemalloc.start()
        MultitaskDecoder(features=features).fit(trials)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    print(f"fitting eight people on 64 channels: {peaks[0] / peaks[1]:.2f} times the memory of one band")
    for names in (EIGHT_CHANNELS, None):
        trials = Cohort(subjects=[8]).trials(names, preparation=Preparation(causal=True))
        raw = mne.io.read_raw(next(Path(mne.get_config("MNE_DATA") or "~/mne_data").expanduser().rglob("S008R04.edf")))
        mne.datasets.eegbci.standardize(raw)
        signal = raw.get_data(list(trials.ch_names))[:, : 100 * 160] * 1e6
        model = public_cohort(names, subjects=range(1, 8), preparation=trials.preparation).calibrate(trials)
        peer = make_pipeline(Covariances("oas"), TangentSpace(), LogisticRegression()).fit(trials.X, trials.y)
        online = OnlineDecoder(model, step=0.125)
        times = []
        for index, chunk in enumerate(np.split(signal, 800, axis=1)):
            marks = [time.process_time()]
            decided = online.push(chunk)
            marks.append(time.process_time())
            peer.predict_proba(trials.X[[index % len(trials)]])
            times += [np.diff([*marks, time.process_time()])] * len(decided)
        ours, theirs = np.median(times, axis=0)
        print(f"a decision on {len(signal)} channels: {ours / theirs:.2f} times pyRiemann's predict on one band")


def under_moabb() -> None:
    """Each person's cohort is the other seven. Across subjects, four people are evaluated and four are the cohort.

    Across sessions, a run stands for a session.
    """
    from moabb.datasets import PhysionetMI
    from moabb.evaluations import CrossSessionEvaluation, CrossSubjectEvaluation, WithinSessionEvaluation
    from moabb.paradigms import LeftRightImagery

    class RunsAsSessions(PhysionetMI):
        def _get_single_subject_data(self, subject: int) -> dict[str, dict[str, mne.io.BaseRaw]]:
            runs = list(super()._get_single_subject_data(subject)["0"].values())[:3]
            return {str(index): {"0": raw} for index, raw in enumerate(runs)}

    for kind in (WithinSessionEvaluation, CrossSessionEvaluation, CrossSubjectEvaluation):
        scores = []
        for group in np.split(np.arange(1, 9), 2 if kind is CrossSubjectEvaluation else 8):
            people = group.tolist()
            others = [number for number in range(1, 9) if number not in people]
            data = (RunsAsSessions if kind is CrossSessionEvaluation else PhysionetMI)(subjects=people)
            data.n_sessions = 3 if kind is CrossSessionEvaluation else 1
            pipelines = {
                "blank": make_pipeline(MultitaskDecoder()),
                "public": make_pipeline(MultitaskDecoder(cohort=Cohort(subjects=others))),
            }
            with tempfile.TemporaryDirectory() as folder:
                evaluation = kind(LeftRightImagery(channels=MOTOR), [data], 0, hdf5_path=folder, return_epochs=True)
                results = evaluation.process(pipelines)
            scores += results.pivot_table("score", "subject", "pipeline", observed=True).to_numpy().tolist()
        blank, public = 100 * np.transpose(scores)
        print(f"{kind.__name__}: AUC {blank.mean():.1f} to {public.mean():.1f}; {sum(public > blank)} of 8 gain")


PARTS = {"cache": cache, "everyone": everyone, "bands": bands, "moabb": under_moabb}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parts = parser.parse_args().parts
    if len(parts) == 1:
        with threadpool_limits(1), mne.use_log_level("error"):
            PARTS[parts[0]]()
        return
    for part in parts or PARTS:  # a process each, so that each peak is its own
        subprocess.run([sys.executable, __file__, part], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
