"""Reading and writing Kafka: Faust, the ledger, the producer, topics and readers."""
