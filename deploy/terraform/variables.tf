variable "project" {
  description = "The id of a project with billing."
  type        = string
}

variable "region" {
  description = "Where the bucket, the images and the workers are. Choose one that has your TPUs."
  type        = string
}

variable "bucket" {
  description = "The name of the bucket to make, without gs://."
  type        = string
}

variable "launchers" {
  description = "Who may start jobs besides the project's owners, as in user:name@example.com."
  type        = set(string)
  default     = []
}

variable "soft_delete_days" {
  description = "How long deleted objects are kept, and billed. Above 0, Beam warns of the cost at each launch."
  type        = number
  default     = 0

  validation {
    condition     = var.soft_delete_days == 0 || (var.soft_delete_days >= 7 && var.soft_delete_days <= 90)
    error_message = "Give 0, or 7 to 90."
  }
}
