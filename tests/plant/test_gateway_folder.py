"""What cameras, people and other programs do to the folder, with a real server behind the gateway."""

import fcntl
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext

import numpy as np
import pytest

from flawline.images import find_images
from flawline_client.gateway import Gateway, Timing, watch_folder
from flawline_client.gateway.plc.modbus import StatusBit
from flawline_client.gateway.signals import FaultCode
from flawline_client.gateway.sources.folder.listing import Listing
from flawline_client.gateway.sources.folder.scan_file import ScanFile
from plc import Plc
from scenes import eventually, fresh

pytestmark = pytest.mark.slow

WINDOW_S = 1.5


def pgm(scan):
    return f"P5 {scan.shape[1]} {len(scan)} 255\n".encode() + scan.tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "scans").mkdir()
    return tmp_path / "scans"


@pytest.fixture
def start(server, folder):
    with ExitStack() as stack:

        def start(timeout_ms=20_000):
            timing = Timing(0, 1000 * WINDOW_S, timeout_ms, 300)
            gateway = stack.enter_context(Gateway(server.address, listen="127.0.0.1:0", timing=timing))
            pool, stopping = stack.enter_context(ThreadPoolExecutor(1)), threading.Event()
            ready = threading.Event()
            watching = pool.submit(watch_folder, gateway, folder, stopping, None, ready.set)
            stack.callback(watching.result)
            stack.callback(stopping.set)
            assert ready.wait(60)
            return stack.enter_context(closing(Plc(gateway.address)))

        yield start


@pytest.fixture
def unwatched(monkeypatch):
    """While this is held, the gateway reads no file."""
    lock, refresh = threading.Lock(), ScanFile.refresh

    def refresh_in_turn(*arguments, **options):
        with lock:
            return refresh(*arguments, **options)

    monkeypatch.setattr(ScanFile, "refresh", refresh_in_turn)
    return lock


def spoilt(kind, scan):
    data = pgm(scan)
    return {
        "good": data,
        "dark": pgm(scan // 20),
        "black": pgm(np.zeros_like(scan)),
        "truncated": data[: len(data) // 2],
        "empty": b"",
    }[kind]


def overwrite(path, data, how):
    if how == "renamed":
        path.with_name(".new").write_bytes(data)
        path.with_name(".new").replace(path)
    else:
        with path.open("r+b" if how == "in place" else "wb") as file:
            file.write(data)


@pytest.mark.parametrize(
    ("kind", "how"),
    [("dark", "rewritten"), ("dark", "renamed"), ("truncated", "in place"), ("black", "in place")],
)
def test_a_bad_file_that_the_next_part_overwrites_does_not_get_its_pass(start, folder, good, kind, how, unwatched):
    plc = start()
    plc.trigger(1)
    (folder / "scan.pgm").write_bytes(spoilt(kind, fresh(good)))
    plc.trigger(2)
    data = pgm(fresh(good))
    # Caught half overwritten in place, a file is two scans, and the second part would be a fault too.
    with unwatched if how == "in place" else nullcontext():
        overwrite(folder / "scan.pgm", data, how)
    assert plc.result()[:2] == (1, StatusBit.FAULT)
    assert plc.result() == (2, StatusBit.PASS, 0)


@pytest.mark.parametrize("kind", ["empty", "truncated"])
def test_nor_does_one_that_only_seems_to_grow_when_the_next_part_is_due(start, folder, good, kind):
    plc, scan = start(), fresh(good)
    plc.trigger(1)
    (folder / "scan.pgm").write_bytes(spoilt(kind, scan))
    plc.trigger(2)
    overwrite(folder / "scan.pgm", pgm(scan), "in place")
    assert plc.result() == (1, StatusBit.FAULT, FaultCode.AMBIGUOUS_SCAN)
    assert plc.result() == (2, StatusBit.FAULT, FaultCode.NO_SCAN)


def test_a_slow_file_may_be_finished_after_the_next_trigger_if_that_part_has_its_own(start, folder, good, cracked):
    plc, data = start(), pgm(fresh(good))
    plc.trigger(1)
    with (folder / "1.pgm").open("wb", buffering=0) as file:
        file.truncate(len(data) + 10**6)
        file.write(data[:100_000])
        plc.trigger(2)
        file.write(data[100_000:])
        file.truncate()
    (folder / "2.pgm").write_bytes(pgm(cracked.pixels))
    assert [plc.result(), plc.result()] == [(1, StatusBit.PASS, 0), (2, StatusBit.FAIL, 0)]


@pytest.mark.parametrize(
    ("kind", "how"), [("good", "rewritten"), ("dark", "renamed"), ("truncated", "in place"), ("black", "in place")]
)
def test_a_file_that_is_overwritten_inside_its_window_is_fault_2(start, folder, good, kind, how):
    plc, first, second = start(), spoilt(kind, fresh(good)), pgm(fresh(good))
    plc.trigger(1)
    (folder / "scan.pgm").write_bytes(first)
    time.sleep(WINDOW_S / 3)
    overwrite(folder / "scan.pgm", second, how)
    assert plc.result() == (1, StatusBit.FAULT, FaultCode.AMBIGUOUS_SCAN)


def test_one_name_serves_for_every_part_even_if_it_is_there_at_the_start(start, folder, good, cracked):
    (folder / "scan.pgm").write_bytes(pgm(good))
    plc = start()
    for part, scan, bit in (
        (1, cracked.pixels, StatusBit.FAIL),
        (2, good, StatusBit.PASS),
        (3, cracked.pixels, StatusBit.FAIL),
    ):
        plc.trigger(part)
        (folder / "scan.pgm").write_bytes(pgm(fresh(scan)))
        assert plc.result() == (part, bit, 0)
    eventually(lambda: len(find_images(folder / "inspected")) == 3)


@pytest.mark.parametrize("what", ["touched", "renamed", "moved out and back"])
def test_an_old_file_is_never_taken_for_a_new_one(start, folder, good, what):
    (old := folder / "old.pgm").write_bytes(pgm(fresh(good)))
    plc = start()
    if what == "moved out and back":
        old = old.rename(folder.parent / "old.pgm")
    plc.trigger(1)
    old.touch() if what == "touched" else old.rename(folder / "new.pgm")
    assert plc.result() == (1, StatusBit.FAULT, FaultCode.NO_SCAN)


def test_a_folder_that_is_away_drops_ready_and_is_taken_up_again(start, folder, good):
    plc, away = start(), folder.with_name("away")
    plc.trigger(1)
    folder.rename(away)
    (away / "unseen.pgm").write_bytes(pgm(fresh(good)))
    eventually(lambda: plc.has(StatusBit.OUT_OF_STEP))
    assert not plc.has(StatusBit.READY)
    away.rename(folder)
    assert plc.result() == (1, StatusBit.FAULT, FaultCode.AMBIGUOUS_SCAN)
    plc.trigger(2)
    (folder / "2.pgm").write_bytes(pgm(fresh(good)))
    assert plc.result() == (2, StatusBit.PASS, 0)
    assert (folder / "unseen.pgm").exists()


def test_the_files_of_a_folder_that_takes_its_place_are_old(start, folder, good):
    """As when a share is mounted over an empty folder."""
    (other := folder.with_name("other")).mkdir()
    (other / "old.pgm").write_bytes(pgm(fresh(good)))
    plc = start()
    plc.trigger(1)
    other.replace(folder)
    assert plc.result() == (1, StatusBit.FAULT, FaultCode.AMBIGUOUS_SCAN)


def test_50_000_old_files_fault_no_part_and_stay(start, folder, good):
    for number in range(50_000):
        (folder / f"old {number}.png").touch()
    plc = start()
    for part in range(1, 5):
        data = pgm(fresh(good))
        plc.trigger(part)
        (folder / f"{part}.pgm").write_bytes(data)
        assert plc.result() == (part, StatusBit.PASS, 0)
    assert len(list(folder.glob("old *"))) == 50_000


def test_a_file_that_comes_during_a_slow_listing_is_timed_by_the_folders_stamp(folder, monkeypatch):
    for number in range(3000):
        (folder / f"old {number}.png").touch()
    listing, scandir, came = Listing(folder), os.scandir, []
    listing.start()
    listing.look()
    listing.move("old 0.png", folder / "inspected/today/0.png")

    @contextmanager
    def slowly(path):
        def entries():
            for number, entry in enumerate(scandir(path)):
                if number in (999, 2500):
                    time.sleep(0.3)
                if number == 1500 and not came:
                    came.append(time.monotonic())
                    (folder / "new.png").touch()
                yield entry

        yield entries()

    monkeypatch.setattr(os, "scandir", slowly)
    began = time.monotonic()
    look = eventually(lambda: (look := listing.look()).new and look)
    assert look.new == ["new.png"]
    assert began + 0.3 <= look.earliest <= look.latest
    assert came[0] <= look.latest


def test_a_new_file_is_found_although_the_folders_stamp_stands_still(folder, monkeypatch):
    monkeypatch.setattr(Listing, "_read_stamp", lambda _: (1, 2, 3, 4))
    listing = Listing(folder)
    listing.start()
    for name in ("a.png", "b.png"):
        time.sleep(0.05)
        listing.look()
        (folder / name).touch()
        assert eventually(lambda: listing.look().new) == [name]


@pytest.fixture
def hold_open():
    """A lease keeps others from opening a file, as a Windows program does that has it open."""
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)

    def hold(path, data):
        file = path.with_name(".held").open("wb", buffering=0)
        file.write(data)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        path.with_name(".held").rename(path)
        return file

    yield hold
    signal.signal(signal.SIGIO, handler)


def test_a_file_that_another_program_holds_is_tried_until_it_is_free(start, folder, good, hold_open):
    plc = start()
    plc.trigger(1)
    with hold_open(folder / "1.pgm", pgm(fresh(good))):
        plc.trigger(2)
        (folder / "2.pgm").write_bytes(pgm(fresh(good)))
        assert not plc.has(StatusBit.RESULT_VALID)
    assert [plc.result(), plc.result()] == [(1, StatusBit.PASS, 0), (2, StatusBit.PASS, 0)]


def test_a_file_that_is_never_free_is_fault_19(start, folder, good, hold_open):
    plc = start(timeout_ms=500)
    plc.trigger(1)
    with hold_open(folder / "1.pgm", pgm(good)):
        assert plc.result() == (1, StatusBit.FAULT, FaultCode.UNREADABLE_FILE)


def test_a_file_that_cannot_be_moved_yet_is_not_inspected_again(start, folder, good):
    (folder / "inspected").touch()
    plc = start()
    plc.trigger(1)
    (folder / "1.pgm").write_bytes(pgm(fresh(good)))
    assert plc.result() == (1, StatusBit.PASS, 0)
    plc.trigger(2)
    assert plc.result() == (2, StatusBit.FAULT, FaultCode.NO_SCAN)
    (folder / "inspected").unlink()
    eventually(lambda: not (folder / "1.pgm").exists())


def test_a_file_caught_while_it_is_truncated_is_not_taken_for_an_old_one(start, folder, good):
    plc, path = start(), folder / "scan.pgm"
    plc.trigger(1)
    path.touch()
    created = path.stat()
    time.sleep(0.2)
    path.write_bytes(spoilt("truncated", fresh(good)))
    plc.trigger(2)
    os.truncate(path, 0)
    os.utime(path, ns=(created.st_atime_ns, created.st_mtime_ns))
    time.sleep(0.2)
    path.write_bytes(pgm(fresh(good)))
    assert plc.result()[:2] == (1, StatusBit.FAULT)
    assert plc.result() == (2, StatusBit.PASS, 0)
