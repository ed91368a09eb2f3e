import os

from docengine.documents import discovery


def test_listing_digest_is_independent_of_workers_and_detects_in_place_edits(tmp_path, monkeypatch):
    for number in range(12):
        (tmp_path / f"{number}.png").write_text("old")
    monkeypatch.setattr(discovery, "_FILES_PER_TASK", 1)
    original_digest = discovery.compute_listing_digest([tmp_path], tmp_path / "ws")
    monkeypatch.setattr(discovery, "_MIN_PARALLEL_TASKS", 100)
    (tmp_path / ".DS_Store").touch()
    assert discovery.compute_listing_digest([tmp_path], tmp_path / "ws") == original_digest
    stat = (tmp_path / "7.png").stat()
    (tmp_path / "7.png").write_text("new")
    os.utime(tmp_path / "7.png", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert discovery.compute_listing_digest([tmp_path], tmp_path / "ws") != original_digest
