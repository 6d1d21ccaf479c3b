"""From paths to cases, with their splits and targets. Nothing here needs Beam, or knows of OUT."""
