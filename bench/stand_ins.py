"""A table on one of the stand-ins of `make services`. No other warehouse is ever used."""

import json
import re
import shlex
import uuid

from bench.bed import ROOT, Bed, Variables
from bench.workload import KEYS, Workload

LOOPBACK_PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=localhost:))\d+")


class RemoteTable:
    """A target on a stand-in. It starts empty, under a unique name."""

    def __init__(self, bed: Bed, warehouse: str) -> None:
        self.bed, self.warehouse = bed, warehouse
        self.name = f"bench_{uuid.uuid4().hex[:8]}"
        self.workload = Workload(bed.table_rows, self.name)
        file, variable = ROOT / ".tools/services.env", f"DYNAMERGE_TEST_{warehouse.upper()}"
        lines = shlex.split(file.read_text(), comments=True) if file.exists() else []
        exported = dict(line.split("=", 1) for line in lines)
        self.url = exported.get(variable, "")
        port = LOOPBACK_PORT.search(self.url)
        if not port:
            raise RuntimeError(f"the {warehouse} stand-in is not running; run `make services`")
        self.port, self.secret = int(port[0]), exported[f"{variable}_SECRET"]

    def variables(self, port: int | None = None) -> Variables:
        return {
            "DYNAMERGE_DESTINATION": LOOPBACK_PORT.sub(str(port or self.port), self.url),
            "DYNAMERGE_SECRET": self.secret,
            # Without `keys`, the function would ask AWS for the order of the key attributes.
            "DYNAMERGE_CONFIG": f"[tables.{self.name}]\nkeys = {json.dumps(KEYS)}\n",
        }

    def check(self) -> None:
        rows = self.bed.cli(self.variables(), "show", self.name).lines
        revisions = sum(int(row.get("revision") or row["REVISION"]) for row in rows)
        self.workload.contents(began_full=False).check(self.warehouse, len(rows), revisions)
