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
  - { name: MergeEveryMinutes, Default: 0, MinValue: 0, MaxValue: 1440, Description: "How often to merge the inboxes, or 0 for never. Needed with `inbox = true`" }
  - name: InboxAlarmSeconds
    Description: How long a change may wait in an inbox. At least twice the schedule's interval
    Default: 3600
    AllowedValues: [300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400]
  - name: LogRetentionDays
    Description: How long logs are kept
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  - { name: FailureRetentionDays, Default: 30, MinValue: 1, Description: How long the bucket keeps a failed batch }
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
  HasSchedule: [{ Fn::Not: [Fn::Equals: ["${MergeEveryMinutes}", "0"]] }, var.merge_every_minutes > 0]
  LacksSchedule: [{ Fn::Not: [Condition: HasSchedule] }, var.merge_every_minutes == 0]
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

# The backfill's workers have the function's zip and settings, apart from these.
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

# Failed batches go to the bucket, since SQS and SNS would get only a pointer into a stream that expires.
mapping:
  BatchSize: ${BatchSize}
  MaximumBatchingWindowInSeconds: ${BatchWindowSeconds}
  FunctionResponseTypes: [ReportBatchItemFailures]
  StartingPosition: TRIM_HORIZON
  MaximumRetryAttempts: 10
  MaximumRecordAgeInSeconds: 79200
  BisectBatchOnFunctionError: false
  MetricsConfig: { Metrics: [EventCount] }

# template.yaml has each as a comment above that key.
reasons:
  FunctionResponseTypes: Without this, Lambda takes a reported failure for success and the records are lost.
  StartingPosition: LATEST can miss records while the mapping is being created.
  MaximumRetryAttempts: A batch that keeps failing goes to the bucket, and the shard moves on.
  MaximumRecordAgeInSeconds: Lambda must give up on a record, after 22 hours, before the stream drops it at 24.
  BisectBatchOnFunctionError: The function finds a bad record itself. In an outage, halving only multiplies attempts.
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

grants:
  - { to: [Role, WorkerRole], Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: "${Logs.Arn}" }
  # Lambda requires this action, which cannot be limited to a resource.
  - { to: [Role], Action: [dynamodb:ListStreams], Resource: "*" }
  - to: [Role]
    Action: [s3:DeleteObject, s3:GetObject, s3:ListBucket, s3:PutObject]
    Resource: ["${FailureBucket.Arn}", "${FailureBucket.Arn}/*"]
    Condition: { StringEquals: { s3:ResourceAccount: "${AWS::AccountId}" } }
  - { to: [Role, WorkerRole], when: HasSecret, Action: [secretsmanager:GetSecretValue], Resource: "${SecretArn}" }
  - to: [Role, WorkerRole]
    when: LogsInAsRole
    Action: [sts:GetWebIdentityToken]
    Resource: "*"
    Condition: { ForAllValues:StringEquals: { sts:IdentityTokenAudience: snowflakecomputing.com } }
  - { to: [Role, WorkerRole], when: HasHashKey, Action: [secretsmanager:GetSecretValue], Resource: "${HashKeyArn}" }
  - to: [Role, WorkerRole]
    when: InVpc
    Action: [ec2:AssignPrivateIpAddresses, ec2:CreateNetworkInterface, ec2:DeleteNetworkInterface,
      ec2:DescribeNetworkInterfaces, ec2:DescribeSubnets, ec2:UnassignPrivateIpAddresses]
    Resource: "*"
  # An export writes as whoever began it.
  - to: [WorkerRole]
    Action: [s3:AbortMultipartUpload, s3:GetObject, s3:ListBucket, s3:PutObject, s3:PutObjectAcl]
    Resource: ["${ExportBucket.Arn}", "${ExportBucket.Arn}/*"]
  - { to: [BackfillRole], Action: [lambda:InvokeFunction], Resource: "${Worker.Arn}" }
  - { to: [BackfillRole], Action: [s3:GetObject], Resource: "${ExportBucket.Arn}/*" }
  - to: [WorkerRole, BackfillRole]
    when: HasOtherExportBucket
    Action: [s3:GetObject, s3:ListBucket]
    Resource: ["arn:${AWS::Partition}:s3:::${OtherExportBucket}", "arn:${AWS::Partition}:s3:::${OtherExportBucket}/*"]
  # A Distributed Map runs each item as an execution of its own machine.
  - to: [BackfillRole]
    Action: [states:StartExecution]
    Resource: arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:stateMachine:${AWS::StackName}-backfill
  - to: [BackfillRole]
    Action: [states:DescribeExecution, states:StopExecution]
    Resource: arn:${AWS::Partition}:states:${AWS::Region}:${AWS::AccountId}:execution:${AWS::StackName}-backfill/*

table_grants:
  - { to: [Role], on: streams, Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator] }
  # A new target needs to know the partition key, and whether the table is a global one.
  - { to: [Role], on: tables, Action: [dynamodb:DescribeTable] }
  - to: [Role]
    on: kinesis_streams
    Action: [kinesis:DescribeStream, kinesis:DescribeStreamSummary, kinesis:GetRecords, kinesis:GetShardIterator, kinesis:ListShards]
  - { to: [WorkerRole], on: tables, Action: [dynamodb:DescribeTable, dynamodb:ExportTableToPointInTime] }
  - { to: [WorkerRole], on: exports, Action: [dynamodb:DescribeExport] }
  - { to: [Role, WorkerRole], on: keys, Action: [kms:Decrypt] }

# `doctor` finds a schedule by the name of its permission, such as MergePermission.
schedules:
  - { name: Redrive, when: Redrives, minutes: 5, input: { redrive: true } }
  - { name: Merge, when: HasSchedule, minutes: "${MergeEveryMinutes}", input: { merge: true } }

alarm_defaults:
  Namespace: dynamerge
  Statistic: Sum
  Period: 300
  EvaluationPeriods: 1
  ComparisonOperator: GreaterThanThreshold
  Threshold: 0
  TreatMissingData: notBreaching

alarms:
  - name: Waiting
    when: Redrives
    about: Failed batches wait in the bucket, or the redrive has stopped. The logs say why.
    # Every redrive reports the metric, so silence means that nothing looks into the bucket.
    settings: { MetricName: WaitingBatches, Statistic: Maximum, Period: 900, TreatMissingData: breaching }
  - name: Expiring
    when: Redrives
    about: Failed batches have under a quarter of FailureRetentionDays left. Fix the cause, or their tables need a backfill.
    settings: { MetricName: ExpiringBatches, Statistic: Maximum, Period: 900, TreatMissingData: ignore }
  - name: Lag
    watches: function_in_seconds
    about: The function is behind a stream, whose records last 24 hours.
    # Lambda reports its own metric even when the function cannot start.
    settings: { Namespace: AWS/Lambda, MetricName: IteratorAge, Statistic: Maximum, EvaluationPeriods: 2, Threshold: "${LagAlarmSeconds}" }
  - name: FailedRecords
    about: Records were not committed, and Lambda is retrying them. The logs say why.
    settings: { MetricName: FailedRecords }
  - name: Errors
    about: The function failed as a whole, for example at start-up. The logs say why.
    settings: { Namespace: AWS/Lambda, MetricName: Errors }
  - name: Throttles
    about: Lambda refuses to run the function, for lack of concurrency.
    settings: { Namespace: AWS/Lambda, MetricName: Throttles, EvaluationPeriods: 2 }
  - name: NotPolling
    watches: mapping
    about: Lambda has stopped reading a stream, whose records last 24 hours. Run `dynamerge doctor TABLE --to URL`.
    # A poll that finds nothing reports 0. CloudWatch looks back some periods for missing data, so they are short.
    settings: { Namespace: AWS/Lambda, MetricName: PolledEventCount, Statistic: SampleCount, EvaluationPeriods: 4,
      ComparisonOperator: LessThanThreshold, Threshold: 1, TreatMissingData: breaching }
  # With three alarms a table, a stack would be full at 120 tables. So `stack` leaves this to Waiting.
  - name: SentToBucket
    when: OneTable
    watches: mapping
    about: Lambda gave up on a batch, which waits in the bucket for a redrive. The logs say why.
    settings: { Namespace: AWS/Lambda, MetricName: OnFailureDestinationDeliveredEventCount }
  - name: DroppedRecords
    when: OneTable
    watches: mapping
    about: &dropped Records reached neither the warehouse nor the bucket. Run `dynamerge verify TABLE --repair --to URL`.
    settings: { Namespace: AWS/Lambda, MetricName: DroppedEventCount }
  - name: DroppedRecords
    when: ManyTables
    about: *dropped
    settings: { Namespace: AWS/Lambda, MetricName: DestinationDeliveryFailures }
  - name: BackfillDue
    about: A table may lack changes. `dynamerge status --to URL` says which one needs a backfill.
    # The period spans a redrive, so that other tables' batches do not clear it. A quiet table reports nothing.
    settings: { MetricName: BackfillDue, Statistic: Maximum, Period: 900, TreatMissingData: ignore }
  - name: NoSchedule
    when: LacksSchedule
    about: Changes go to an inbox, and no schedule merges it. Deploy with MergeEveryMinutes.
    settings: { MetricName: AppendedChanges, TreatMissingData: ignore }
  - name: InboxAge
    when: HasSchedule
    about: Changes wait in an inbox, or the schedule has stopped. Run `dynamerge merge --to URL`.
    # Only a merge reports the metric, so silence means that nothing merges.
    settings: { MetricName: InboxAgeSeconds, Statistic: Maximum, Period: "${InboxAlarmSeconds}",
      Threshold: "${InboxAlarmSeconds}", TreatMissingData: breaching }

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
