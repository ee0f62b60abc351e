"""The environments that Recoil creates and keeps."""
