"""Plain functions on arrays, which know nothing of files or builds."""
