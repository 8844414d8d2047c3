"""The work: orders with a composite text key and seven attributes, changed at random.

Of the records, 10% are deletes, 5% are new keys and the rest are updates. Each takes about 1.3 KB
with its two images. No key comes twice in one event.
"""

import random
from dataclasses import dataclass
from hashlib import md5

TABLE = "orders"
KEYS = ("pk", "sk")
STATUSES = ("placed", "packed", "shipped", "delivered")
START_MICROS = 1_700_000_000_000_000


def arn(table: str) -> str:
    return f"arn:aws:dynamodb:us-east-1:123456789012:table/{table}"


def key(number: int) -> tuple[str, str]:
    """Returns an item's key. Keys are scattered, so that the table is not stored in key order."""
    return f"CUSTOMER#{number // 5 * 2654435761 % 2**32:08x}", f"ORDER#{number:010}"


def key_json(number: int) -> str:
    return '"pk":{{"S":"{}"}},"sk":{{"S":"{}"}}'.format(*key(number))


def item_json(number: int, revision: int) -> str:
    """Formats an item directly, since json.dumps would take longer than the benchmarks do."""
    noise = md5(f"{number}-{revision}".encode()).hexdigest()
    return (
        f'{{{key_json(number)},"amount":{{"N":"{(number + revision) % 1000}.99"}},'
        f'"email":{{"S":"{noise[:12]}@example.com"}},'
        f'"note":{{"S":"Leave the parcel with the neighbour if nobody is in. Code {noise}"}},'
        f'"paid":{{"BOOL":{"true" if number % 2 else "false"}}},"revision":{{"N":"{revision}"}},'
        f'"shipping":{{"M":{{"city":{{"S":"Rotterdam"}},"street":{{"S":"{noise[12:]}"}},'
        f'"zip":{{"S":"{number % 9000 + 1000}"}}}}}},"status":{{"S":"{STATUSES[number % 4]}"}}}}'
    )


def rows_sql(count: int) -> str:
    """Returns DuckDB SQL that generates the same items, at revision 0."""
    return f"""
        SELECT printf('CUSTOMER#%08x', n // 5 * 2654435761 % 4294967296) AS pk,
            printf('ORDER#%010d', n) AS sk, n % 1000 + 0.99 AS amount,
            noise[:12] || '@example.com' AS email,
            'Leave the parcel with the neighbour if nobody is in. Code ' || noise AS note,
            n % 2 = 1 AS paid, 0 AS revision,
            printf('{{"city":"Rotterdam","street":"%s","zip":"%d"}}', noise[13:], n % 9000 + 1000)
                AS shipping,
            {list(STATUSES)}[n % 4 + 1] AS status
        FROM (SELECT n, md5(n || '-0') AS noise FROM range({count}) AS numbers(n))"""


def token(micros: int, sequence: int | str) -> str:
    return f"{micros:016}{sequence:0>40}"


@dataclass(frozen=True)
class Contents:
    """What a table must hold. The sum shows a lost update, which the count would not."""

    rows: int
    revisions: int

    def check(self, who: str, rows: int, revisions: int) -> None:
        if (found := Contents(rows, revisions)) != self:
            raise RuntimeError(f"{who} ended with {found}, not {self}")


class Workload:
    """Makes events, the same in every run, and follows what they do to the table."""

    def __init__(self, rows: int, table: str = TABLE) -> None:
        self.rows = self.next_number = rows
        self.stream = f"{arn(table)}/stream/2023-11-14T00:00:00.000"
        self.random = random.Random(0)
        self.sequence = self.events = 0
        # The revision of each item that has changed, or None where it is deleted.
        self.changed: dict[int, int | None] = {}

    def event(self, records: int, seconds: float | None = None) -> bytes:
        numbers = self.random.sample(range(self.rows), records)
        self.events += 1
        seconds = seconds or START_MICROS // 10**6 + self.events
        return f'{{"Records":[{",".join(self.record(n, seconds) for n in numbers)}]}}'.encode()

    def record(self, number: int, seconds: float) -> str:
        self.sequence += 1
        old = self.changed.get(number, 0)
        if self.sequence % 20 == 1:
            number, old = self.next_number, None
            self.next_number += 1
        new = None if self.sequence % 10 == 0 and old is not None else self.sequence
        return self.change(number, seconds, old, new)

    def removal(self, number: int, seconds: float) -> str:
        self.sequence += 1
        return self.change(number, seconds, self.changed.get(number, 0), None)

    def change(self, number: int, seconds: float, old: int | None, new: int | None) -> str:
        self.changed[number] = new
        name = "INSERT" if old is None else "REMOVE" if new is None else "MODIFY"
        images = "".join(
            f'"{image}":{item_json(number, revision)},'
            for image, revision in (("NewImage", new), ("OldImage", old))
            if revision is not None
        )
        return (
            f'{{"eventID":"{self.sequence:032x}","eventName":"{name}","eventVersion":"1.1",'
            f'"eventSource":"aws:dynamodb","awsRegion":"us-east-1","dynamodb":{{'
            f'"ApproximateCreationDateTime":{seconds},"Keys":{{{key_json(number)}}},{images}'
            f'"SequenceNumber":"{10**25 + self.sequence}","SizeBytes":{len(images)},'
            f'"StreamViewType":"NEW_AND_OLD_IMAGES"}},"eventSourceARN":"{self.stream}"}}'
        )

    def contents(self, began_full: bool = True, first_revision: int = 0) -> Contents:
        live = [revision for revision in self.changed.values() if revision is not None]
        untouched = self.next_number - len(self.changed) if began_full else 0
        return Contents(untouched + len(live), sum(live) + untouched * first_revision)
