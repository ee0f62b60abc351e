"""The tools of the `recoil` toolset, one module each."""
