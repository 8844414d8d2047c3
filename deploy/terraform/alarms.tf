locals {
  has_email     = !contains(["", "none"], var.alarm_email)
  alarm_actions = compact(concat([var.alarm_topic_arn], aws_sns_topic.alarms[*].arn))

  alarms = {
    # Written by `make deploy-files`: alarms
    waiting = {
      when                = true
      alarm_description   = "Failed batches wait in the bucket, or the redrive has stopped. The logs say why."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "WaitingBatches"
      namespace           = "dynamerge"
      period              = 900
      statistic           = "Maximum"
      threshold           = 0
      treat_missing_data  = "breaching"
      watches             = "function"
    }
    expiring = {
      when                = true
      alarm_description   = "Failed batches have under a quarter of FailureRetentionDays left. Fix the cause, or their tables need a backfill."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "ExpiringBatches"
      namespace           = "dynamerge"
      period              = 900
      statistic           = "Maximum"
      threshold           = 0
      treat_missing_data  = "ignore"
      watches             = "function"
    }
    lag = {
      when                = true
      alarm_description   = "The function is behind a stream, whose records last 24 hours."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 2
      metric_name         = "IteratorAge"
      namespace           = "AWS/Lambda"
      period              = 300
      statistic           = "Maximum"
      threshold           = var.lag_alarm_seconds
      treat_missing_data  = "notBreaching"
      watches             = "function_in_seconds"
    }
    failed-records = {
      when                = true
      alarm_description   = "Records were not committed, and Lambda is retrying them. The logs say why."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "FailedRecords"
      namespace           = "dynamerge"
      period              = 300
      statistic           = "Sum"
      threshold           = 0
      treat_missing_data  = "notBreaching"
      watches             = "function"
    }
    errors = {
      when                = true
      alarm_description   = "The function failed as a whole, for example at start-up. The logs say why."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "Errors"
      namespace           = "AWS/Lambda"
      period              = 300
      statistic           = "Sum"
      threshold           = 0
      treat_missing_data  = "notBreaching"
      watches             = "function"
    }
    throttles = {
      when                = true
      alarm_description   = "Lambda refuses to run the function, for lack of concurrency."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 2
      metric_name         = "Throttles"
      namespace           = "AWS/Lambda"
      period              = 300
      statistic           = "Sum"
      threshold           = 0
      treat_missing_data  = "notBreaching"
      watches             = "function"
    }
    not-polling = {
      when                = true
      alarm_description   = "Lambda has stopped reading a stream, whose records last 24 hours. Run `dynamerge doctor TABLE --to URL`."
      comparison_operator = "LessThanThreshold"
      evaluation_periods  = 4
      metric_name         = "PolledEventCount"
      namespace           = "AWS/Lambda"
      period              = 300
      statistic           = "SampleCount"
      threshold           = 1
      treat_missing_data  = "breaching"
      watches             = "mapping"
    }
    dropped-records = {
      when                = true
      alarm_description   = "Records reached neither the warehouse nor the bucket. Run `dynamerge verify TABLE --repair --to URL`."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "DestinationDeliveryFailures"
      namespace           = "AWS/Lambda"
      period              = 300
      statistic           = "Sum"
      threshold           = 0
      treat_missing_data  = "notBreaching"
      watches             = "function"
    }
    backfill-due = {
      when                = true
      alarm_description   = "A table may lack changes. `dynamerge status --to URL` says which one needs a backfill."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "BackfillDue"
      namespace           = "dynamerge"
      period              = 900
      statistic           = "Maximum"
      threshold           = 0
      treat_missing_data  = "ignore"
      watches             = "function"
    }
    no-schedule = {
      when                = var.merge_every_minutes == 0
      alarm_description   = "Changes go to an inbox, and no schedule merges it. Deploy with MergeEveryMinutes."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "AppendedChanges"
      namespace           = "dynamerge"
      period              = 300
      statistic           = "Sum"
      threshold           = 0
      treat_missing_data  = "ignore"
      watches             = "function"
    }
    inbox-age = {
      when                = var.merge_every_minutes > 0
      alarm_description   = "Changes wait in an inbox, or the schedule has stopped. Run `dynamerge merge --to URL`."
      comparison_operator = "GreaterThanThreshold"
      evaluation_periods  = 1
      metric_name         = "InboxAgeSeconds"
      namespace           = "dynamerge"
      period              = var.inbox_alarm_seconds
      statistic           = "Maximum"
      threshold           = var.inbox_alarm_seconds
      treat_missing_data  = "breaching"
      watches             = "function"
    }
    # End of written part.
  }
}

resource "aws_sns_topic" "alarms" {
  count = local.has_email ? 1 : 0
  name  = "${var.name}-alarms"
}

resource "aws_sns_topic_subscription" "alarms" {
  count     = local.has_email ? 1 : 0
  topic_arn = aws_sns_topic.alarms[0].arn
  protocol  = "email"
  endpoint  = var.alarm_email
}

resource "aws_cloudwatch_metric_alarm" "function" {
  for_each            = { for name, alarm in local.alarms : name => alarm if alarm.when && alarm.watches == "function" }
  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.alarm_description
  namespace           = each.value.namespace
  metric_name         = each.value.metric_name
  dimensions          = { FunctionName = aws_lambda_function.this.function_name }
  statistic           = each.value.statistic
  period              = each.value.period
  evaluation_periods  = each.value.evaluation_periods
  comparison_operator = each.value.comparison_operator
  threshold           = each.value.threshold
  treat_missing_data  = each.value.treat_missing_data
  alarm_actions       = local.alarm_actions
}

resource "aws_cloudwatch_metric_alarm" "lag" {
  alarm_name          = "${var.name}-lag"
  alarm_description   = local.alarms.lag.alarm_description
  evaluation_periods  = local.alarms.lag.evaluation_periods
  comparison_operator = local.alarms.lag.comparison_operator
  threshold           = local.alarms.lag.threshold
  treat_missing_data  = local.alarms.lag.treat_missing_data
  alarm_actions       = local.alarm_actions

  metric_query {
    id          = "seconds"
    expression  = "milliseconds / 1000"
    return_data = true
  }

  metric_query {
    id = "milliseconds"
    metric {
      namespace   = local.alarms.lag.namespace
      metric_name = local.alarms.lag.metric_name
      dimensions  = { FunctionName = aws_lambda_function.this.function_name }
      stat        = local.alarms.lag.statistic
      period      = local.alarms.lag.period
    }
  }
}

resource "aws_cloudwatch_metric_alarm" "not-polling" {
  for_each            = local.sources
  alarm_name          = "${var.name}-not-polling-${each.key}"
  alarm_description   = local.alarms.not-polling.alarm_description
  namespace           = local.alarms.not-polling.namespace
  metric_name         = local.alarms.not-polling.metric_name
  dimensions          = { EventSourceMappingUUID = aws_lambda_event_source_mapping.table[each.key].uuid }
  statistic           = local.alarms.not-polling.statistic
  period              = local.alarms.not-polling.period
  evaluation_periods  = local.alarms.not-polling.evaluation_periods
  comparison_operator = local.alarms.not-polling.comparison_operator
  threshold           = local.alarms.not-polling.threshold
  treat_missing_data  = local.alarms.not-polling.treat_missing_data
  alarm_actions       = local.alarm_actions
}
