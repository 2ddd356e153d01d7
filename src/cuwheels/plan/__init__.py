"""From a request to locked inputs."""
