"""No save loses a model or anybody's work, wherever it goes and however it ends."""

import errno
import json
import os
import pickle
import shutil
import signal
import stat
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

from steadfit import InputError, SteadfitWarning, load
from steadfit._files import atomic_file
from steadfit._learners.trees import import_lightgbm
from steadfit._storage.folder import check_destination, read_folder, write_folder
from steadfit._storage.model import load_model

STORED = Path(__file__).parents[1] / "fixtures/format-1"
CHECKS = "an afternoon of checking"
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and modes")


@pytest.fixture(autouse=True)
def _blank_report(monkeypatch):
    monkeypatch.setattr("steadfit._report.page.render", lambda *_, **__: b"page")


@pytest.fixture(scope="module")
def new():
    return load(STORED / "network")


@pytest.fixture
def folder(tmp_path):
    """An earlier model, a blend, with a file of the user's."""
    path = shutil.copytree(STORED / "blend", tmp_path / "model")
    (path / "notes.txt").write_text("mine")
    return path


def names(path):
    return sorted(entry.name for entry in path.iterdir())


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def killed_at(step, work):
    """Run in a fork that gets SIGKILL before its nth change to the disk. False if it finishes."""
    with warnings.catch_warnings(action="ignore"):
        if child := os.fork():
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            assert code in (0, -signal.SIGKILL)
            return code != 0
        steps, code = count(), 1

        def dying(real):
            def call(*arguments, **options):
                if next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments, **options)

            return call

        try:
            for name in ("mkdir", "fsync", "rename", "replace", "unlink", "rmdir"):
                setattr(os, name, dying(getattr(os, name)))
            work()
            code = 0
        finally:
            os._exit(code)


def save_small(path, age):
    """A folder with the same kinds of file as a model's, and the trees of one fold."""
    state = {"age": age, f"model.fold{age}.trees.booster": "tree\n"}
    write_folder(path, state, {"suspects.csv": b"list %d" % age, "report.html": b"page %d" % age})


@pytest.mark.parametrize("replacing", [True, False])
def test_a_kill_at_any_step_leaves_one_whole_model_and_all_work(replacing, tmp_path):
    ages = []
    for step in count():
        path = tmp_path / str(step)
        if replacing:
            save_small(path, 1)
            (path / "suspects.csv").write_text(CHECKS)
        if not killed_at(step, lambda path=path: save_small(path, 2)):
            break
        hidden = any(path.glob(".*"))
        with warnings.catch_warnings(record=True, action="always") as said:
            check_destination(path)
        assert hidden == any("interrupted" in str(each.message) for each in said)
        ages.append(age := read_folder(path)["age"] if any(path.glob("*")) else 0)
        expected = ["model.json", "report.html", "suspects.csv", "weights.safetensors"]
        expected += [f"model.fold{age}.trees.booster.txt"]
        expected += ["suspects.edited.csv"] * (replacing and age == 2)
        assert sorted(file.name for file in path.glob("*")) == (sorted(expected) if age else [])
        assert not replacing or CHECKS in [file.read_text() for file in path.glob("*.csv")]
    assert ages == sorted(ages)
    assert set(ages) == {int(replacing), 2}


def test_a_model_that_cannot_be_moved_in_loads_and_is_restored_later(new, folder, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EBUSY, "in use")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", refuse)
        with pytest.warns(SteadfitWarning, match="still in"):
            new.save(folder)
        with pytest.warns(SteadfitWarning):
            assert load(folder).mode == "network"
    with pytest.warns(SteadfitWarning) as said:
        assert len(load(folder).label_issues_) == 150
    assert "restored" in str(said[0].message)
    assert not [*folder.glob(".*"), *folder.glob("model.fold*")]


def test_a_folder_that_format_1_left_hidden_is_restored(folder):
    folder.rename(folder.with_name(".model.old-0a1b2c3d"))
    with pytest.warns(SteadfitWarning, match="restored"):
        assert load(folder).mode == "blend"
    assert names(folder.parent) == ["model"]


def test_files_and_their_names_reach_the_disk_before_the_commit(tmp_path, monkeypatch):
    synced, committed, rename = [], [], Path.rename
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))

    def commit(draft, target):
        committed.append({each.stat().st_ino for each in (draft, *draft.iterdir())} <= set(synced))
        return rename(draft, target)

    monkeypatch.setattr(Path, "rename", commit)
    save_small(tmp_path / "model", 1)
    assert committed == [True]
    assert synced[-1] == (tmp_path / "model").stat().st_ino
    with atomic_file(tmp_path / "list.csv") as draft:
        draft.write_text("new")
    assert synced[-2:] == [(tmp_path / "list.csv").stat().st_ino, tmp_path.stat().st_ino]


def test_loading_waits_for_a_running_save(new, folder, monkeypatch):
    rename, loads = Path.rename, []

    def commit(draft, target):
        loads.append(pool.submit(load_model, folder))
        threading.Event().wait(0.2)
        return rename(draft, target)

    monkeypatch.setattr(Path, "rename", commit)
    with ThreadPoolExecutor(1) as pool:
        new.save(folder)
    assert loads[0].result().summary.config.mode == "network"


def test_the_folder_itself_is_never_moved_as_it_may_be_a_mount_point(new, tmp_path, monkeypatch):
    (tmp_path / "lost+found").mkdir()
    monkeypatch.chdir(tmp_path)
    before = tmp_path.stat().st_ino
    new.save(".")
    with open("suspects.csv"):
        new.save(tmp_path)
    assert load(".").mode == "network"
    assert tmp_path.stat().st_ino == before


def test_a_list_that_a_spreadsheet_holds_open_stays(new, folder, monkeypatch):
    (folder / "suspects.csv").write_text(CHECKS)
    rename = Path.rename

    def as_on_windows(file, target):
        if file == folder / "suspects.csv":
            raise PermissionError
        return rename(file, target)

    monkeypatch.setattr(Path, "rename", as_on_windows)
    with pytest.warns(SteadfitWarning, match="suspects.new.csv"):
        new.save(folder)
    assert (folder / "suspects.csv").read_text() == CHECKS
    assert load(folder).mode == "network"


def test_permissions_stay_and_each_edited_list_is_kept_by_name(new, folder):
    folder.chmod(0o700)
    (folder / "held_out.safetensors").chmod(0o600)
    for name in ("suspects.edited.csv", "suspects.edited-2.csv"):
        (folder / "suspects.csv").write_text(name)
        with pytest.warns(SteadfitWarning, match=f"kept as {name}"):
            new.save(folder)
    assert [file.read_text() == file.name for file in folder.glob("*.edited*")] == [True, True]
    assert (mode(folder), mode(folder / "held_out.safetensors")) == (0o700, 0o600)
    assert (folder / "notes.txt").read_text() == "mine"
    assert not list(folder.glob("model.fold*"))


def test_a_replaced_file_keeps_its_permissions_and_its_draft_is_private(tmp_path):
    (path := tmp_path / "list.csv").touch()
    path.chmod(0o640)
    with atomic_file(path) as draft:
        draft.write_text("new")
        assert mode(draft) == 0o600
    assert (mode(path), path.read_text()) == (0o640, "new")


def test_a_refused_destination_does_not_cost_the_model(new, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file") as refusal:
        new.save(tmp_path / "file/model")
    (spare,) = tmp_path.glob("steadfit-model-*")
    assert str(spare) in str(refusal.value)
    assert (load(spare).mode, mode(spare)) == ("network", 0o700)


@pytest.mark.parametrize("keep", [0, 10, 500])
def test_a_cut_manifest_is_damage_and_saving_again_keeps_all_work(keep, new, folder):
    new.save(folder)
    (folder / "suspects.csv").write_text(CHECKS)
    (folder / "model.json").write_bytes((folder / "model.json").read_bytes()[:keep])
    with pytest.raises(InputError, match=r"damaged.*fit the model again"):
        load(folder)
    with pytest.warns(SteadfitWarning, match="kept as"):
        new.save(folder)
    assert load(folder).mode == "network"
    assert (folder / "suspects.edited.csv").read_text() == CHECKS
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_manifest_that_was_only_laid_out_anew_is_sound(new, folder):
    new.save(folder)
    manifest = json.loads((folder / "model.json").read_text())
    text = json.dumps(manifest, indent="\t", sort_keys=True, ensure_ascii=False)
    (folder / "model.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert load(folder).classes_.tolist() == new.classes_.tolist()


def test_on_macos_trees_are_loaded_and_unpickled_with_one_thread(monkeypatch):
    pickled, limits = pickle.dumps(load(STORED / "checked")), []
    monkeypatch.setattr(import_lightgbm().basic._LIB, "LGBM_SetMaxThreads", limits.append)
    monkeypatch.setattr(sys, "platform", "darwin")
    load(STORED / "checked")
    assert limits == [1, 1]
    pickle.loads(pickled)
    assert limits == [1, 1, 1, 1]
