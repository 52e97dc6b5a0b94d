"""The four sets: simulated files in the published layouts, and the real data."""

import bz2
import gzip
import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from bci_mtml.datasets import vectors as public_sets
from bci_mtml.datasets.vectors import is_vector_source, load_vectors
from bci_mtml.utils.errors import InputError

RNG = np.random.default_rng(0)
ISOLET = RNG.uniform(-1, 1, (9, 617)).round(4)
COIL = RNG.integers(0, 9, (7, 86))
LETTERS = np.array(list("acefghmnotyi" * 3 + "jz"))
PIXELS = RNG.integers(0, 2, (len(LETTERS), 128))
DIGITS = RNG.uniform(-1, 1, (20, 256)).round(6)


def unix_compress(text):
    """A valid .Z stream that uses no code but the 256 literals."""
    bits = "".join(f"{byte:0{min(16, max(9, (256 + i).bit_length()))}b}"[::-1] for i, byte in enumerate(text))
    return b"\x1f\x9d\x90" + int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")


def lines(rows, separator, end="\n"):
    return "".join(separator.join(map(str, row)) + end for row in rows).encode()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    isolet = [[*row, f"{i + 1}."] for i, row in enumerate(ISOLET)]
    letter = [[i + 1, LETTERS[i], -1, i + 1, 1, 0, *row] for i, row in enumerate(PIXELS)]
    usps = [[i % 10 + 1, *(f"{j}:{x}" for j, x in enumerate(row, 1))] for i, row in enumerate(DIGITS)]
    files = {
        "isolet1+2+3+4.data.Z": unix_compress(lines(isolet[:7], ", ")),
        "isolet5.data.Z": unix_compress(lines(isolet[7:], ", ")),
        "ticdata2000.txt": lines(COIL[:4], "\t", "\r\n"),
        "ticeval2000.txt": lines(COIL[4:, :85], "\t", "\r\n"),
        "tictgts2000.txt": lines(COIL[4:, 85:], "\t", "\r\n"),
        "letter.data.gz": gzip.compress(lines(letter, "\t", "\t\n")),
        "usps.bz2": bz2.compress(lines(usps, " ", " \n")),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(autouse=True)
def server(published, monkeypatch, tmp_path):
    """Every set's address points at this loopback server, in every test."""
    httpd = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=published))
    threading.Thread(target=httpd.serve_forever, args=(0.005,), daemon=True).start()
    url = f"http://127.0.0.1:{httpd.server_port}"
    for name, entry in public_sets.SETS.items():
        files = {file: hashlib.sha256((published / file).read_bytes()).hexdigest() for file in entry.files}
        monkeypatch.setitem(public_sets.SETS, name, replace(entry, url=url, files=files))
    monkeypatch.setattr(public_sets, "_ISOLET_GROUPS", (2, 2, 2, 1, 2))
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.delenv("BCI_MTML_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def sizes(data):
    return {str(task): int((data.task == task).sum()) for task in dict.fromkeys(data.task)}


def test_isolet_download():
    data = load_vectors("ISOLET")
    np.testing.assert_array_equal(data.X, ISOLET)
    assert "".join(data.y) == "123456789"
    assert "".join(data.task) == "112233455"


def test_coil_download_keeps_targets_out_of_the_features():
    data = load_vectors("CoIL")
    np.testing.assert_array_equal(data.X, np.delete(COIL, [0, 3, 4, 5, 43, 85], axis=1)[data.row])
    np.testing.assert_array_equal(data.y[data.task == "CARAVAN"], COIL[:, 85].astype(str))
    np.testing.assert_array_equal(np.bincount(data.row), [6] * 7)


def test_letter_download_is_balanced_and_shares_rows():
    data = load_vectors("letter")
    np.testing.assert_array_equal(data.X, PIXELS[data.row])
    np.testing.assert_array_equal(data.y, LETTERS[data.row])
    assert sorted(data.y[data.task == "i/j"]) == ["i", "j"]
    assert len(np.intersect1d(data.row[data.task == "a/g"], data.row[data.task == "a/o"])) == 3


def test_usps_download_is_kept_for_next_time(server):
    load_vectors("usps")
    server.shutdown()
    server.server_close()
    data = load_vectors("usps")
    np.testing.assert_array_equal(data.X, DIGITS[data.row])
    np.testing.assert_array_equal(data.y, (data.row % 10).astype(str))
    assert set(data.y[data.task == "8/9"]) == {"8", "9"}


def test_failed_download_names_the_address_and_the_folder(server, tmp_path):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError) as error:
        load_vectors("usps")
    assert f"127.0.0.1:{server.server_port}/usps.bz2" in str(error.value)
    assert str(tmp_path / "cache") in str(error.value)


def test_download_with_a_wrong_checksum_is_not_kept(tmp_path):
    public_sets.SETS["usps"].files["usps.bz2"] = "0" * 64
    with pytest.raises(InputError, match="usps.bz2"):
        load_vectors("usps")
    assert not list(tmp_path.rglob("usps.bz2"))


def test_folder_comes_before_the_variable(published, tmp_path, monkeypatch):
    monkeypatch.setenv("BCI_MTML_DATA", str(tmp_path))
    assert len(load_vectors("usps", folder=published).X) == 20
    with pytest.raises(InputError, match="does not hold the usps set"):
        load_vectors("usps")
    np.savez(tmp_path / "usps.npz", X=DIGITS[:10], y=np.arange(10))
    assert len(load_vectors("usps").X) == 10


@pytest.mark.parametrize("name", ["isolet", "coil", "letter", "usps"])
def test_truncated_files_are_refused(name, published, tmp_path):
    assert is_vector_source(name.upper())
    for file in public_sets.SETS[name].files:
        content = (published / file).read_bytes()
        (tmp_path / file).write_bytes(content[: len(content) // 3])
    with pytest.raises(InputError, match="cannot be read as"):
        load_vectors(name, folder=tmp_path)


@pytest.mark.parametrize(("width", "message"), [(5, "has 5 features"), (256, "lacks a class")])
def test_other_data_under_a_sets_name_is_refused(width, message, tmp_path):
    np.savez(tmp_path / "usps.npz", X=DIGITS[:4, :width], y=np.arange(4))
    with pytest.raises(InputError, match=message):
        load_vectors("usps", folder=tmp_path)


def test_real_sets_match_the_papers_table(real_data):
    isolet, coil, letter, usps = (load_vectors(name, folder=real_data) for name in public_sets.SETS)
    assert list(sizes(isolet).values()) == [1560, 1560, 1560, 1558, 1559]
    assert [len(set(coil.y[coil.task == task])) for task in sizes(coil)] == [40, 6, 10, 10, 4, 2]
    assert coil.X.shape == (6 * 9822, 80)
    assert list(sizes(letter).values()) == [2000, 2000, 2000, 1842, 2000, 1722, 2000, 378]
    assert (min(sizes(usps).values()), max(sizes(usps).values()), len(usps.X)) == (1186, 2199, 7291)
    assert [data.n_components for data in (isolet, coil, letter, usps)] == [100, None, None, 64]
