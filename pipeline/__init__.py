"""From a post to its verdict, by one list of stages. Nothing here knows of Kafka."""
