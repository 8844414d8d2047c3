AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: dynamerge keeps a warehouse table equal to a DynamoDB table

# `sam build` runs before `sam deploy` asks for parameters, so what the package holds is not a
# parameter. `make configure WAREHOUSE=... ARCH=...` sets these two values and Destination's pattern.
Mappings:
  Package:
    Build:
      Warehouse: duckdb
      Architecture: x86_64

Parameters:
  Destination:
    Type: String
    Description: The warehouse's URL, without its password
    AllowedPattern: "md:.+" # set by `make configure`
    ConstraintDescription: >-
      must be a URL of the warehouse that the package was built for. For another one, run
      `make configure WAREHOUSE=...` and `sam build`. A duckdb: file is refused, since Lambda would lose it
  SecretArn:
    Type: String
    Description: The Secrets Manager secret that holds the password, token or key
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[^*?]+-[A-Za-z0-9]{6})?"
    ConstraintDescription: must be empty or a secret's complete ARN, with its six-character suffix
  StreamArn:
    Type: String
    Description: The table's stream, with view type NEW_AND_OLD_IMAGES
    AllowedPattern: "arn:[a-z-]+:dynamodb:[a-z0-9-]+:[0-9]{12}:table/[A-Za-z0-9_.-]+/stream/[0-9T:.-]+"
    ConstraintDescription: must be the ARN of a DynamoDB stream (the table's LatestStreamArn)
  TableKeyArn:
    Type: String
    Description: The customer-managed KMS key that encrypts the table, if it has one
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: must be empty or the ARN of a KMS key, not of an alias
  Config:
    Type: String
    Description: dynamerge.toml to require the packaged copy of deploy/dynamerge.toml. If empty, that is read where it exists
    Default: ""
    AllowedValues: ["", dynamerge.toml]
    ConstraintDescription: must be empty or dynamerge.toml. Put the TOML in deploy/dynamerge.toml, and run `sam build`
  HashKeyArn:
    Type: String
    Description: The secret that holds the key for `hash`, if the configuration hashes attributes
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[^*?]+-[A-Za-z0-9]{6})?"
    ConstraintDescription: must be empty or a secret's complete ARN, with its six-character suffix
  BatchSize:
    Type: Number
    Description: The most records in one batch
    Default: 1000
    MinValue: 1
    MaxValue: 10000
  BatchWindowSeconds:
    Type: Number
    Description: How long Lambda gathers records for a batch
    Default: 10
    MinValue: 0
    MaxValue: 300
  MemoryMegabytes:
    Type: Number
    Default: 512
    MinValue: 128
    MaxValue: 10240
  TimeoutSeconds:
    Type: Number
    Default: 120
    MinValue: 10
    MaxValue: 900
  SubnetIds:
    Type: CommaDelimitedList
    Description: Subnets, if the function must run in a VPC
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: Security groups, if the function must run in a VPC
    Default: ""
  AlarmEmail:
    Type: String
    Description: Where alarms should go, or none. Confirm the subscription that AWS mails there
    Default: ""
    AllowedPattern: "(none|[^@ ,;]+@[^@ ,;]+[.][^@ ,;]+)?"
    ConstraintDescription: must be one e-mail address, or none
  AlarmTopicArn:
    Type: String
    Description: An SNS topic of yours for alarms. With neither this nor AlarmEmail, they notify nobody
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:.+)?"
    ConstraintDescription: must be empty or the ARN of an SNS topic
  LagAlarmSeconds:
    Type: Number
    Description: How far the function may fall behind a stream before the alarm
    Default: 900
    MinValue: 60
    MaxValue: 43200
  MergeEveryMinutes:
    Type: Number
    Description: How often to merge the inboxes, or 0 for never. Needed with `inbox = true`
    Default: 0
    MinValue: 0
    MaxValue: 1440
  InboxAlarmSeconds:
    Type: Number
    Description: How long a change may wait in an inbox. At least twice the schedule's interval
    Default: 3600
    AllowedValues: [300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400]
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  FailureRetentionDays:
    Type: Number
    Description: How long the bucket keeps a failed batch
    Default: 30
    MinValue: 1
  Redrive:
    Type: String
    Description: Whether the function applies the bucket's failed batches, every five minutes
    Default: "true"
    AllowedValues: ["true", "false"]

Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Contains [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds

Conditions:
  HasSecret: !Not [!Equals [!Ref SecretArn, ""]]
  HasHashKey: !Not [!Equals [!Ref HashKeyArn, ""]]
  HasTableKey: !Not [!Equals [!Ref TableKeyArn, ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasEmail: !Not [!Or [!Equals [!Ref AlarmEmail, ""], !Equals [!Ref AlarmEmail, none]]]
  Redrives: !Equals [!Ref Redrive, "true"]
  MergesEachMinute: !Equals [!Ref MergeEveryMinutes, "1"]
  HasSchedule: !Not [!Equals [!Ref MergeEveryMinutes, "0"]]
  LacksSchedule: !Not [!Condition HasSchedule]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  # Snowflake's ?auth=aws needs no secret.
  LogsInAsRole: !And
    - !Equals [!FindInMap [Package, Build, Warehouse], snowflake]
    - !Not [!Condition HasSecret]

Resources:
  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Applies DynamoDB stream batches to a warehouse
      # SAM copies this folder before it builds. The repository's root would bring target/ along.
      CodeUri: deploy
      Handler: bootstrap
      Runtime: provided.al2023
      Architectures:
        - !FindInMap [Package, Build, Architecture]
      MemorySize: !Ref MemoryMegabytes
      Timeout: !Ref TimeoutSeconds
      Role: !GetAtt Role.Arn
      LoggingConfig:
        LogGroup: !Ref Logs
      VpcConfig: !If
        - InVpc
        - SubnetIds: !Ref SubnetIds
          SecurityGroupIds: !Ref SecurityGroupIds
        - !Ref AWS::NoValue
      Environment:
        Variables:
          DYNAMERGE_DESTINATION: !Ref Destination
          DYNAMERGE_SECRET_ARN: !Ref SecretArn
          DYNAMERGE_CONFIG: !Ref Config
          DYNAMERGE_HASH_KEY_ARN: !Ref HashKeyArn
          DYNAMERGE_FAILURE_BUCKET: !Ref FailureBucket
          DYNAMERGE_FAILURE_RETENTION_DAYS: !Ref FailureRetentionDays
          # Lambda sets none, and MotherDuck's extension may look for it.
          HOME: /tmp
      Events:
        Stream:
          Type: DynamoDB
          Properties:
            Stream: !Ref StreamArn
            BatchSize: !Ref BatchSize
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            # Without this, Lambda takes a reported failure for success and the records are lost.
            FunctionResponseTypes: [ReportBatchItemFailures]
            # LATEST can miss records while the mapping is being created.
            StartingPosition: TRIM_HORIZON
            # A batch that keeps failing goes to the bucket, and the shard moves on.
            MaximumRetryAttempts: 10
            # 22 hours: Lambda must give up on a record before the stream drops it, at 24.
            MaximumRecordAgeInSeconds: 79200
            # The function finds a bad record itself. In an outage, halving only multiplies attempts.
            BisectBatchOnFunctionError: false
            # Only S3 keeps the records. SQS and SNS get a pointer into a stream that expires.
            DestinationConfig:
              OnFailure:
                Type: S3
                Destination: !GetAtt FailureBucket.Arn
            MetricsConfig:
              Metrics: [EventCount]

  # Written out, because the role that SAM generates may read every stream in the account.
  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal:
              Service: lambda.amazonaws.com
            Action: sts:AssumeRole
      Policies:
        - PolicyName: dynamerge
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: !Ref StreamArn
              # Lambda requires this action, which cannot be limited to a resource.
              - Effect: Allow
                Action: dynamodb:ListStreams
                Resource: "*"
              - Effect: Allow
                Action: [s3:DeleteObject, s3:GetObject, s3:ListBucket, s3:PutObject]
                Resource: [!GetAtt FailureBucket.Arn, !Sub "${FailureBucket.Arn}/*"]
                Condition:
                  StringEquals:
                    s3:ResourceAccount: !Ref AWS::AccountId
              # A new target needs to know the partition key, and whether the table is a global one.
              - Effect: Allow
                Action: dynamodb:DescribeTable
                Resource: !Join
                  - /
                  - - !Select [0, !Split [/, !Ref StreamArn]]
                    - !Select [1, !Split [/, !Ref StreamArn]]
              - !If
                - HasTableKey
                - Effect: Allow
                  Action: kms:Decrypt
                  Resource: !Ref TableKeyArn
                - !Ref AWS::NoValue
              - !If
                - HasSecret
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref SecretArn
                - !Ref AWS::NoValue
              - !If
                - LogsInAsRole
                - Effect: Allow
                  Action: sts:GetWebIdentityToken
                  Resource: "*"
                  Condition:
                    ForAllValues:StringEquals:
                      sts:IdentityTokenAudience: snowflakecomputing.com
                - !Ref AWS::NoValue
              - !If
                - HasHashKey
                - Effect: Allow
                  Action: secretsmanager:GetSecretValue
                  Resource: !Ref HashKeyArn
                - !Ref AWS::NoValue
              - !If
                - InVpc
                - Effect: Allow
                  Action:
                    - ec2:AssignPrivateIpAddresses
                    - ec2:CreateNetworkInterface
                    - ec2:DeleteNetworkInterface
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSubnets
                    - ec2:UnassignPrivateIpAddresses
                  Resource: "*"
                - !Ref AWS::NoValue

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # It may hold the only copy of a change, so it outlives the stack.
  FailureBucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault:
              SSEAlgorithm: AES256
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            ExpirationInDays: !Ref FailureRetentionDays

  FailureBucketPolicy:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref FailureBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt FailureBucket.Arn, !Sub "${FailureBucket.Arn}/*"]
            Condition:
              Bool:
                aws:SecureTransport: "false"

  RedriveRule:
    Type: AWS::Events::Rule
    Condition: Redrives
    Properties:
      ScheduleExpression: rate(5 minutes)
      Targets:
        - Id: redrive
          Arn: !GetAtt Function.Arn
          Input: '{"redrive":true}'

  # `doctor` tells it from the merge's permission by this name.
  RedrivePermission:
    Type: AWS::Lambda::Permission
    Condition: Redrives
    Properties:
      FunctionName: !Ref Function
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt RedriveRule.Arn

  AlarmTopic:
    Type: AWS::SNS::Topic
    Condition: HasEmail

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties:
      TopicArn: !Ref AlarmTopic
      Protocol: email
      Endpoint: !Ref AlarmEmail

  WaitingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Redrives
    Properties:
      AlarmName: !Sub ${AWS::StackName}-waiting
      AlarmDescription: Failed batches wait in the bucket, or the redrive has stopped. The logs say why.
      Namespace: dynamerge
      MetricName: WaitingBatches
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      # Every redrive reports the metric, so silence means that nothing looks into the bucket.
      TreatMissingData: breaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  ExpiringAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Redrives
    Properties:
      AlarmName: !Sub ${AWS::StackName}-expiring
      AlarmDescription: Failed batches have under a quarter of FailureRetentionDays left. Fix the cause, or their tables need a backfill.
      Namespace: dynamerge
      MetricName: ExpiringBatches
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  LagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-lag
      AlarmDescription: The function is behind a stream, whose records last 24 hours.
      # Lambda's own metric, since it is also reported when the function cannot start.
      Metrics:
        - Id: seconds
          Expression: milliseconds / 1000
        - Id: milliseconds
          ReturnData: false
          MetricStat:
            Metric:
              Namespace: AWS/Lambda
              MetricName: IteratorAge
              Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
            Stat: Maximum
            Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref LagAlarmSeconds
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  FailedRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-failed-records
      AlarmDescription: Records were not committed, and Lambda is retrying them. The logs say why.
      Namespace: dynamerge
      MetricName: FailedRecords
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-errors
      AlarmDescription: The function failed as a whole, for example at start-up. The logs say why.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  ThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-throttles
      AlarmDescription: Lambda refuses to run the function, for lack of concurrency.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 2
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  NotPollingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-not-polling
      AlarmDescription: Lambda has stopped reading a stream, whose records last 24 hours. Run `dynamerge doctor TABLE --to URL`.
      # A poll that finds nothing reports 0, so a quiet table is not silent.
      Namespace: AWS/Lambda
      MetricName: PolledEventCount
      Dimensions: [{ Name: EventSourceMappingUUID, Value: !Ref FunctionStream }]
      Statistic: SampleCount
      # CloudWatch looks back some periods further for missing data, so they are short.
      Period: 300
      EvaluationPeriods: 4
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  SentToBucketAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-sent-to-bucket
      AlarmDescription: Lambda gave up on a batch, which waits in the bucket for a redrive. The logs say why.
      Namespace: AWS/Lambda
      MetricName: OnFailureDestinationDeliveredEventCount
      Dimensions: [{ Name: EventSourceMappingUUID, Value: !Ref FunctionStream }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  DroppedRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-dropped-records
      AlarmDescription: Records reached neither the warehouse nor the bucket. Run `dynamerge verify TABLE --repair --to URL`.
      Namespace: AWS/Lambda
      MetricName: DroppedEventCount
      Dimensions: [{ Name: EventSourceMappingUUID, Value: !Ref FunctionStream }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  BackfillDueAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub ${AWS::StackName}-backfill-due
      AlarmDescription: A table may lack changes. `dynamerge status --to URL` says which one needs a backfill.
      Namespace: dynamerge
      MetricName: BackfillDue
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Maximum
      # It spans a redrive, so that other tables' batches do not clear it in between.
      Period: 900
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      # A quiet table reports nothing, and is no better than it was.
      TreatMissingData: ignore
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  NoScheduleAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: LacksSchedule
    Properties:
      AlarmName: !Sub ${AWS::StackName}-no-schedule
      AlarmDescription: Changes go to an inbox, and no schedule merges it. Deploy with MergeEveryMinutes.
      Namespace: dynamerge
      MetricName: AppendedChanges
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: ignore
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

  MergeRule:
    Type: AWS::Events::Rule
    Condition: HasSchedule
    Properties:
      ScheduleExpression: !If [MergesEachMinute, rate(1 minute), !Sub "rate(${MergeEveryMinutes} minutes)"]
      Targets:
        - Id: merge
          Arn: !GetAtt Function.Arn
          Input: '{"merge":true}'

  MergePermission:
    Type: AWS::Lambda::Permission
    Condition: HasSchedule
    Properties:
      FunctionName: !Ref Function
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt MergeRule.Arn

  InboxAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: HasSchedule
    Properties:
      AlarmName: !Sub ${AWS::StackName}-inbox-age
      AlarmDescription: Changes wait in an inbox, or the schedule has stopped. Run `dynamerge merge --to URL`.
      Namespace: dynamerge
      MetricName: InboxAgeSeconds
      Dimensions: [{ Name: FunctionName, Value: !Ref Function }]
      Statistic: Maximum
      Period: !Ref InboxAlarmSeconds
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: !Ref InboxAlarmSeconds
      # Only a merge reports the metric, so silence means that nothing merges.
      TreatMissingData: breaching
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]

Outputs:
  FunctionName:
    Value: !Ref Function
  RoleName:
    Value: !Ref Role
  FailureBucket:
    Description: Where failed batches wait for a redrive
    Value: !Ref FailureBucket
  LogGroup:
    Value: !Ref Logs
  AlarmTopic:
    Condition: HasEmail
    Description: The topic that mails AlarmEmail, for the AlarmTopicArn of other stacks
    Value: !Ref AlarmTopic
