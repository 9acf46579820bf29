import gzip
import hashlib
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from sklearn_isa.datasets import (
    _loaders,
    fetch_arabic_digits,
    fetch_character_trajectories,
    load_japanese_vowels,
    make_circles,
)


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def serve_archive(server, tmp_path, monkeypatch):
    """Serve these files as an archive on loopback, and patch the loader's URL and checksum."""

    def serve_archive(constant_name, members):
        path = tmp_path / "archive.zip"
        with ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        url = f"http://127.0.0.1:{server.server_port}/{path.name}"
        checksum = hashlib.sha256(path.read_bytes()).hexdigest()
        monkeypatch.setattr(_loaders, constant_name, _loaders.Archive(url, checksum))
        return path

    return serve_archive


def make_arabic_text(speakers, newline="\n"):
    """The first three values of each frame are its digit, speaker and repetition."""
    lines = []
    for digit in range(10):
        for speaker in speakers:
            for repetition in range(10):
                frame = f"{digit} {speaker} {repetition}" + " -1.5e-3" * 10
                lines += [" " * 12, *[frame] * (1 + repetition)]
    return newline.join(lines) + newline


ARABIC = {
    "Train_Arabic_Digit.txt": make_arabic_text([0, 1, 2]),
    "Test_Arabic_Digit.txt": make_arabic_text([3, 4], newline="\r\n"),
}


def test_japanese_vowels():
    vowels = load_japanese_vowels()
    assert {x.shape[1] for x in vowels.data} == {12}
    assert (min(map(len, vowels.data)), max(map(len, vowels.data))) == (7, 29)
    assert np.bincount(vowels.target[~vowels.is_test]).tolist() == [30] * 9
    assert vowels.is_test.sum() == 370
    assert all(credit in vowels.DESCR for credit in ("Kudo", "Toyama", "Shimbo", "CC BY 4.0"))
    X, y = load_japanese_vowels(return_X_y=True)
    assert len(X) == len(y) == 640
    assert_allclose(X[0][:2, :2], [[1.860936, -0.207383], [1.891651, -0.193249]], rtol=1e-7)


def test_circle_classes_differ_only_in_loop_count():
    X, y = make_circles(random_state=0)
    assert np.bincount(y).tolist() == [100, 100]
    assert 50 <= min(map(len, X)) < 55 < 195 < max(map(len, X)) <= 200
    for x, label in zip(X, y, strict=True):
        assert_allclose(np.hypot(*x.T), 1)
        assert_allclose(np.unwrap(np.arctan2(x[:, 1], x[:, 0]))[-1], 2 * np.pi * (2 + label))


def test_circles_options():
    options = {"loops": (1, 2, 5), "min_length": 300, "max_length": 300, "noise": 0.05}
    X, y = make_circles(9, **options, random_state=1)
    assert_array_equal(X, make_circles(9, **options, random_state=1)[0])
    assert np.bincount(y).tolist() == [3, 3, 3]
    assert np.linalg.norm(X, axis=2).std() == pytest.approx(0.05, rel=0.1)
    with pytest.raises(ValueError, match="max_length"):
        make_circles(min_length=10, max_length=9)


def test_arabic_digits(serve_archive, tmp_path):
    serve_archive("ARABIC_DIGITS", ARABIC)
    digits = fetch_arabic_digits(data_home=tmp_path / "data_home")
    encoded = np.array([x[0, :3] for x in digits.data])
    assert_array_equal(digits.target, encoded[:, 0])
    assert_array_equal(digits.groups, encoded[:, 1])
    assert_array_equal(digits.is_test, encoded[:, 1] >= 3)
    assert [x.shape for x in digits.data] == [(1 + index % 10, 13) for index in range(500)]


def test_arabic_digits_on_the_real_test_file(serve_archive, tmp_path, data_directory):
    text = gzip.decompress((data_directory / "Test_Arabic_Digit.txt.gz").read_bytes())
    serve_archive("ARABIC_DIGITS", ARABIC | {"Test_Arabic_Digit.txt": text})
    digits = fetch_arabic_digits(data_home=tmp_path / "data_home")
    with np.load(data_directory / "arabic_digits.npz") as expected:
        is_test, values = expected["is_test"], np.concatenate(digits.data[300:])
        assert_array_equal([len(x) for x in digits.data[300:]], expected["lengths"][is_test])
        assert_array_equal(values, expected["values"][is_test.repeat(expected["lengths"])])
        assert_array_equal(digits.target[300:], expected["y"][is_test].astype(int))
        assert_array_equal(digits.groups[300:] - 3, expected["groups"][is_test] - 66)


def test_character_trajectories(serve_archive, tmp_path):
    trajectories = [np.array([[1, 0, 0], [0, 0, 0], [0, 0, 2.5]]), np.ones((5, 3))]
    mat_arrays = np.empty((1, 2), dtype=object)
    mat_arrays[0, 0], mat_arrays[0, 1] = (
        np.pad(trajectories[0], [(4, 2), (0, 0)]).T,
        trajectories[1].T,
    )
    consts = {"charlabels": np.uint8([2, 1]), "key": np.array(["a", "b"], dtype=object)}
    savemat(file := BytesIO(), {"mixout": mat_arrays, "consts": consts})
    serve_archive("CHARACTER_TRAJECTORIES", {"mixoutALL_shifted.mat": file.getvalue()})
    letters = fetch_character_trajectories(data_home=tmp_path / "data_home")
    assert [x.tolist() for x in letters.data] == [x.tolist() for x in trajectories]
    assert letters.target_names[letters.target].tolist() == ["b", "a"]


def test_archive_is_cached(serve_archive, tmp_path, monkeypatch):
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "data_home"))
    served_path = serve_archive("ARABIC_DIGITS", ARABIC)
    fetch_arabic_digits()
    served_path.unlink()
    assert len(fetch_arabic_digits(return_X_y=True)[0]) == 500
    assert len(
        fetch_arabic_digits(data_home=tmp_path / "data_home", download_if_missing=False).data
    )


def test_corrupted_archive_is_downloaded_again(serve_archive, tmp_path):
    serve_archive("ARABIC_DIGITS", ARABIC)
    (tmp_path / "data_home").mkdir()
    (tmp_path / "data_home" / "archive.zip").write_bytes(b"truncated")
    assert len(fetch_arabic_digits(data_home=tmp_path / "data_home").data) == 500


def test_wrong_checksum_is_rejected(serve_archive, tmp_path):
    serve_archive("ARABIC_DIGITS", ARABIC).write_bytes(b"something else")
    with pytest.raises(OSError, match="does not match the known hash"):
        fetch_arabic_digits(data_home=tmp_path / "data_home")
    assert not list((tmp_path / "data_home").iterdir())


@pytest.mark.parametrize("download", [True, False])
def test_offline_error_names_url_and_path(serve_archive, server, tmp_path, download):
    served_path, expected_path = (
        serve_archive("ARABIC_DIGITS", ARABIC),
        tmp_path / "data_home" / "archive.zip",
    )
    if download:
        server.shutdown()
        server.server_close()
    with pytest.raises(OSError, match=f"Download http.*save it as {re.escape(str(expected_path))}"):
        fetch_arabic_digits(data_home=expected_path.parent, download_if_missing=download)
    served_path.rename(expected_path)
    assert fetch_arabic_digits(data_home=expected_path.parent, download_if_missing=download).data
