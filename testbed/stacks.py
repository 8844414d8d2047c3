"""Serves MiniStack, an emulator of AWS, patched with the features that our templates need."""

import json
import uuid
from typing import Any

from ministack import app
from ministack.core import iam_actions
from ministack.services import dynamodb, lambda_svc, s3
from ministack.services.cloudformation import provisioners

from testbed import catalogues
from testbed.exports import export_with_files

Properties = dict[str, Any]
HANDLERS = provisioners._RESOURCE_HANDLERS
put_alarm = provisioners._cw_metric_alarm_put
execute = lambda_svc._execute_function
pin_origin = app.pin_request_origin
table_arns = iam_actions.dynamodb_resource_arns


def create_role_policy(logical_id: str, properties: Properties, stack: str) -> object:
    """An AWS::IAM::RolePolicy is an AWS::IAM::Policy with one role."""
    as_policy = properties | {"Roles": [properties["RoleName"]]}
    return HANDLERS["AWS::IAM::Policy"]["create"](logical_id, as_policy, stack)


def put_alarm_without_math(name: str, properties: Properties) -> object:
    """Replaces an alarm's metric math with its plain metric. MiniStack evaluates no alarms."""
    plain = {key: value for key, value in properties.items() if key != "Metrics"}
    for query in properties.get("Metrics", []):
        if stat := query.get("MetricStat"):
            plain |= stat["Metric"] | {"Statistic": stat["Stat"], "Period": stat["Period"]}
        elif "Period" in query:
            plain |= {"Namespace": "query", "MetricName": query["Id"], "Period": query["Period"]}
    return put_alarm(name, plain)


def execute_and_keep_failures(function: Properties, event: Properties) -> Properties:
    """A batch with a reported failure goes to its mapping's bucket, as after the last retry."""
    result: Properties = execute(function, event)
    if isinstance(answer := result.get("body"), dict) and answer.get("batchItemFailures"):
        stream = event["Records"][0]["eventSourceARN"]
        mappings = (mapping for _, _, mapping in lambda_svc._iter_all_esms())
        mapping = next(mapping for mapping in mappings if mapping["EventSourceArn"] == stream)
        bucket = mapping["DestinationConfig"]["OnFailure"]["Destination"].split(":")[-1]
        stored = {"DDBStreamBatchInfo": {"streamArn": stream}, "payload": json.dumps(event)}
        key = f"aws/lambda/{mapping['UUID']}/shard/{uuid.uuid4()}"
        s3._put_object(bucket, key, json.dumps(stored).encode(), {})
    return result


def table_or_export_arns(body: bytes, region: str, account: str) -> list[str]:
    """An export's requests name their resource by its ARN, which MiniStack's IAM does not read."""
    request = json.loads(body or b"{}")
    named = [request[field] for field in ("TableArn", "ExportArn") if field in request]
    return named or table_arns(body, region, account)


def pin_as_over_tls(address: str, _is_secure: bool) -> None:
    """Our buckets refuse plain HTTP, which AWS's SDKs use only for an emulator."""
    pin_origin(address, True)


if __name__ == "__main__":
    HANDLERS["AWS::IAM::RolePolicy"] = {"create": create_role_policy}
    provisioners._cw_metric_alarm_put = put_alarm_without_math
    lambda_svc._execute_function = execute_and_keep_failures
    dynamodb._export_table_to_point_in_time = export_with_files
    iam_actions.dynamodb_resource_arns = table_or_export_arns
    app.pin_request_origin = pin_as_over_tls
    catalogues.install()
    app.main()
