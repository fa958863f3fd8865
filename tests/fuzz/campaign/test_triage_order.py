"""Cut short at any moment, triage leaves the best buckets finished."""

import pytest

from helpers import floats, found_by, planted_case
from opfuzz._campaign.triage_queue import TriageQueue


@pytest.mark.needs_runtime
def test_a_bucket_is_finished_before_a_lesser_one_is_begun(store, catalog, job):
    worst_last = (
        planted_case("group_size", self=floats(2), groups=0),
        planted_case("weighted_sum", self=floats(2), weight=floats(1)),
        planted_case("store", self=floats(2), target=floats(1)),
    )
    queue = TriageQueue(store, catalog, pytest.fail)
    ids = [queue.record(found_by(job, case)).bucket for case in worst_last]
    begun = []
    while task := queue.take():
        task(job)
        buckets = [store.bucket(store.resolve(one)) for one in ids]
        begun += [one.id for one in buckets if one.tries and one.id not in begun]
        assert all(one.cause and one.verified for one in map(store.bucket, begun[:-1]))
    assert begun == ids[::-1]
