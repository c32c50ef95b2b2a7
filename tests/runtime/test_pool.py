import os
import time

from pdebench_c2b.runtime.pool import Pool, WorkerError


def test_outcomes_come_in_order_and_a_death_costs_only_its_own_task(tmp_path):
    def work(number):
        time.sleep(0.3 * (number == 0))
        tried = tmp_path / str(number)
        if number == 2 or (number == 4 and not tried.exists()):
            tried.touch()
            os._exit(1)
        return number**2

    outcomes = dict(Pool(2).map(work, range(7), 7, ordered=True))
    assert list(outcomes) == list(range(7))
    assert isinstance(outcomes.pop(2), WorkerError)
    assert outcomes == {number: number**2 for number in outcomes}
