"""Teaches MiniStack's Iceberg catalogues what S3 Tables and Glue do, and what they refuse."""

from typing import Any

from ministack.services import glue, s3, s3tables

Json = dict[str, Any]
handle = s3tables._handle_iceberg_request
handle_in_glue = glue._handle_iceberg_rest
create = s3tables._iceberg_create_table
apply_updates = s3tables._apply_iceberg_updates


def find(namespace: str, name: str) -> Json | None:
    wanted = ([namespace], name)
    tables = s3tables._tables.values()
    return next((t for t in tables if (t["namespace"], t["name"]) == wanted), None)


def refuse(message: str) -> object:
    return s3tables._iceberg_error(message, "BadRequestException", 400)


def create_with_properties(namespace: str, request: Json, *scope: object) -> object:
    name = request["name"]
    if not name[:1].isalnum() or name != name.lower():
        return refuse("The specified table name is not valid")
    reply = create(namespace, request, *scope)
    if reply[0] == 200 and (table := find(namespace, name)):
        properties = dict(request.get("properties", {}))
        properties.pop("format-version", None)
        table["_iceberg_metadata"]["properties"] = properties
    return reply


def apply_and_remove_snapshots(metadata: Json, updates: list[Json]) -> None:
    apply_updates(metadata, updates)
    for update in updates:
        if update["action"] == "remove-snapshots":
            gone = update["snapshot-ids"]
            kept = [one for one in metadata["snapshots"] if one["snapshot-id"] not in gone]
            metadata["snapshots"] = kept


def purge(namespace: str, name: str) -> object:
    if not (table := find(namespace, name)):
        return s3tables._iceberg_error("No such table", "NoSuchTableException", 404)
    bucket, folder = table["warehouseLocation"].removeprefix("s3://").split("/", 1)
    objects = s3._buckets[bucket]["objects"]
    for key in [key for key in objects if key.startswith(f"{folder}/")]:
        del objects[key]
    return s3tables._delete_table(table["tableBucketARN"], namespace, name)


async def handle_drops(method: str, path: str, headers: Json, body: bytes, query: Json) -> object:
    match method, s3tables._iceberg_route(method, path):
        case _, ("transactions", _, _):
            return refuse("A commit over several tables is not supported")
        case "DELETE", ("namespaces", _, [namespace, "tables", name]):
            is_purge = query.get("purgeRequested") in ("true", ["true"])
            return purge(namespace, name) if is_purge else refuse("A drop must purge the table")
    return await handle(method, path, headers, body, query)


def handle_drops_in_glue(method: str, path: str, query: Json, body: bytes) -> object:
    match method, s3tables._iceberg_route(method, path):
        case "DELETE", ("namespaces", _, [namespace, "tables", name]):
            if query.get("purgeRequested") in ("true", ["true"]):
                return refuse("Glue purges no table")
            glue._tables.pop(f"{namespace}/{name}", None)
            return 204, {}, b""
    return handle_in_glue(method, path, query, body=body)


def install() -> None:
    glue._handle_iceberg_rest = handle_drops_in_glue
    s3tables._iceberg_create_table = create_with_properties
    s3tables._apply_iceberg_updates = apply_and_remove_snapshots
    s3tables._handle_iceberg_request = handle_drops
