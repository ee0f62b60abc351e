"""The Linux sandbox: seccomp, with Landlock, bubblewrap or both."""
