locals {
  objects = "projects/_/buckets/${google_storage_bucket.data.name}/objects"
}

resource "google_service_account" "account" {
  for_each = {
    worker  = "Runs voxelbeam's Dataflow jobs"
    builder = "Builds voxelbeam's image"
    trainer = "Reads voxelbeam's datasets"
  }

  account_id   = "voxelbeam-${each.key}"
  display_name = each.value
  depends_on   = [google_project_service.used]
}

resource "google_project_iam_member" "role" {
  for_each = {
    worker  = "roles/dataflow.worker"
    builder = "roles/logging.logWriter"
    trainer = "roles/logging.logWriter"
  }

  project = var.project
  role    = each.value
  member  = google_service_account.account[each.key].member
}

resource "google_artifact_registry_repository_iam_member" "role" {
  for_each = {
    worker  = "roles/artifactregistry.reader"
    builder = "roles/artifactregistry.writer"
  }

  repository = google_artifact_registry_repository.images.name
  location   = var.region
  role       = each.value
  member     = google_service_account.account[each.key].member
}

# Listing is a right on the whole bucket, which no condition can narrow to a prefix.
resource "google_storage_bucket_iam_member" "reads" {
  for_each = toset(["worker", "trainer"])

  bucket = google_storage_bucket.data.name
  role   = "roles/storage.objectViewer"
  member = google_service_account.account[each.key].member
}

resource "google_storage_bucket_iam_member" "worker_writes" {
  bucket = google_storage_bucket.data.name
  role   = "roles/storage.objectUser"
  member = google_service_account.account["worker"].member

  condition {
    title      = "Datasets and staging only"
    expression = "resource.name.startsWith('${local.objects}/datasets/') || resource.name.startsWith('${local.objects}/staging/')"
  }
}

resource "google_storage_bucket_iam_member" "builder_reads_source" {
  bucket = google_storage_bucket.data.name
  role   = "roles/storage.objectViewer"
  member = google_service_account.account["builder"].member

  condition {
    title      = "Staging only"
    expression = "resource.name.startsWith('${local.objects}/staging/')"
  }
}

# Google's least role for creating jobs. dataflow.developer may not look up the machine type.
resource "google_project_iam_member" "launcher" {
  for_each = var.launchers

  project = var.project
  role    = "roles/dataflow.admin"
  member  = each.key
}

resource "google_service_account_iam_member" "launcher" {
  for_each = var.launchers

  service_account_id = google_service_account.account["worker"].name
  role               = "roles/iam.serviceAccountUser"
  member             = each.key
}

# Beam reads the bucket's metadata before it stages a file, which the object roles do not allow.
resource "google_storage_bucket_iam_member" "launcher" {
  for_each = {
    for pair in setproduct(var.launchers, ["roles/storage.objectUser", "roles/storage.legacyBucketReader"]) :
    join(" ", pair) => pair
  }

  bucket = google_storage_bucket.data.name
  member = each.value[0]
  role   = each.value[1]
}
