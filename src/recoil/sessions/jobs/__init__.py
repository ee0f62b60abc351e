"""Scripts, installs and test runs: work that runs in processes of its own."""
