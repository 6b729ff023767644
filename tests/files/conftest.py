from support.object_stores import gcs_bucket, s3_bucket  # noqa: F401
