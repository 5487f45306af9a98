import os
import stat

import pytest

from warpup.measure.files import replacing


def write(path, text, then=None):
    with replacing(path) as draft:
        draft.write_text(text)
        if then:
            raise then


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "old.txt").write_text("old")
    return path


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(old, failure):
    for path in (old, old.with_name("new.txt")):
        with pytest.raises(failure):
            write(path, "half", then=failure)
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


def test_a_link_stays_a_link_and_the_mode_is_kept(old):
    old.chmod(0o600)
    (link := old.with_name("link")).symlink_to(old.name)
    with replacing(link) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600  # private while it is written too
        draft.write_text("new")
        assert old.read_text() == "old"
    assert link.is_symlink()
    assert (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == ("new", 0o600)
    assert sorted(old.parent.iterdir()) == [link, old]


def test_a_new_file_has_the_usual_mode_and_may_have_the_longest_name(old):
    write(new := old.with_name("n" * 255), "new")
    assert (new.read_text(), new.stat().st_mode) == ("new", old.stat().st_mode)


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe, "new")
        assert reader.read() == "new"
    assert pipe.is_fifo()


def test_a_bad_place_is_named_before_any_work(tmp_path):
    for path, error in ((tmp_path, IsADirectoryError), (tmp_path / "no/file", FileNotFoundError)):
        with pytest.raises(error) as caught:
            write(path, "", then=AssertionError)
        assert caught.value.filename == str(path)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write any file")
def test_a_read_only_file_is_not_replaced(old):
    old.chmod(0o444)
    with pytest.raises(PermissionError):
        write(old, "new")
    assert old.read_text() == "old"
