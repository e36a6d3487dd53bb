"""Motion is found while the annotator draws, so that Propagate need not wait for it."""

import threading

import pytest
import torch

from live_server import wait_until
from pleura.annotation import motions
from pleura.annotation.motions import Motions
from pleura.concurrency import Activity
from pleura.motion import cycle as cycle_module
from pleura.motion.cycle import Cycle
from pleura.motion.displacement import Displacement
from pleura.studies.store import Studies
from toy_server import TRUTH, toy_server

REDO = {"organ": "liver", "box": [[45, 18, 30], [81, 54, 50]]}


@pytest.fixture
def registered(monkeypatch):
    """A stand-in for registration, and the list of its calls."""
    calls = []

    def register(fixed, moving, levels=(), pause=None):
        calls.append(levels)
        pause()
        return Displacement(fixed.grid, fixed.grid, torch.zeros(25_000))

    monkeypatch.setattr(cycle_module, "register", register)
    return calls


def prepare_all(prepared):
    while prepared.has_plans():
        prepared.prepare_next(lambda is_needed: None)


def carry(cycle, seed, phases):
    """What propagation asks of a cycle."""
    for phase in phases:
        cycle.likeness(phase, seed), cycle.motion(phase, seed)
        cycle.rough_motion(seed, phase), cycle.motion(seed, phase)


def test_prepared_motion_is_that_which_propagation_finds_itself(studies):
    store = Studies(studies)
    subject, prepared = store.subject("folder"), Motions(store.image)
    prepared.plan(subject, 0, [])
    prepare_all(prepared)
    fresh = Cycle(subject.phases, store.image)
    for name, phases in (("motion", (1, 0)), ("motion", (0, 1)), ("rough_motion", (0, 1))):
        kept = getattr(prepared.cycle(subject), name)(*phases)
        assert torch.equal(kept.vectors, getattr(fresh, name)(*phases).vectors)


@pytest.mark.parametrize(
    ("opening", "seed"),
    [
        (lambda client: client.post("/pleura/subjects/cycle/lease"), 0),
        (lambda client: client.get("/pleura/phases/cycle_ph03/image"), 0),
        (lambda client: client.next_id(image="cycle_ph02"), 2),
        (lambda client: client.upload("POST", "/pleura/phases/cycle_ph04/redo", TRUTH, **REDO), 4),
    ],
    ids=["lease", "download", "next sample", "edit"],
)
def test_opening_or_editing_leaves_no_registration_for_propagate(studies, registered, opening, seed):
    with toy_server(studies, prepares_motion=True) as server:
        prepared, subject = server.service.annotation.predictor.motions, Studies(studies).subject("cycle")
        opening(server.client)
        wait_until(lambda: not prepared.is_planned(subject))
        assert len(registered) == 12
        carry(prepared.cycle(subject), seed, set(range(5)) - {seed})
        assert len(registered) == 12


def test_it_gives_way_to_requests_but_not_to_one_that_needs_its_result(studies, registered):
    store = Studies(studies)
    subject, prepared, requests = store.subject("folder"), Motions(store.image), Activity()
    prepared.plan(subject, 0, [])
    prepared.prepare_next(lambda is_needed: None)
    paused = threading.Event()

    def give_way(is_needed):
        paused.set()
        wait_until(lambda: requests.idle_seconds or is_needed())

    with requests:
        worker = threading.Thread(target=prepared.prepare_next, args=[give_way])
        worker.start()
        paused.wait()
        prepared.cycle(subject).motion(0, 1)
        assert worker.is_alive() and len(registered) == 2
        prepared.cycle(subject).motion(1, 0)
        worker.join()
    assert len(registered) == 2


def test_memory_is_bounded_and_outlives_the_cycles_images(studies, registered, monkeypatch):
    monkeypatch.setattr(motions, "KEPT_BYTES", 1_000_000)
    store = Studies(studies)
    subject, prepared = store.subject("cycle"), Motions(store.image)
    prepared.plan(subject, 2, [])
    prepare_all(prepared)
    # A quarter of the cache holds two and a half fields.
    assert len(registered) == 3
    first = prepared.cycle(subject)
    for other in ("folder", "loose"):
        prepared.cycle(store.subject(other))
    assert first.image.cache_info().currsize == 0
    prepared.cycle(subject).motion(1, 2)
    assert len(registered) == 3
    for seed in range(5):
        carry(prepared.cycle(subject), seed, set(range(5)) - {seed})
    before = len(registered)
    prepared.cycle(subject).motion(1, 0)
    assert len(registered) == before + 1


def test_a_cycle_that_is_dropped_while_in_use_frees_its_images_afterwards(studies):
    store = Studies(studies)
    prepared = Motions(store.image)
    with prepared.using(store.subject("cycle")) as dropped:
        for other in ("folder", "loose"):
            with prepared.using(store.subject(other)) as kept:
                kept.image(0)
        dropped.image(0)
    assert (dropped.image.cache_info().currsize, kept.image.cache_info().currsize) == (0, 1)
