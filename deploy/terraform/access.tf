locals {
  table_keys = distinct(compact(flatten([for table in data.aws_dynamodb_table.source : table.server_side_encryption[*].kms_key_arn])))

  # Each is granted `when` that holds.
  grants = [
    # Written by `make deploy-files`: grants
    {
      when     = true
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = "${aws_cloudwatch_log_group.this.arn}:*"
    },
    {
      when     = true
      Action   = ["dynamodb:ListStreams"]
      Resource = "*"
    },
    {
      when      = true
      Action    = ["s3:DeleteObject", "s3:GetObject", "s3:ListBucket", "s3:PutObject"]
      Condition = { "StringEquals" = { "s3:ResourceAccount" = data.aws_caller_identity.this.account_id } }
      Resource  = [aws_s3_bucket.failures.arn, "${aws_s3_bucket.failures.arn}/*"]
    },
    {
      when     = var.secret_arn != ""
      Action   = ["secretsmanager:GetSecretValue"]
      Resource = var.secret_arn
    },
    {
      when      = var.secret_arn != ""
      Action    = ["kms:Decrypt"]
      Condition = { "StringEquals" = { "kms:EncryptionContext:SecretARN" = var.secret_arn }, "StringLike" = { "kms:ViaService" = "secretsmanager.*.amazonaws.com" } }
      Resource  = "*"
    },
    {
      when      = startswith(var.destination, "snowflake:") && var.secret_arn == ""
      Action    = ["sts:GetWebIdentityToken"]
      Condition = { "ForAllValues:StringEquals" = { "sts:IdentityTokenAudience" = "snowflakecomputing.com" } }
      Resource  = "*"
    },
    {
      when     = var.hash_key_arn != ""
      Action   = ["secretsmanager:GetSecretValue"]
      Resource = var.hash_key_arn
    },
    {
      when      = var.hash_key_arn != ""
      Action    = ["kms:Decrypt"]
      Condition = { "StringEquals" = { "kms:EncryptionContext:SecretARN" = var.hash_key_arn }, "StringLike" = { "kms:ViaService" = "secretsmanager.*.amazonaws.com" } }
      Resource  = "*"
    },
    {
      when      = length(var.kinesis_streams) > 0
      Action    = ["kms:Decrypt"]
      Condition = { "StringLike" = { "kms:ViaService" = "kinesis.*.amazonaws.com" } }
      Resource  = "*"
    },
    {
      when     = local.in_vpc
      Action   = ["ec2:AssignPrivateIpAddresses", "ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets", "ec2:UnassignPrivateIpAddresses"]
      Resource = "*"
    },
    # End of written part.
  ]

  table_grants = [
    # Written by `make deploy-files`: table grants
    { "Action" = ["dynamodb:DescribeStream", "dynamodb:GetRecords", "dynamodb:GetShardIterator"], "on" = "streams" },
    { "Action" = ["dynamodb:BatchGetItem", "dynamodb:DescribeTable", "dynamodb:Query", "dynamodb:Scan"], "on" = "tables" },
    { "Action" = ["kinesis:DescribeStream", "kinesis:DescribeStreamSummary", "kinesis:GetRecords", "kinesis:GetShardIterator", "kinesis:ListShards"], "on" = "kinesis_streams" },
    { "Action" = ["kms:Decrypt"], "on" = "keys" },
    # End of written part.
  ]

  # Grants on these go into the role's own policy. Those on tables and their streams need managed ones.
  shared_arns    = { kinesis_streams = keys(var.kinesis_streams), keys = local.table_keys }
  table_suffixes = { tables = "", streams = "/stream/*" }

  # A managed policy has 6,144 characters. Beside its name, a table's two ARNs take at most 135.
  longest_name         = max(1, [for name in local.all_tables : length(name)]...)
  characters_per_table = 135 + 2 * local.longest_name
  table_groups         = chunklist(sort(local.all_tables), floor(5800 / local.characters_per_table))
}

resource "aws_iam_role" "this" {
  name_prefix = "${var.name}-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "lambda.amazonaws.com" }, Action = "sts:AssumeRole" }]
  })

  lifecycle {
    precondition {
      condition     = length(local.table_groups) <= 10 && length(local.table_keys) <= 90
      error_message = "IAM's limits on a role's policies have no room for these tables and their keys. Divide them among several modules."
    }
  }
}

resource "aws_iam_role_policy" "this" {
  name = "dynamerge"
  role = aws_iam_role.this.name
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      [for grant in local.grants : merge({ Effect = "Allow" }, { for name, value in grant : name => value if name != "when" }) if grant.when],
      [
        for grant in local.table_grants : { Effect = "Allow", Action = grant.Action, Resource = local.shared_arns[grant.on] }
        if length(try(local.shared_arns[grant.on], [])) > 0
      ],
    )
  })
}

resource "aws_iam_policy" "tables" {
  count       = length(local.table_groups)
  name_prefix = "${var.name}-"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for grant in local.table_grants : {
        Effect   = "Allow"
        Action   = grant.Action
        Resource = [for name in local.table_groups[count.index] : "${data.aws_dynamodb_table.source[name].arn}${local.table_suffixes[grant.on]}"]
      } if contains(keys(local.table_suffixes), grant.on)
    ]
  })
}

resource "aws_iam_role_policy_attachment" "tables" {
  count      = length(local.table_groups)
  role       = aws_iam_role.this.name
  policy_arn = aws_iam_policy.tables[count.index].arn
}
