# The one description of a deployment. `dynamerge stack` builds its template from it, and
# `make deploy-files` writes template.yaml and the Terraform module's settings from it.
#
# Settings have CloudFormation's names. `${Name}` is a parameter, a resource or `Resource.Attribute`.
# `when` is one of the conditions, or OneTable (only template.yaml), ManyTables (`stack` and Terraform) or
# Backfill (`stack --with-backfill`). description.rs explains the other fields. docs/deploy.md lists the
# parameters and the alarms for users, and src/lambda/metrics.rs has the function's own metrics.

# An AllowedPattern needs a ConstraintDescription.
parameters:
  - name: Destination
    Description: The warehouse's URL, without its password
    # In template.yaml, `make configure` narrows this to one warehouse.
    AllowedPattern: (md:|(clickhouse([+]http)?|snowflake|bigquery|synapse|postgres(ql)?)://).+
    ConstraintDescription: "must be a warehouse's URL. A duckdb: file is refused, since Lambda would lose it"
  - name: SecretArn
    Description: The Secrets Manager secret that holds the password, token or key
    Default: ""
    AllowedPattern: &secret (arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[^*?]+-[A-Za-z0-9]{6})?
    ConstraintDescription: &is_secret must be empty or a secret's complete ARN, with its six-character suffix
  - name: StreamArn
    when: OneTable
    Description: The table's stream, with view type NEW_AND_OLD_IMAGES
    AllowedPattern: arn:[a-z-]+:dynamodb:[a-z0-9-]+:[0-9]{12}:table/[A-Za-z0-9_.-]+/stream/[0-9T:.-]+
    ConstraintDescription: must be the ARN of a DynamoDB stream (the table's LatestStreamArn)
  - name: TableKeyArn
    when: OneTable
    Description: The customer-managed KMS key that encrypts the table, if it has one
    Default: ""
    AllowedPattern: (arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?
    ConstraintDescription: must be empty or the ARN of a KMS key, not of an alias
  - name: Config
    when: OneTable
    Description: dynamerge.toml to require the packaged copy of deploy/dynamerge.toml. If empty, that is read where it exists
    Default: ""
    AllowedValues: ["", dynamerge.toml]
    ConstraintDescription: must be empty or dynamerge.toml. Put the TOML in deploy/dynamerge.toml, and run `sam build`
  - name: HashKeyArn
    Description: The secret that holds the key for `hash`, if the configuration hashes attributes
    Default: ""
    AllowedPattern: *secret
    ConstraintDescription: *is_secret
  - { name: BatchSize, Default: 1000, MinValue: 1, MaxValue: 10000, Description: The most records in one batch }
  - { name: BatchWindowSeconds, Default: 10, MinValue: 0, MaxValue: 300, Description: How long Lambda gathers records for a batch }
  - { name: MemoryMegabytes, Default: 512, MinValue: 128, MaxValue: 10240, Description: The function's memory }
  - { name: TimeoutSeconds, Default: 120, MinValue: 10, MaxValue: 900, Description: The function's timeout }
  - { name: SubnetIds, Default: [], Description: "Subnets, if the function must run in a VPC" }
  - { name: SecurityGroupIds, Default: [], Description: "Security groups, if the function must run in a VPC" }
  - name: AlarmEmail
    Description: Where alarms should go, or none. Confirm the subscription that AWS mails there
    Default: ""
    is_asked: true
    AllowedPattern: (none|[^@ ,;]+@[^@ ,;]+[.][^@ ,;]+)?
    ConstraintDescription: must be one e-mail address, or none
  - name: AlarmTopicArn
    Description: An SNS topic of yours for alarms. With neither this nor AlarmEmail, they notify nobody
    Default: ""
    AllowedPattern: (arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:.+)?
    ConstraintDescription: must be empty or the ARN of an SNS topic
  - { name: LagAlarmSeconds, Default: 900, MinValue: 60, MaxValue: 43200, Description: How far the function may fall behind a stream before the alarm }
  - { name: MergeEveryMinutes, Default: 15, MinValue: 0, MaxValue: 1440, Description: "How often to merge the inboxes, or 0 for every five minutes" }
  - name: InboxAlarmSeconds
    Description: How long a change may wait in an inbox. At least twice MergeEveryMinutes
    Default: 3600
    AllowedValues: [300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400]
  - name: LogRetentionDays
    Description: How long logs are kept
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  - { name: FailureRetentionDays, Default: 30, MinValue: 1, Description: "How long the bucket keeps a batch that has failed, or that waits in the inbox" }
  - name: Redrive
    when: OneTable
    Description: Whether the function applies the bucket's failed batches, every five minutes
    Default: "true"
    AllowedValues: ["true", "false"]
  - { name: BackfillWorkers, when: Backfill, Default: 8, MinValue: 1, MaxValue: 200, Description: How many files of an export are loaded at once }
  - { name: BackfillMemoryMegabytes, when: Backfill, Default: 1769, MinValue: 1024, MaxValue: 10240, Description: "A worker uses one core, which Lambda gives in full at 1769" }
  - { name: BackfillTimeoutSeconds, when: Backfill, Default: 900, MinValue: 10, MaxValue: 900, Description: A worker's timeout }
  - name: OtherExportBucket
    when: Backfill
    Description: A bucket of yours that `backfill --in-aws --from-export` may read
    Default: ""
    AllowedPattern: ([a-z0-9][a-z0-9.-]+)?
    ConstraintDescription: must be empty or a bucket's name, not its URL or ARN

# Each is spelt for CloudFormation, and then for Terraform.
conditions:
  HasSecret: [{ Fn::Not: [Fn::Equals: ["${SecretArn}", ""]] }, var.secret_arn != ""]
  HasHashKey: [{ Fn::Not: [Fn::Equals: ["${HashKeyArn}", ""]] }, var.hash_key_arn != ""]
  HasTableKey: [{ Fn::Not: [Fn::Equals: ["${TableKeyArn}", ""]] }, "false"]
  HasTopic: [{ Fn::Not: [Fn::Equals: ["${AlarmTopicArn}", ""]] }, var.alarm_topic_arn != ""]
  HasEmail: [{ Fn::Not: [Fn::Or: [Fn::Equals: ["${AlarmEmail}", ""], Fn::Equals: ["${AlarmEmail}", none]]] }, local.has_email]
  Redrives: [{ Fn::Equals: ["${Redrive}", "true"] }, "true"]
  LacksRedrive: [{ Fn::Not: [Condition: Redrives] }, "false"]
  # Maintenance does the merges, unless they must be more frequent than it is.
  MergesOften:
    - Fn::Or: [Fn::Equals: ["${MergeEveryMinutes}", "1"], Fn::Equals: ["${MergeEveryMinutes}", "2"],
        Fn::Equals: ["${MergeEveryMinutes}", "3"], Fn::Equals: ["${MergeEveryMinutes}", "4"]]
    - var.merge_every_minutes > 0 && var.merge_every_minutes < 5
  # A template's tables are known when it is written, so this is decided by then.
  ReadsKinesis: [null, length(var.kinesis_streams) > 0]
  InVpc: [{ Fn::Not: [Fn::Equals: [Fn::Join: ["", "${SubnetIds}"], ""]] }, local.in_vpc]
  HasOtherExportBucket: [{ Fn::Not: [Fn::Equals: ["${OtherExportBucket}", ""]] }, "false"]
  # Snowflake's ?auth=aws needs no secret.
  LogsInAsRole:
    - Fn::And: [Fn::Equals: ["${Warehouse}", snowflake], Fn::Not: [Condition: HasSecret]]
    - startswith(var.destination, "snowflake:") && var.secret_arn == ""

function:
  Description: Applies DynamoDB stream batches to a warehouse
  Handler: bootstrap
  Runtime: provided.al2023
  Architectures: ["${Architecture}"]
  MemorySize: ${MemoryMegabytes}
  Timeout: ${TimeoutSeconds}

# The backfill's workers have the function's zip, role and settings, apart from these.
worker:
  Description: Loads the files of a DynamoDB export into a warehouse
  MemorySize: ${BackfillMemoryMegabytes}
  Timeout: ${BackfillTimeoutSeconds}
  # A file is copied and checked before any of it is loaded.
  EphemeralStorage: { Size: 10240 }

environment:
  DYNAMERGE_DESTINATION: ${Destination}
  DYNAMERGE_SECRET_ARN: ${SecretArn}
  DYNAMERGE_CONFIG: ${Config}
  DYNAMERGE_HASH_KEY_ARN: ${HashKeyArn}
  # Lambda sets no home folder, and MotherDuck's extension may look for one.
  HOME: /tmp

# The workers do not get these.
stream_environment:
  DYNAMERGE_FAILURE_BUCKET: ${FailureBucket}
  DYNAMERGE_FAILURE_RETENTION_DAYS: ${FailureRetentionDays}
  DYNAMERGE_INBOX: s3://${FailureBucket}/_dynamerge/inbox
  DYNAMERGE_MERGE_EVERY_MINUTES: ${MergeEveryMinutes}

# Nor these, each under its `when`. Lambda's 4 KB of variables cannot name many tables, so the zip of `stack`
# names them, and the Terraform module puts them in the schedule's event.
optional_environment:
  OneTable:
    DYNAMERGE_TABLES: { Fn::Select: [1, Fn::Split: [/, "${StreamArn}"]] }
    DYNAMERGE_REDRIVE: ${Redrive}
  Backfill:
    # The ARN is spelt out, since the machine depends on the workers, and they on the role that starts it.
    DYNAMERGE_BACKFILL_MACHINE: &machine arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-backfill

# Failed batches go to the bucket, since SQS and SNS would get only a pointer into a stream that expires.
mapping:
  BatchSize: ${BatchSize}
  MaximumBatchingWindowInSeconds: ${BatchWindowSeconds}
  FunctionResponseTypes: [ReportBatchItemFailures]
  StartingPosition: TRIM_HORIZON
  MaximumRetryAttempts: 10
  MaximumRecordAgeInSeconds: 86000
  BisectBatchOnFunctionError: false
  MetricsConfig: { Metrics: [EventCount] }

# A Kinesis stream may keep a year, and a limit would send all that is older to the bucket.
kinesis_mapping:
  MaximumRecordAgeInSeconds: -1

# template.yaml has each as a comment above that key.
reasons:
  FunctionResponseTypes: Without this, Lambda takes a reported failure for success and the records are lost.
  StartingPosition: LATEST can miss records while the mapping is being created.
  MaximumRetryAttempts: A batch that keeps failing goes to the bucket, and the shard moves on.
  MaximumRecordAgeInSeconds: Lambda gives up just before the stream drops a record. The function backfills if it sees one so old.
  BisectBatchOnFunctionError: The function finds a bad record itself. In an outage, halving only multiplies attempts.
  WarmUpConfiguration: Silence raises this alarm, and a new stack has not reported yet.
  CodeUri: SAM copies this folder before it builds. The repository's root would bring target/ along.
  DeletionPolicy: The bucket may hold the only copy of a change, so it outlives the stack.
  AssumeRolePolicyDocument: The role is written out, because the one that SAM generates may read every stream.
  Mappings: "`sam build` runs before there are parameters, so `make configure` sets these, and Destination's pattern."

buckets:
  encryption: { SSEAlgorithm: AES256 }
  public_access: { BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true }
  ownership: { ObjectOwnership: BucketOwnerEnforced }
  denial: { Effect: Deny, Principal: "*", Action: "s3:*", Condition: { Bool: { aws:SecureTransport: "false" } } }
  # An export holds every attribute, even excluded ones, so it is not kept for long.
  export_days: 7

# The function and the workers share Role, so that a warehouse has one identity to trust.
grants:
  - { to: [Role], Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: "${Logs.Arn}" }
  # Lambda requires this action, which cannot be limited to a resource.
  - { to: [Role], Action: [dynamodb:ListStreams], Resource: "*" }
  # Lambda may refuse a mapping whose role can write to only a prefix of the bucket.
  - to: [Role]
    Action: [s3:DeleteObject, s3:GetObject, s3:ListBucket, s3:PutObject]
    Resource: ["${FailureBucket.Arn}", "${FailureBucket.Arn}/*"]
    Condition: { StringEquals: { s3:ResourceAccount: "${AWS::AccountId}" } }
  - { to: [Role], when: HasSecret, Action: [secretsmanager:GetSecretValue], Resource: "${SecretArn}" }
  # The keys of secrets and of Kinesis streams are not known here, so the conditions say what may be decrypted.
  - to: [Role]
    when: HasSecret
    Action: [kms:Decrypt]
    Resource: "*"
    Condition:
      StringEquals: { kms:EncryptionContext:SecretARN: "${SecretArn}" }
      StringLike: &by_secrets_manager { kms:ViaService: secretsmanager.*.amazonaws.com }
  - to: [Role]
    when: LogsInAsRole
    Action: [sts:GetWebIdentityToken]
    Resource: "*"
    Condition: { ForAllValues:StringEquals: { sts:IdentityTokenAudience: snowflakecomputing.com } }
  - { to: [Role], when: HasHashKey, Action: [secretsmanager:GetSecretValue], Resource: "${HashKeyArn}" }
  - to: [Role]
    when: HasHashKey
    Action: [kms:Decrypt]
    Resource: "*"
    Condition:
      StringEquals: { kms:EncryptionContext:SecretARN: "${HashKeyArn}" }
      StringLike: *by_secrets_manager
  - to: [Role]
    when: ReadsKinesis
    Action: [kms:Decrypt]
    Resource: "*"
    Condition: { StringLike: { kms:ViaService: kinesis.*.amazonaws.com } }
  - to: [Role]
    when: InVpc
    Action: [ec2:AssignPrivateIpAddresses, ec2:CreateNetworkInterface, ec2:DeleteNetworkInterface,
      ec2:DescribeNetworkInterfaces, ec2:DescribeSubnets, ec2:UnassignPrivateIpAddresses]
    Resource: "*"
  # An export writes as whoever began it.
  - to: [Role]
    when: Backfill
    Action: [s3:AbortMultipartUpload, s3:GetObject, s3:ListBucket, s3:PutObject, s3:PutObjectAcl]
    Resource: ["${ExportBucket.Arn}", "${ExportBucket.Arn}/*"]
  - { to: [BackfillRole], Action: [lambda:InvokeFunction], Resource: "${Worker.Arn}" }
  - { to: [BackfillRole], Action: [s3:GetObject], Resource: "${ExportBucket.Arn}/*" }
  - to: [Role, BackfillRole]
    when: HasOtherExportBucket
    Action: [s3:GetObject, s3:ListBucket]
    Resource: ["arn:${AWS::Partition}:s3:::${OtherExportBucket}", "arn:${AWS::Partition}:s3:::${OtherExportBucket}/*"]
  # Maintenance starts the machine for a large table, and a Distributed Map runs each item as an execution of it.
  - { to: [Role, BackfillRole], when: Backfill, Action: [states:StartExecution], Resource: *machine }
  # A child's ARN has the Map's label after a slash, but AWS's guide grants the form with a colon.
  - to: [BackfillRole]
    Action: [states:DescribeExecution, states:StopExecution]
    Resource:
      - arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-backfill/*
      - arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-backfill:*

# These all go to Role.
table_grants:
  - { on: streams, Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator] }
  # A new target needs the table's description, and a backfill or an audit its items.
  - { on: tables, Action: [dynamodb:BatchGetItem, dynamodb:DescribeTable, dynamodb:Query, dynamodb:Scan] }
  - on: kinesis_streams
    Action: [kinesis:DescribeStream, kinesis:DescribeStreamSummary, kinesis:GetRecords, kinesis:GetShardIterator, kinesis:ListShards]
  - { on: tables, when: Backfill, Action: [dynamodb:ExportTableToPointInTime] }
  - { on: exports, when: Backfill, Action: [dynamodb:DescribeExport] }
  - { on: keys, Action: [kms:Decrypt] }

# `doctor` finds a schedule by the name of its permission, such as MaintainPermission.
schedules:
  - { name: Maintain, minutes: 5, input: { maintain: true } }
  - { name: Merge, when: MergesOften, minutes: "${MergeEveryMinutes}", input: { merge: true } }

# An alarm means that a person is needed. A fault must last over half an hour to touch eight periods in a row.
alarm_defaults:
  Namespace: dynamerge
  Statistic: Sum
  Period: 300
  EvaluationPeriods: 8
  ComparisonOperator: GreaterThanThreshold
  Threshold: 0
  TreatMissingData: notBreaching

# An alarm that silence raises gets this too, since a new stack has not reported yet.
warm_up: { WarmUpPeriodDurationInMinutes: 40 }

alarms:
  - name: FailingTables
    about: A table's backfill, merge or audit keeps failing, or the schedule has stopped. Run `dynamerge status`, and fix the cause that the logs name.
    # Every run reports the metric, so silence means that nothing looks after the tables.
    settings: { MetricName: FailingTables, Statistic: Maximum, TreatMissingData: breaching }
  - name: Waiting
    when: Redrives
    about: Failed batches wait in the bucket, or the redrive has stopped. Fix the cause that the logs name, and the next run applies them.
    settings: { MetricName: WaitingBatches, Statistic: Maximum, TreatMissingData: breaching }
  - name: Expiring
    when: Redrives
    about: Failed batches have under a quarter of FailureRetentionDays left. Fix the cause that the logs name, before they are deleted.
    settings: { MetricName: ExpiringBatches, Statistic: Maximum, Period: 900, EvaluationPeriods: 1, TreatMissingData: ignore }
  - name: Lag
    about: The function is behind a stream, whose records last 24 hours, and is not catching up. Fix any error in the logs, or else raise BatchSize or use the inbox.
    # A new mapping starts a day behind, so a lag that falls by a minute in a period does not count.
    expression: IF(DIFF(found) < -60000, 0, found / 1000)
    # Lambda reports its own metric, in milliseconds, even when the function cannot start.
    settings: { Namespace: AWS/Lambda, MetricName: IteratorAge, Statistic: Maximum, DatapointsToAlarm: 5, Threshold: "${LagAlarmSeconds}" }
  - name: FailedRecords
    about: Records have failed for over half an hour. Fix the cause that the logs name, and they are applied again.
    settings: { MetricName: FailedRecords }
  - name: Errors
    about: The function has failed as a whole for over half an hour. Fix the setting that the logs name, or raise MemoryMegabytes if it ran out.
    settings: { Namespace: AWS/Lambda, MetricName: Errors }
  - name: Throttles
    about: Lambda keeps refusing to run the function. Raise the account's concurrency limit, or the function's reserved concurrency.
    settings: { Namespace: AWS/Lambda, MetricName: Throttles }
  - name: NotPolling
    watches: mapping
    about: Lambda has stopped reading a stream, whose records last 24 hours. Run `dynamerge doctor TABLE`.
    # A poll that finds nothing reports 0. CloudWatch looks back some periods for missing data, so there are fewer.
    settings: { Namespace: AWS/Lambda, MetricName: PolledEventCount, Statistic: SampleCount, EvaluationPeriods: 6,
      ComparisonOperator: LessThanThreshold, Threshold: 1, TreatMissingData: breaching }
  - name: SentToBucket
    when: LacksRedrive
    watches: mapping
    about: Lambda gave up on a batch, and the redrive is off. Fix the cause that the logs name, and run `dynamerge apply s3://BUCKET`.
    settings: { Namespace: AWS/Lambda, MetricName: OnFailureDestinationDeliveredEventCount, EvaluationPeriods: 1 }
  - name: DroppedRecords
    when: OneTable
    watches: mapping
    about: &dropped Records reached neither the warehouse nor the bucket. Check the role's s3:PutObject, and run `dynamerge verify --repair`.
    settings: { Namespace: AWS/Lambda, MetricName: DroppedEventCount, EvaluationPeriods: 1 }
  # With three resources a table, a stack would be full at 150 tables.
  - name: DroppedRecords
    when: ManyTables
    about: *dropped
    settings: { Namespace: AWS/Lambda, MetricName: DestinationDeliveryFailures, EvaluationPeriods: 1 }
  - name: BackfillDue
    about: A table needs a backfill that the stack cannot run. Run `dynamerge status` to see which, and then `dynamerge backfill TABLE`.
    settings: { MetricName: BackfillDue, Statistic: Maximum, Period: 900, EvaluationPeriods: 1, TreatMissingData: ignore }
  - name: InboxAge
    about: A change waited too long in an inbox. Run `dynamerge merge`, and if that works, raise TimeoutSeconds and MemoryMegabytes.
    settings: { MetricName: InboxAgeSeconds, Statistic: Maximum, Period: 3600, EvaluationPeriods: 1, Threshold: "${InboxAlarmSeconds}" }
  - name: AuditRepairs
    about: The audit repaired rows that differed from DynamoDB. Find what else writes to the table that the logs name, and run `dynamerge verify TABLE --repair`.
    settings: { MetricName: AuditRepairs, Period: 3600, EvaluationPeriods: 1 }
  - name: KinesisSkipped
    when: ReadsKinesis
    watches: region
    about: DynamoDB skipped a change that is too large for Kinesis. Find the table in the metric FailedToReplicateRecordCount, raise its stream's record size, and run `dynamerge verify TABLE --repair`.
    expression: SELECT SUM(FailedToReplicateRecordCount) FROM "AWS/DynamoDB"
    settings: { EvaluationPeriods: 1 }
  - name: KinesisLag
    when: ReadsKinesis
    watches: region
    about: DynamoDB cannot write to Kinesis, and gives up after a week. Find the table in the metric AgeOfOldestUnreplicatedRecord, and check its stream's capacity, policy and key.
    expression: SELECT MAX(AgeOfOldestUnreplicatedRecord) FROM "AWS/DynamoDB"
    settings: { EvaluationPeriods: 1, Threshold: 1800000 }

# A chart has a line for each table, unless it is for the `whole` function.
charts:
  - { title: Lag in seconds, metric: LagSeconds, statistic: Maximum }
  - { title: Changes read, metric: Records, statistic: Sum }
  - { title: Rows changed, metric: RowsChanged, statistic: Sum }
  - { title: Failed records, metric: FailedRecords, statistic: Sum }
  - { title: Failing tables, metric: FailingTables, statistic: Maximum, whole: true }
  - { title: Failed batches that wait, metric: WaitingBatches, statistic: Maximum, whole: true }
  - { title: Changes that waited in an inbox, metric: WaitingChanges, statistic: Sum }
  - { title: Longest wait in an inbox in seconds, metric: InboxAgeSeconds, statistic: Maximum, whole: true }
  - { title: Backfills that need a person, metric: BackfillDue, statistic: Maximum }
  - { title: Items backfilled, metric: BackfilledItems, statistic: Sum }
  - { title: Items audited, metric: AuditedItems, statistic: Sum }
  - { title: Rows repaired by the audit, metric: AuditRepairs, statistic: Sum }

state_machine:
  Comment: Exports a table, loads each file of the export, then merges and sweeps
  StartAt: Prepare
  States:
    Prepare:
      Type: Task
      Resource: ${Worker.Arn}
      Parameters:
        # The command finds the bucket and the stack's tables here.
        backfill: { step: prepare, bucket: "${ExportBucket}", tables: "${Tables}", job.$: $.job }
      ResultPath: $.job
      # The function's errors are named by their kind. A worker that is killed has another name.
      Retry: &retry
        - { ErrorEquals: [Fatal], MaxAttempts: 0 }
        - { ErrorEquals: [Rejected], MaxAttempts: 2 }
        - { ErrorEquals: [States.ALL], MaxAttempts: 8, IntervalSeconds: 2, JitterStrategy: FULL }
      Next: Is the export complete?
    Is the export complete?:
      Type: Choice
      Choices: [{ Variable: $.job.is_step_done, BooleanEquals: true, Next: Files }]
      Default: Wait
    Wait:
      Type: Wait
      Seconds: 60
      Next: Prepare
    Files:
      Type: Map
      Label: files
      MaxConcurrency: ${BackfillWorkers}
      ItemReader:
        Resource: arn:${AWS::Partition}:states:::s3:getObject
        ReaderConfig: { InputType: JSONL }
        Parameters: { Bucket.$: $.job.export.bucket, Key.$: $.job.export.key }
      ItemSelector: { job.$: $.job, file.$: $$.Map.Item.Value.dataFileS3Key }
      ItemProcessor:
        # An express child would end after five minutes.
        ProcessorConfig: { Mode: DISTRIBUTED, ExecutionType: STANDARD }
        StartAt: Load
        States:
          Load:
            Type: Task
            Resource: ${Worker.Arn}
            Parameters:
              backfill: { step: load, bucket: "${ExportBucket}", job.$: $.job, file.$: $.file }
            ResultPath: $.job
            Retry: *retry
            Next: Is the file loaded?
          Is the file loaded?:
            Type: Choice
            Choices: [{ Variable: $.job.is_step_done, BooleanEquals: true, Next: Loaded }]
            Default: Load
          # The results of all the files together may take 256 KB.
          Loaded:
            Type: Pass
            Result: 1
            End: true
      ResultPath: null
      Next: Finish
    Finish:
      Type: Task
      Resource: ${Worker.Arn}
      Parameters:
        backfill: { step: finish, bucket: "${ExportBucket}", job.$: $.job }
      ResultPath: $.job
      Retry: *retry
      Next: Is it merged?
    Is it merged?:
      Type: Choice
      Choices: [{ Variable: $.job.is_step_done, BooleanEquals: true, Next: Done }]
      Default: Finish
    Done:
      Type: Succeed
