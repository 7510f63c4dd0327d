"""What a translation assumed about its inputs."""
