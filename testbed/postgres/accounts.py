"""The users and databases. `tester` has the manual's grants, and may make schemas."""

import hashlib
import hmac
import re
from base64 import b64encode

from testbed.workspace import ROOT

HOST_RULES = """
hostnossl all needs_tls 127.0.0.1/32 reject
hostssl all refuses_tls 127.0.0.1/32 reject
host all all 127.0.0.1/32 scram-sha-256
"""

UNUSUAL_DEFAULTS = {
    "TimeZone": "Asia/Kathmandu",
    "DateStyle": "German, DMY",
    "bytea_output": "escape",
    "extra_float_digits": "-3",
    "standard_conforming_strings": "off",
    "default_transaction_isolation": "serializable",
    "synchronous_commit": "off",
    "search_path": "nowhere",
}


def verifier(password: str) -> str:
    """Returns a SCRAM verifier of one round. The usual 4,096 take a debug build 0.1 seconds."""
    salt = b"dynamerge"
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    parts = salt, stored, hmac.digest(salted, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(part).decode() for part in parts))


def manuals_grants(database: str, schema: str, user: str) -> str:
    page = (ROOT / "docs/warehouses/postgres.md").read_text()
    grants = "\n".join(re.findall(r"^GRANT .* TO dynamerge;$", page, re.MULTILINE))
    grants = grants.replace("TO dynamerge", f"TO {user}").replace(
        "SCHEMA dynamo", f"SCHEMA {schema}"
    )
    return grants.replace("DATABASE analytics", f"DATABASE {database}")


def setup(password: str) -> str:
    users = ["tester", "needs_tls", "refuses_tls", "analyst", "plain"]
    # In this collation, case and spaces count only in a tie, and digits sort as numbers.
    collation = "LOCALE_PROVIDER icu ICU_LOCALE 'en-u-kn-true-ka-shifted' TEMPLATE template0"
    return "\n".join(
        [
            *(f"CREATE USER {user} PASSWORD '{verifier(password)}';" for user in users),
            "GRANT tester TO needs_tls, refuses_tls;",
            "CREATE DATABASE dynamerge;",
            f"CREATE DATABASE unusual {collation};",
            "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0;",
            *(f"ALTER DATABASE unusual SET {k} = '{v}';" for k, v in UNUSUAL_DEFAULTS.items()),
            "REVOKE TEMPORARY ON DATABASE dynamerge FROM PUBLIC;",
            "GRANT CREATE ON DATABASE dynamerge, unusual TO tester;",
            r"\connect dynamerge",
            manuals_grants("dynamerge", "public", "tester"),
        ]
    )
