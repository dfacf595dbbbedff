import pytest

import spebert_tf
from spebert_tf.inference import search

CORPUS = ["a good film", "a bad film", "the food was cold"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:128] + b"\xff" * (len(data) - 128),
        lambda data: data[:128] + bytes(len(data) - 128),
        lambda data: data[:-1] + bytes([data[-1] ^ 0x80]),
        lambda data: data[:-7],
        lambda data: data.replace(b"(3,", b"(2,"),
    ],
    ids=["not numbers", "zeros", "one bit", "cut short", "another shape"],
)
def test_damaged_vectors_are_made_again(damage, toy_encoder, tmp_path, monkeypatch, caplog):
    model = spebert_tf.load(toy_encoder)
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path))
    expected = search.nearest(model, CORPUS, CORPUS, 3)
    (path,) = tmp_path.glob("vectors/*.npy")
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert search.nearest(model, CORPUS, CORPUS, 3) == expected
    assert caplog.text.count("are damaged, and are made again") == 1
