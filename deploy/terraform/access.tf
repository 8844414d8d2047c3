locals {
  table_keys = distinct(compact(flatten([for table in data.aws_dynamodb_table.source : table.server_side_encryption[*].kms_key_arn])))

  # Each is granted `when` that holds.
  statements = [
    {
      when     = true
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = "${aws_cloudwatch_log_group.this.arn}:*"
    },
    { when = true, Action = ["dynamodb:ListStreams"], Resource = "*" },
    {
      when      = true
      Action    = ["s3:DeleteObject", "s3:GetObject", "s3:ListBucket", "s3:PutObject"]
      Resource  = [aws_s3_bucket.failures.arn, "${aws_s3_bucket.failures.arn}/*"]
      Condition = { StringEquals = { "s3:ResourceAccount" = data.aws_caller_identity.this.account_id } }
    },
    { when = var.secret_arn != "", Action = ["secretsmanager:GetSecretValue"], Resource = var.secret_arn },
    { when = var.hash_key_arn != "", Action = ["secretsmanager:GetSecretValue"], Resource = var.hash_key_arn },
    {
      when     = length(var.kinesis_streams) > 0
      Action   = ["kinesis:DescribeStream", "kinesis:DescribeStreamSummary", "kinesis:GetRecords", "kinesis:GetShardIterator", "kinesis:ListShards"]
      Resource = keys(var.kinesis_streams)
    },
    { when = length(local.table_keys) > 0, Action = ["kms:Decrypt"], Resource = local.table_keys },
    {
      when      = startswith(var.destination, "snowflake:") && var.secret_arn == ""
      Action    = ["sts:GetWebIdentityToken"]
      Resource  = "*"
      Condition = { "ForAllValues:StringEquals" = { "sts:IdentityTokenAudience" = "snowflakecomputing.com" } }
    },
    {
      when = local.in_vpc
      Action = [
        "ec2:AssignPrivateIpAddresses", "ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface",
        "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets", "ec2:UnassignPrivateIpAddresses",
      ]
      Resource = "*"
    },
  ]

  table_statements = [
    { when = true, Action = ["dynamodb:DescribeStream", "dynamodb:GetRecords", "dynamodb:GetShardIterator"], suffix = "/stream/*" },
    { when = true, Action = ["dynamodb:DescribeTable"], suffix = "" },
  ]

  # A managed policy has 6,144 characters. Beside its name, a table's two ARNs take at most 135.
  longest_name         = max(1, [for name in local.all_tables : length(name)]...)
  characters_per_table = 135 + 2 * local.longest_name
  table_groups         = chunklist(sort(local.all_tables), floor(5850 / local.characters_per_table))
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
    Statement = [
      for statement in local.statements : merge({ Effect = "Allow" }, { for name, value in statement : name => value if name != "when" }) if statement.when
    ]
  })
}

resource "aws_iam_policy" "tables" {
  count       = length(local.table_groups)
  name_prefix = "${var.name}-"
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for statement in local.table_statements : {
        Effect   = "Allow"
        Action   = statement.Action
        Resource = [for name in local.table_groups[count.index] : "${data.aws_dynamodb_table.source[name].arn}${statement.suffix}"]
      } if statement.when
    ]
  })
}

resource "aws_iam_role_policy_attachment" "tables" {
  count      = length(local.table_groups)
  role       = aws_iam_role.this.name
  policy_arn = aws_iam_policy.tables[count.index].arn
}
