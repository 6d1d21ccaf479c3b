terraform {
  required_version = ">= 1.5"
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = "~> 7.0"
    }
  }
}

provider "google" {
  project = var.project
  region  = var.region
}

resource "google_project_service" "used" {
  for_each = toset(["artifactregistry", "cloudbuild", "compute", "dataflow", "iam", "logging", "storage", "tpu"])

  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

# Jobs write below datasets/ and staging/. Scans go anywhere else, where no job can replace or delete them.
resource "google_storage_bucket" "data" {
  name                        = var.bucket
  location                    = var.region
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"
  depends_on                  = [google_project_service.used]

  soft_delete_policy {
    retention_duration_seconds = var.soft_delete_days * 86400
  }

  lifecycle_rule {
    condition {
      matches_prefix = ["staging/"]
      age            = 14
    }
    action {
      type = "Delete"
    }
  }
}

resource "google_artifact_registry_repository" "images" {
  repository_id = "voxelbeam"
  format        = "DOCKER"
  location      = var.region
  depends_on    = [google_project_service.used]
}

resource "google_compute_network" "workers" {
  name                    = "voxelbeam"
  auto_create_subnetworks = false
  depends_on              = [google_project_service.used]
}

# Workers have no public IP and no NAT: they reach Google's APIs and nothing else.
resource "google_compute_subnetwork" "workers" {
  name                     = "voxelbeam"
  network                  = google_compute_network.workers.id
  region                   = var.region
  ip_cidr_range            = "10.0.0.0/20"
  private_ip_google_access = true
}

resource "google_compute_firewall" "between_workers" {
  name        = "voxelbeam-between-workers"
  network     = google_compute_network.workers.id
  source_tags = ["dataflow"]
  target_tags = ["dataflow"]

  allow {
    protocol = "tcp"
    ports    = ["12345-12346"]
  }
}
