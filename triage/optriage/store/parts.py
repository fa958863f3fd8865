"""Records which check each case lacks, in a function that lacks several."""

import time

from optriage.store.bucketing import Bucketing
from optriage.store.database import Database
from optriage.store.reader import Reader
from optriage.store.records import StoredFinding


class Parts:
    def __init__(self, reader: Reader, database: Database, bucketing: Bucketing) -> None:
        self._reader, self._db, self._bucketing = reader, database, bucketing

    def put(self, root: str, part: str, compared: bool) -> None:
        self._db.put("parts", finding=root, part=part, compared=compared, saved=time.time())

    def name(self, bucket: str, part: str) -> None:
        """Gives the part to those of the bucket's findings that have none."""
        sql = """select id, coalesce(compared, 0) from findings left join parts on finding = id
                 where bucket = ? and id = root and coalesce(part, '') = ''"""
        for root, compared in self._db.rows(sql, bucket):
            self.put(root, part, compared)

    def set_apart(self, stored: StoredFinding, part: str, lead: StoredFinding, own: str) -> None:
        """Moves a case to the bucket of another missing check. The id stays with the `lead`."""
        with self._db.transaction():
            bucket = self._bucketing.bucket_of(lead.id)
            self.name(bucket, own)
            self._bucketing.keep_id_with(lead.root, bucket, time.time())
            self.put(stored.root, part, compared=True)
            self._bucketing.regroup()

    def place_with(self, stored: StoredFinding, other: StoredFinding) -> None:
        """Records that a case lacks the same check as another."""
        with self._db.transaction():
            before, part = self._reader.part(stored.root), self._reader.part(other.root)
            self.put(stored.root, part, compared=True)
            if part != before:
                self._bucketing.regroup()
