"""A worker with the classic bug, to show that the audit finds it: it commits whatever it has read."""

from cheap import run_command

from veristream.stream.kafka.ledger import Ledger

if __name__ == "__main__":
    Ledger.committable = property(lambda ledger: ledger.position)
    run_command()
