"""The checker must fail a Lanework that has lost a safeguard. `make chaos ARGS=--mutants` tries them all."""

import pytest

from tests.chaos.mutation import scenes
from tests.chaos.mutation.mutants import MUTANTS

QUICKEST = (
    "no token check",
    "a retry leaves its lane",
    "no idempotency check",
    "no wait for executors",
    "a canceled job may take a step",
    "no result is kept for a dependent",
    "a snooze is not recorded",
    "a message between shards is dropped",
)


@pytest.mark.parametrize("name", QUICKEST)
@pytest.mark.slow
def test_the_checker_fails_a_lanework_without_a_safeguard(name, tmp_path):
    assert MUTANTS[name].violation in MUTANTS[name].violations(tmp_path)


@pytest.mark.parametrize("name", MUTANTS)
def test_each_mutant_still_fits_the_source(name):
    assert MUTANTS[name].source()


def test_the_checker_passes_the_stale_word_with_the_token_check_in_place(tmp_path):
    assert not scenes.play(scenes.a_late_word_on_a_job_that_another_worker_has, tmp_path)


@pytest.mark.slow
def test_the_checker_passes_the_shards_that_drop_no_message(tmp_path):
    assert not scenes.play(scenes.jobs_need_other_shards, tmp_path)
