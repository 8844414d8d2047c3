# `make deploy-files` writes this file from src/deploy/description.yaml.
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: dynamerge keeps a warehouse table equal to a DynamoDB table

# `sam build` runs before there are parameters, so `make configure` sets these, and Destination's pattern.
Mappings:
  Package:
    Build:
      Architecture: x86_64
      Warehouse: duckdb

Parameters:
  Destination:
    Type: String
    Description: "The warehouse's URL, without its password"
    AllowedPattern: "md:.+"
    ConstraintDescription: "must be a URL of the warehouse that the package was built for. For another one, run `make configure WAREHOUSE=...` and `sam build`. A duckdb: file is refused, since Lambda would lose it"
  SecretArn:
    Type: String
    Description: "The Secrets Manager secret that holds the password, token or key"
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[^*?]+-[A-Za-z0-9]{6})?"
    ConstraintDescription: "must be empty or a secret's complete ARN, with its six-character suffix"
  StreamArn:
    Type: String
    Description: "The table's stream, with view type NEW_AND_OLD_IMAGES"
    AllowedPattern: "arn:[a-z-]+:dynamodb:[a-z0-9-]+:[0-9]{12}:table/[A-Za-z0-9_.-]+/stream/[0-9T:.-]+"
    ConstraintDescription: must be the ARN of a DynamoDB stream (the table's LatestStreamArn)
  TableKeyArn:
    Type: String
    Description: "The customer-managed KMS key that encrypts the table, if it has one"
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[A-Za-z0-9-]+)?"
    ConstraintDescription: "must be empty or the ARN of a KMS key, not of an alias"
  Config:
    Type: String
    Description: "dynamerge.toml to require the packaged copy of deploy/dynamerge.toml. If empty, that is read where it exists"
    Default: ""
    AllowedValues: ["", dynamerge.toml]
    ConstraintDescription: "must be empty or dynamerge.toml. Put the TOML in deploy/dynamerge.toml, and run `sam build`"
  HashKeyArn:
    Type: String
    Description: "The secret that holds the key for `hash`, if the configuration hashes attributes"
    Default: ""
    AllowedPattern: "(arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[^*?]+-[A-Za-z0-9]{6})?"
    ConstraintDescription: "must be empty or a secret's complete ARN, with its six-character suffix"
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
    Description: The function's memory
    Default: 512
    MinValue: 128
    MaxValue: 10240
  TimeoutSeconds:
    Type: Number
    Description: The function's timeout
    Default: 120
    MinValue: 10
    MaxValue: 900
  SubnetIds:
    Type: CommaDelimitedList
    Description: "Subnets, if the function must run in a VPC"
    Default: ""
  SecurityGroupIds:
    Type: CommaDelimitedList
    Description: "Security groups, if the function must run in a VPC"
    Default: ""
  AlarmEmail:
    Type: String
    Description: "Where alarms should go, or none. Confirm the subscription that AWS mails there"
    Default: ""
    AllowedPattern: "(none|[^@ ,;]+@[^@ ,;]+[.][^@ ,;]+)?"
    ConstraintDescription: "must be one e-mail address, or none"
  AlarmTopicArn:
    Type: String
    Description: "An SNS topic of yours for alarms. With neither this nor AlarmEmail, they notify nobody"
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
    Description: "How often to merge the inboxes, or 0 for every five minutes"
    Default: 15
    MinValue: 0
    MaxValue: 1440
  InboxAlarmSeconds:
    Type: Number
    Description: How long a change may wait in an inbox. At least twice MergeEveryMinutes
    Default: 3600
    AllowedValues: [300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400]
  LogRetentionDays:
    Type: Number
    Description: How long logs are kept
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1827, 3653]
  FailureRetentionDays:
    Type: Number
    Description: "How long the bucket keeps a batch that has failed, or that waits in the inbox"
    Default: 30
    MinValue: 1
  Redrive:
    Type: String
    Description: "Whether the function applies the bucket's failed batches, every five minutes"
    Default: "true"
    AllowedValues: ["true", "false"]

Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Contains [!Ref SubnetIds, ""]]
    Assertions:
      - Assert: !Not [!Contains [!Ref SecurityGroupIds, ""]]
        AssertDescription: SubnetIds needs SecurityGroupIds

Conditions:
  HasEmail: !Not [!Or [!Equals [!Ref AlarmEmail, ""], !Equals [!Ref AlarmEmail, none]]]
  HasHashKey: !Not [!Equals [!Ref HashKeyArn, ""]]
  HasSecret: !Not [!Equals [!Ref SecretArn, ""]]
  HasTableKey: !Not [!Equals [!Ref TableKeyArn, ""]]
  HasTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  LacksRedrive: !Not [!Condition Redrives]
  LogsInAsRole: !And
    - !Equals [!FindInMap [Package, Build, Warehouse], snowflake]
    - !Not [!Condition HasSecret]
  MergesOften: !Or
    - !Equals [!Ref MergeEveryMinutes, "1"]
    - !Equals [!Ref MergeEveryMinutes, "2"]
    - !Equals [!Ref MergeEveryMinutes, "3"]
    - !Equals [!Ref MergeEveryMinutes, "4"]
  Redrives: !Equals [!Ref Redrive, "true"]
  MergesEachMinute: !Equals [!Ref MergeEveryMinutes, "1"]

Resources:
  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Applies DynamoDB stream batches to a warehouse
      Architectures: [!FindInMap [Package, Build, Architecture]]
      # SAM copies this folder before it builds. The repository's root would bring target/ along.
      CodeUri: deploy
      Environment:
        Variables:
          DYNAMERGE_CONFIG: !Ref Config
          DYNAMERGE_DESTINATION: !Ref Destination
          DYNAMERGE_FAILURE_BUCKET: !Ref FailureBucket
          DYNAMERGE_FAILURE_RETENTION_DAYS: !Ref FailureRetentionDays
          DYNAMERGE_HASH_KEY_ARN: !Ref HashKeyArn
          DYNAMERGE_INBOX: !Sub "s3://${FailureBucket}/_dynamerge/inbox"
          DYNAMERGE_MERGE_EVERY_MINUTES: !Ref MergeEveryMinutes
          DYNAMERGE_REDRIVE: !Ref Redrive
          DYNAMERGE_SECRET_ARN: !Ref SecretArn
          DYNAMERGE_TABLES: !Select [1, !Split ["/", !Ref StreamArn]]
          HOME: "/tmp"
      Events:
        Stream:
          Type: DynamoDB
          Properties:
            BatchSize: !Ref BatchSize
            # The function finds a bad record itself. In an outage, halving only multiplies attempts.
            BisectBatchOnFunctionError: false
            DestinationConfig:
              OnFailure:
                Type: S3
                Destination: !GetAtt FailureBucket.Arn
            # Without this, Lambda takes a reported failure for success and the records are lost.
            FunctionResponseTypes: [ReportBatchItemFailures]
            MaximumBatchingWindowInSeconds: !Ref BatchWindowSeconds
            # Lambda gives up just before the stream drops a record. The function backfills if it sees one so old.
            MaximumRecordAgeInSeconds: 86000
            # A batch that keeps failing goes to the bucket, and the shard moves on.
            MaximumRetryAttempts: 10
            MetricsConfig:
              Metrics: [EventCount]
            # LATEST can miss records while the mapping is being created.
            StartingPosition: TRIM_HORIZON
            Stream: !Ref StreamArn
      Handler: bootstrap
      LoggingConfig:
        LogGroup: !Ref Logs
      MemorySize: !Ref MemoryMegabytes
      Role: !GetAtt Role.Arn
      Runtime: provided.al2023
      Timeout: !Ref TimeoutSeconds
      VpcConfig: !If
        - InVpc
        - SecurityGroupIds: !Ref SecurityGroupIds
          SubnetIds: !Ref SubnetIds
        - !Ref AWS::NoValue

  Role:
    Type: AWS::IAM::Role
    Properties:
      # The role is written out, because the one that SAM generates may read every stream.
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal:
              Service: lambda.amazonaws.com
      Policies:
        - PolicyName: dynamerge
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn
              - Effect: Allow
                Action: [dynamodb:ListStreams]
                Resource: "*"
              - Effect: Allow
                Action: [s3:DeleteObject, s3:GetObject, s3:ListBucket, s3:PutObject]
                Condition:
                  StringEquals:
                    s3:ResourceAccount: !Ref AWS::AccountId
                Resource: [!GetAtt FailureBucket.Arn, !Sub "${FailureBucket.Arn}/*"]
              - !If
                - HasSecret
                - Effect: Allow
                  Action: [secretsmanager:GetSecretValue]
                  Resource: !Ref SecretArn
                - !Ref AWS::NoValue
              - !If
                - HasSecret
                - Effect: Allow
                  Action: [kms:Decrypt]
                  Condition:
                    StringEquals:
                      kms:EncryptionContext:SecretARN: !Ref SecretArn
                    StringLike:
                      kms:ViaService: "secretsmanager.*.amazonaws.com"
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - LogsInAsRole
                - Effect: Allow
                  Action: [sts:GetWebIdentityToken]
                  Condition:
                    ForAllValues:StringEquals:
                      sts:IdentityTokenAudience: snowflakecomputing.com
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - HasHashKey
                - Effect: Allow
                  Action: [secretsmanager:GetSecretValue]
                  Resource: !Ref HashKeyArn
                - !Ref AWS::NoValue
              - !If
                - HasHashKey
                - Effect: Allow
                  Action: [kms:Decrypt]
                  Condition:
                    StringEquals:
                      kms:EncryptionContext:SecretARN: !Ref HashKeyArn
                    StringLike:
                      kms:ViaService: "secretsmanager.*.amazonaws.com"
                  Resource: "*"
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
              - Effect: Allow
                Action: [dynamodb:DescribeStream, dynamodb:GetRecords, dynamodb:GetShardIterator]
                Resource: !Ref StreamArn
              - Effect: Allow
                Action: [dynamodb:BatchGetItem, dynamodb:DescribeTable, dynamodb:Query, dynamodb:Scan]
                Resource: !Join
                  - "/"
                  - [!Select [0, !Split ["/", !Ref StreamArn]], !Select [1, !Split ["/", !Ref StreamArn]]]
              - !If
                - HasTableKey
                - Effect: Allow
                  Action: [kms:Decrypt]
                  Resource: !Ref TableKeyArn
                - !Ref AWS::NoValue

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  FailureBucket:
    Type: AWS::S3::Bucket
    # The bucket may hold the only copy of a change, so it outlives the stack.
    DeletionPolicy: RetainExceptOnCreate
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault:
              SSEAlgorithm: AES256
      LifecycleConfiguration:
        Rules:
          - ExpirationInDays: !Ref FailureRetentionDays
            Status: Enabled
      OwnershipControls:
        Rules:
          - ObjectOwnership: BucketOwnerEnforced
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
    UpdateReplacePolicy: Retain

  FailureBucketPolicy:
    Type: AWS::S3::BucketPolicy
    # The bucket may hold the only copy of a change, so it outlives the stack.
    DeletionPolicy: RetainExceptOnCreate
    Properties:
      Bucket: !Ref FailureBucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Action: "s3:*"
            Condition:
              Bool:
                aws:SecureTransport: "false"
            Principal: "*"
            Resource: [!GetAtt FailureBucket.Arn, !Sub "${FailureBucket.Arn}/*"]
    UpdateReplacePolicy: Retain

  MaintainRule:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(5 minutes)
      Targets:
        - Id: maintain
          Arn: !GetAtt Function.Arn
          Input: "{\"maintain\":true}"

  MaintainPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function
      Principal: events.amazonaws.com
      SourceArn: !GetAtt MaintainRule.Arn

  MergeRule:
    Type: AWS::Events::Rule
    Condition: MergesOften
    Properties:
      ScheduleExpression: !If [MergesEachMinute, rate(1 minute), !Sub "rate(${MergeEveryMinutes} minutes)"]
      Targets:
        - Id: merge
          Arn: !GetAtt Function.Arn
          Input: "{\"merge\":true}"

  MergePermission:
    Type: AWS::Lambda::Permission
    Condition: MergesOften
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Function
      Principal: events.amazonaws.com
      SourceArn: !GetAtt MergeRule.Arn

  AlarmTopic:
    Type: AWS::SNS::Topic
    Condition: HasEmail

  AlarmSubscription:
    Type: AWS::SNS::Subscription
    Condition: HasEmail
    Properties:
      Endpoint: !Ref AlarmEmail
      Protocol: email
      TopicArn: !Ref AlarmTopic

  FailingTablesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-failing-tables"
      AlarmDescription: "A table's backfill, merge or audit keeps failing, or the schedule has stopped. Run `dynamerge status`, and fix the cause that the logs name."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 8
      MetricName: FailingTables
      Namespace: dynamerge
      Period: 300
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: breaching
      # Silence raises this alarm, and a new stack has not reported yet.
      WarmUpConfiguration:
        WarmUpPeriodDurationInMinutes: 40

  WaitingAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Redrives
    Properties:
      AlarmName: !Sub "${AWS::StackName}-waiting"
      AlarmDescription: "Failed batches wait in the bucket, or the redrive has stopped. Fix the cause that the logs name, and the next run applies them."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 8
      MetricName: WaitingBatches
      Namespace: dynamerge
      Period: 300
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: breaching
      # Silence raises this alarm, and a new stack has not reported yet.
      WarmUpConfiguration:
        WarmUpPeriodDurationInMinutes: 40

  ExpiringAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: Redrives
    Properties:
      AlarmName: !Sub "${AWS::StackName}-expiring"
      AlarmDescription: "Failed batches have under a quarter of FailureRetentionDays left. Fix the cause that the logs name, before they are deleted."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 1
      MetricName: ExpiringBatches
      Namespace: dynamerge
      Period: 900
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  LagAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-lag"
      AlarmDescription: "The function is behind a stream, whose records last 24 hours, and is not catching up. Fix any error in the logs, or else raise BatchSize or use the inbox."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      DatapointsToAlarm: 5
      EvaluationPeriods: 8
      Metrics:
        - Id: watched
          Expression: "IF(DIFF(found) < -60000, 0, found / 1000)"
        - Id: found
          MetricStat:
            Metric:
              Dimensions:
                - Name: FunctionName
                  Value: !Ref Function
              MetricName: IteratorAge
              Namespace: AWS/Lambda
            Period: 300
            Stat: Maximum
          ReturnData: false
      Threshold: !Ref LagAlarmSeconds
      TreatMissingData: notBreaching

  FailedRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-failed-records"
      AlarmDescription: "Records have failed for over half an hour. Fix the cause that the logs name, and they are applied again."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 8
      MetricName: FailedRecords
      Namespace: dynamerge
      Period: 300
      Statistic: Sum
      Threshold: 0
      TreatMissingData: notBreaching

  ErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-errors"
      AlarmDescription: "The function has failed as a whole for over half an hour. Fix the setting that the logs name, or raise MemoryMegabytes if it ran out."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 8
      MetricName: Errors
      Namespace: AWS/Lambda
      Period: 300
      Statistic: Sum
      Threshold: 0
      TreatMissingData: notBreaching

  ThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-throttles"
      AlarmDescription: "Lambda keeps refusing to run the function. Raise the account's concurrency limit, or the function's reserved concurrency."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 8
      MetricName: Throttles
      Namespace: AWS/Lambda
      Period: 300
      Statistic: Sum
      Threshold: 0
      TreatMissingData: notBreaching

  BackfillDueAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-backfill-due"
      AlarmDescription: "A table needs a backfill that the stack cannot run. Run `dynamerge status` to see which, and then `dynamerge backfill TABLE`."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 1
      MetricName: BackfillDue
      Namespace: dynamerge
      Period: 900
      Statistic: Maximum
      Threshold: 0
      TreatMissingData: ignore

  InboxAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-inbox-age"
      AlarmDescription: "A change waited too long in an inbox. Run `dynamerge merge`, and if that works, raise TimeoutSeconds and MemoryMegabytes."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 1
      MetricName: InboxAgeSeconds
      Namespace: dynamerge
      Period: 3600
      Statistic: Maximum
      Threshold: !Ref InboxAlarmSeconds
      TreatMissingData: notBreaching

  AuditRepairsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-audit-repairs"
      AlarmDescription: "The audit repaired rows that differed from DynamoDB. Find what else writes to the table that the logs name, and run `dynamerge verify TABLE --repair`."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: FunctionName
          Value: !Ref Function
      EvaluationPeriods: 1
      MetricName: AuditRepairs
      Namespace: dynamerge
      Period: 3600
      Statistic: Sum
      Threshold: 0
      TreatMissingData: notBreaching

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub |
        {"widgets":[
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"LagSeconds\"', 'Maximum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Lag in seconds"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"Records\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Changes read"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"RowsChanged\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Rows changed"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"FailedRecords\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Failed records"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName} FunctionName=\"${Function}\" MetricName=\"FailingTables\"', 'Maximum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Failing tables"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName} FunctionName=\"${Function}\" MetricName=\"WaitingBatches\"', 'Maximum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Failed batches that wait"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"WaitingChanges\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Changes that waited in an inbox"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName} FunctionName=\"${Function}\" MetricName=\"InboxAgeSeconds\"', 'Maximum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Longest wait in an inbox in seconds"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"BackfillDue\"', 'Maximum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Backfills that need a person"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"BackfilledItems\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Items backfilled"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"AuditedItems\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Items audited"},"type":"metric","width":8},
        {"height":6,"properties":{"metrics":[[{"expression":"SEARCH('{dynamerge,FunctionName,Table} FunctionName=\"${Function}\" MetricName=\"AuditRepairs\"', 'Sum', 300)","id":"found","label":""}]],"region":"${AWS::Region}","title":"Rows repaired by the audit"},"type":"metric","width":8}
        ]}
      DashboardName: !Sub "${AWS::StackName}-${AWS::Region}"

  NotPollingAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-not-polling"
      AlarmDescription: "Lambda has stopped reading a stream, whose records last 24 hours. Run `dynamerge doctor TABLE`."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: LessThanThreshold
      Dimensions:
        - Name: EventSourceMappingUUID
          Value: !Ref FunctionStream
      EvaluationPeriods: 6
      MetricName: PolledEventCount
      Namespace: AWS/Lambda
      Period: 300
      Statistic: SampleCount
      Threshold: 1
      TreatMissingData: breaching
      # Silence raises this alarm, and a new stack has not reported yet.
      WarmUpConfiguration:
        WarmUpPeriodDurationInMinutes: 40

  SentToBucketAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: LacksRedrive
    Properties:
      AlarmName: !Sub "${AWS::StackName}-sent-to-bucket"
      AlarmDescription: "Lambda gave up on a batch, and the redrive is off. Fix the cause that the logs name, and run `dynamerge apply s3://BUCKET`."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: EventSourceMappingUUID
          Value: !Ref FunctionStream
      EvaluationPeriods: 1
      MetricName: OnFailureDestinationDeliveredEventCount
      Namespace: AWS/Lambda
      Period: 300
      Statistic: Sum
      Threshold: 0
      TreatMissingData: notBreaching

  DroppedRecordsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmName: !Sub "${AWS::StackName}-dropped-records"
      AlarmDescription: "Records reached neither the warehouse nor the bucket. Check the role's s3:PutObject, and run `dynamerge verify --repair`."
      AlarmActions:
        - !If [HasTopic, !Ref AlarmTopicArn, !Ref AWS::NoValue]
        - !If [HasEmail, !Ref AlarmTopic, !Ref AWS::NoValue]
      ComparisonOperator: GreaterThanThreshold
      Dimensions:
        - Name: EventSourceMappingUUID
          Value: !Ref FunctionStream
      EvaluationPeriods: 1
      MetricName: DroppedEventCount
      Namespace: AWS/Lambda
      Period: 300
      Statistic: Sum
      Threshold: 0
      TreatMissingData: notBreaching

Outputs:
  FunctionName:
    Value: !Ref Function
  RoleName:
    Value: !Ref Role
  RoleArn:
    Description: What a warehouse or a KMS key is to trust
    Value: !GetAtt Role.Arn
  Dashboard:
    Value: !Ref Dashboard
  FailureBucket:
    Description: Where failed batches wait for a redrive
    Value: !Ref FailureBucket
  LogGroup:
    Value: !Ref Logs
  AlarmTopic:
    Description: "The topic that mails AlarmEmail, for the AlarmTopicArn of other stacks"
    Condition: HasEmail
    Value: !Ref AlarmTopic
