"""The worker: it feeds the pipeline from Kafka and delivers the answers."""
