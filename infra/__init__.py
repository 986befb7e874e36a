"""How clickloop is run: the command, local Kafka, the supervisor and the report."""
