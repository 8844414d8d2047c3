# It may hold the only copy of a change, so `destroy` fails while anything waits in it.
resource "aws_s3_bucket" "failures" {
  bucket_prefix = "${var.name}-failures-"
}

resource "aws_s3_bucket_server_side_encryption_configuration" "failures" {
  bucket = aws_s3_bucket.failures.id
  rule {
    apply_server_side_encryption_by_default {
      # Written by `make deploy-files`: encryption
      sse_algorithm = "AES256"
      # End of written part.
    }
  }
}

resource "aws_s3_bucket_public_access_block" "failures" {
  bucket = aws_s3_bucket.failures.id
  # Written by `make deploy-files`: public access
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
  # End of written part.
}

resource "aws_s3_bucket_ownership_controls" "failures" {
  bucket = aws_s3_bucket.failures.id
  rule {
    # Written by `make deploy-files`: ownership
    object_ownership = "BucketOwnerEnforced"
    # End of written part.
  }
}

resource "aws_s3_bucket_lifecycle_configuration" "failures" {
  bucket = aws_s3_bucket.failures.id
  rule {
    id     = "expire"
    status = "Enabled"
    filter {}
    expiration {
      days = var.failure_retention_days
    }
  }
}

resource "aws_s3_bucket_policy" "failures" {
  bucket     = aws_s3_bucket.failures.id
  depends_on = [aws_s3_bucket_public_access_block.failures]
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Resource = [aws_s3_bucket.failures.arn, "${aws_s3_bucket.failures.arn}/*"]
      # Written by `make deploy-files`: denial
      Action    = "s3:*"
      Condition = { "Bool" = { "aws:SecureTransport" = "false" } }
      Effect    = "Deny"
      Principal = "*"
      # End of written part.
    }]
  })
}
